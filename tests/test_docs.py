"""The Python examples of the docs run, page by page, on a small shot."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
from shot_files import list_names
from simulator import add_noise, make_decaying_discs, make_mask, simulate_streak

from unfold.stages import registry

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if EXAMPLE.search(path.read_text("utf-8"))
]


@pytest.fixture
def _example_files(rng, monkeypatch):
    """Write the files that examples may name. Stage types that an example registers are forgotten afterwards."""
    monkeypatch.setattr(registry, "_STAGE_TYPES", dict(registry._STAGE_TYPES))
    video, mask = 2000 * make_decaying_discs(frames=16, side=32)[0], make_mask((32, 32))
    streak = simulate_streak(video, mask)
    images = {
        "streak.tif": streak,
        "next.tif": streak,
        "flat.tif": simulate_streak(np.full_like(video, 1000), mask),
        "dark.tif": np.zeros_like(streak),
        "static.tif": 20_000 * mask,
        "unsheared.tif": video.mean(0),
        "noisy.tif": video.max(0),
    }
    for name, image in images.items():
        tifffile.imwrite(name, add_noise(image, rng))
    tifffile.imwrite("clean.tif", np.float32(100 + video.max(0)))
    tifffile.imwrite("truth.tif", np.float32(video))


@pytest.mark.usefixtures("_example_files")
@pytest.mark.filterwarnings("ignore:::pytorch_lightning")
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_examples_run(page):
    """The examples of one page share a namespace. Their own `assert` statements are checked too."""
    text, namespace = page.read_text("utf-8"), {"__name__": "example"}
    for example in EXAMPLE.finditer(text):
        preceding_lines = "\n" * text.count("\n", 0, example.start(1))  # so that tracebacks point into the page
        exec(compile(preceding_lines + example[1], page, "exec"), namespace)


@pytest.mark.usefixtures("_example_files")
def test_outputs_page_lists_every_metadata_key_and_result_file(cli):
    cli("reconstruct", "streak.tif", "--mask", "static.tif", "--dark", "dark.tif", "--model", "pnp-tv", "-o", "out")
    names = {*json.loads(Path("out/about.json").read_text()), *list_names("out")} - {"format"}
    assert names <= set(re.findall(r"`(.+?)`", (ROOT / "docs/outputs.md").read_text("utf-8")))


def test_relative_links_point_to_existing_files_and_headings():
    broken = []
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("checkpoints/*.md")):
        for name, anchor in re.findall(
            r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", EXAMPLE.sub("", page.read_text("utf-8"))
        ):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken, ", ".join(broken)


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
