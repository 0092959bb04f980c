"""Shape and size checks. Readers apply them to a file's header, before they read its data."""

import math
from collections.abc import Sequence
from typing import Literal

from unfold.errors import InputError

MAX_PIXELS = 8192**2  # per image or frame
MAX_VOXELS = 2**31  # per video: five times 1500 × 512 × 512
MAX_TEXT_BYTES = 2**29

# What the caller expects: (H, W), (T, H, W), or repeated exposures (N, H, W), of which one image is the case N = 1.
Layout = Literal["image", "video", "stack"]
_DESCRIPTIONS = {"image": "one image", "video": "a video", "stack": "an image or a stack of images"}


def check_size(shape: Sequence[int], source: object) -> None:
    """Reject an image (H, W) or a video (..., H, W) that exceeds `MAX_PIXELS` per frame or `MAX_VOXELS` in total."""
    for count, limit, unit in (math.prod(shape[-2:]), MAX_PIXELS, "pixels"), (math.prod(shape), MAX_VOXELS, "voxels"):
        if count > limit:
            raise InputError(f"{source} is {format_shape(shape)}, past the limit of {limit:,} {unit}")


def validate_shape(shape: Sequence[int], layout: Layout, source: object) -> tuple[int, ...]:
    """Return `shape` without the singleton axes that `layout` does not have, or reject its rank or size."""
    is_single_exposure = layout == "stack" and sum(length > 1 for length in shape) <= 2
    if is_single_exposure:
        return (1, *validate_shape(shape, "image", source))
    rank = 2 if layout == "image" else 3
    lengths = list(shape)
    while len(lengths) > rank and 1 in lengths:
        lengths.remove(1)
    if len(lengths) != rank:
        raise InputError(f"{source} is {format_shape(shape) or 'a number'}, not {_DESCRIPTIONS[layout]}")
    check_size(lengths, source)
    return tuple(lengths)


def format_shape(shape: Sequence[int]) -> str:
    """Return a shape as in `3 x 4`."""
    return " x ".join(map(str, shape))
