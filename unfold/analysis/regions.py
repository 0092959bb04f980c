"""Rectangles of the field, and their mean intensity over time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unfold.errors import InputError
from unfold.io.limits import format_shape

_BLOCKS_PER_SIDE = 16
_MIN_BLOCK_LEVEL = 0.15  # of the brightest block
_MIN_BLOCK_DISTANCE = 4


class Region(NamedTuple):
    """A rectangle in pixels."""

    top: int
    left: int
    height: int
    width: int

    def get_slices(self, field_shape: Sequence[int]) -> tuple[slice, slice]:
        """Return the region's rows and columns, or raise `InputError` if it is not inside the field (H, W)."""
        bottom, right = self.top + self.height, self.left + self.width
        if not (0 <= self.top < bottom <= field_shape[0] and 0 <= self.left < right <= field_shape[1]):
            text = ",".join(map(str, self))
            raise InputError(f"the region {text} is not inside the field of {format_shape(field_shape)}")
        return slice(self.top, bottom), slice(self.left, right)

    def trace(self, video: np.ndarray) -> np.ndarray:
        """Return the mean counts in each frame of `video` (T, H, W)."""
        return video[:, *self.get_slices(video.shape[1:])].mean((1, 2), np.float64)


def parse_region(text: str) -> Region:
    """Parse `TOP,LEFT,HEIGHT,WIDTH`."""
    try:
        return Region(*map(int, text.split(",")))
    except (TypeError, ValueError):
        raise InputError(f"a region is TOP,LEFT,HEIGHT,WIDTH in pixels, not {text!r}") from None


def find_brightest_regions(peak: np.ndarray, count: int = 4) -> list[Region]:
    """Return up to `count` small, well separated squares on the brightest parts of the map `peak`."""
    size = max(1, min(peak.shape) // _BLOCKS_PER_SIDE)
    row_count, column_count = (length // size for length in peak.shape)
    blocks = peak[: row_count * size, : column_count * size].reshape(row_count, size, column_count, size).mean((1, 3))
    rows, columns = np.indices(blocks.shape)
    regions: list[Region] = []
    min_level = _MIN_BLOCK_LEVEL * blocks.max()
    while len(regions) < count and blocks.max() > max(min_level, 0):
        row, column = map(int, np.unravel_index(blocks.argmax(), blocks.shape))
        regions.append(Region(row * size, column * size, size, size))
        blocks[np.maximum(abs(rows - row), abs(columns - column)) < _MIN_BLOCK_DISTANCE] = 0
    return regions
