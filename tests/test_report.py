import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from physical_scenes import get_known_settings
from simulator import add_noise, make_decaying_discs, make_mask, simulate_streak

import unfold


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_works_in_a_browser_and_keeps_text_as_text(rng):
    from playwright.sync_api import sync_playwright

    name, comment = "<img src=x onerror=alert(1)> é.tif", "</script><script>alert(2)</script> {{ 1 + 1 }}"
    mask = make_mask((40, 40), element=2, blur=0.6)
    tifffile.imwrite(name, add_noise(simulate_streak(3000 * make_decaying_discs(32, 40)[0], mask), rng))
    result = unfold.reconstruct(name, mask, dark=100, frame_interval="2ps", pixel_size="5 um", **get_known_settings())
    result.record.update(comment=comment, warnings=["<b>the tilt is uncertain</b>"])
    unfold.write_report(result, "report.html", fit=unfold.fit_scene(result, "decay"))
    url, errors = Path("report.html").absolute().as_uri(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: request.url == url or errors.append(request.url))
        page.goto(url)
        assert (page.text_content("h1"), page.text_content("#comment")) == (name, comment)
        assert page.text_content(".warning") == "Warning: <b>the tilt is uncertain</b>"
        initial_frame = page.get_attribute("#frame", "src")
        page.fill("#slider", "30")
        assert page.text_content("#caption") == "frame 30, 60 ps"
        assert page.get_attribute("#frame", "src") != initial_frame
        assert np.all(page.evaluate("[...document.images].map(image => image.naturalWidth > 0)"))
        assert "µm" in page.text_content("#resolution")
        assert "Error of the lifetime" in page.text_content("#errors")
        assert "streak image itself" in page.text_content("#estimator")
        assert page.text_content("#fit tr").count("±") == 4
    assert not errors
