"""Shots as calibration cuts them from a whole sensor: the field has a dark border, and the event has dark frames."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.data.canvas import RandomSampler

_BORDER_WIDTHS, _EDGE_SIGMAS = (1.0, 4.5), (0.35, 1.0)  # pixels: the field includes the skirt of its blur
_MAX_BORDER_FRACTION = 0.1  # of the field's side, so that a small field stays open
_MIN_TRANSMISSION = 1e-4  # an exposure scales any signal to its peak, which would overflow for a hidden scene
# The scene behind the border can only be extrapolated. At full weight, that error would exceed all the rest.
BORDER_ERROR_WEIGHT = 0.25
# The window of an event that fades keeps a margin on each side, of up to this fraction of its frames.
_MARGIN_PROBABILITY, _MAX_MARGIN_FRACTION = 0.4, 0.18


def sample_dark_margins(sampler: RandomSampler, frame_count: int) -> tuple[int, int]:
    """Return how many of `frame_count` frames are dark, before the event and after it."""
    before, after = (
        sampler.sample_integer(0, int(_MAX_MARGIN_FRACTION * frame_count))
        * sampler.sample_bernoulli(_MARGIN_PROBABILITY)
        for _ in range(2)
    )
    return before, after


def sample_field_stop(sampler: RandomSampler, height: int, width: int, skew: float) -> Tensor:
    """Return a transmission (H, W): a parallelogram with blurred edges, which `skew` shears."""
    rows, columns = (torch.arange(length) - (length - 1) / 2 for length in (height, width))
    row_border, column_border = (sampler.uniform(*_BORDER_WIDTHS) + extra for extra in (0, abs(skew) * height / 2))
    row_depth = height / 2 - min(row_border, _MAX_BORDER_FRACTION * height) - rows[:, None].abs()
    column_depth = (
        width / 2 - min(column_border, 2 * _MAX_BORDER_FRACTION * width) - (columns - skew * rows[:, None]).abs()
    )
    sigma = sampler.uniform(*_EDGE_SIGMAS)
    return (torch.special.ndtr(row_depth / sigma) * torch.special.ndtr(column_depth / sigma)).clamp_min(
        _MIN_TRANSMISSION
    )


def skew_images(images: Tensor, skew: float) -> Tensor:
    """Move the columns of `images` (..., H, W) right by `skew` pixels per row, as a tilt does."""
    height, width = images.shape[-2:]
    frames = images.reshape(1, -1, height, width)
    matrix = torch.tensor([[[1, -skew * height / width, 0], [0, 1, 0]]], dtype=images.dtype)
    grid = F.affine_grid(matrix, list(frames.shape), align_corners=False)
    return F.grid_sample(frames, grid, "bicubic", "border", align_corners=False).view(images.shape).clamp_min(0)
