from pathlib import Path

import numpy as np
import pytest
import tifffile

import unfold
from unfold.cli.analysis import _load_map


def make_result():
    """A spot of 100 counts that moves one column per frame, and one artifact of 5000 counts."""
    t, y, x = np.ogrid[:20, :30, :40]
    video = np.float32(100 * np.exp(-((y - 15) ** 2 + (x - 10 - t) ** 2) / 40))
    video[3, 2:4, 30:32] = 5000
    return unfold.Result(video, 2e-12 * np.arange(20), {"geometry": {"pixel_size": 20e-6}})


def test_a_montage_has_time_stamps_a_scale_bar_and_a_scale_that_ignores_artifacts():
    result = make_result()
    first, second, _ = unfold.plot_montage(result, frames=[0, 15]).axes
    assert [panel.texts[0].get_text() for panel in (first, second)] == ["0 ps", "30 ps"]
    np.testing.assert_array_equal(second.images[0].get_array(), result.video[15])
    assert second.images[0].get_clim() == pytest.approx((0, 100), rel=0.05)
    (bar,) = first.artists
    assert (bar.txt_label.get_text(), bar.size_bar.get_children()[0].get_width()) == ("200 µm", pytest.approx(10))


def test_a_space_time_diagram_follows_its_line():
    panel = unfold.plot_space_time(make_result(), line=(15, 39, 15, 0)).axes[0]
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("Distance (µm)", "Time (ps)")
    np.testing.assert_array_equal(panel.collections[0].get_array().argmax(1), 29 - np.arange(20))


def test_a_map_is_in_prefixed_units():
    result = make_result()
    panel, color_bar = unfold.plot_map(result, "arrival").axes
    assert color_bar.get_ylabel() == "Arrival time (ps)"
    assert panel.images[0].get_array()[15, 25] == pytest.approx(2 * (15 - np.sqrt(40 * np.log(2))), abs=0.1)


@pytest.mark.parametrize(
    ("figure", "name", "signature"),
    [("montage", "a.pdf", b"%PDF"), ("xt", "a.svg", b"<?xml"), ("peak", "a.PNG", b"\x89PNG")],
)
def test_the_plot_command_writes_each_format(cli, figure, name, signature):
    make_result().save("video.h5")
    cli("plot", ".", figure, "-o", name)
    assert Path(name).read_bytes().startswith(signature)


def test_the_plot_command_prefers_the_saved_map():
    tifffile.imwrite("lifetime.tif", np.full((30, 40), 7e-12))
    assert np.all(_load_map(Path("video.tif"), make_result(), "lifetime").lifetime == 7e-12)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("montage --frames 3,20", "from 0 to 19"),
        ("montage --line 1,1,2,2", "applies to the figure xt"),
        ("xt --line 0,0,0,40", "field of 30 x 40"),
        ("xt --line 0,a", "takes numbers"),
        ("lifetime_error", "needs a result directory"),
        ("speed", "unknown figure"),
    ],
)
def test_the_plot_command_rejects_invalid_requests(cli, arguments, cause):
    make_result().save("a.tif")
    assert cause in cli("plot", "a.tif", *arguments.split(), "-o", "a.pdf", fails=True)
