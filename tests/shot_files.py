"""A small shot on disk, for the tests of the command line."""

from pathlib import Path

import numpy as np
import tifffile
from simulator import make_mask, make_moving_spot, simulate_streak

TRUTH, MASK = make_moving_spot(), make_mask((40, 48))
STREAK = simulate_streak(TRUTH, MASK)
FAST_OPTIONS = ("--mask", "mask.npy", "--model", "model.yaml")


def write_shot_files():
    """Write mask.npy, a model of two iterations as model.yaml, and shots/a.tif."""
    Path("shots").mkdir()
    np.save("mask.npy", MASK)
    Path("base.yaml").write_text("model: {denoiser: tv, iterations: 2}")
    Path("model.yaml").write_text("extends: base.yaml")
    tifffile.imwrite("shots/a.tif", STREAK)


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def read_tree(directory="."):
    """Return the content of each file below `directory`, and None for each directory."""
    return {path: path.read_bytes() if path.is_file() else None for path in Path(directory).rglob("*")}
