"""The code at the onset of an event.

Where light starts within a few frames, the streak image's slope along the sweep is a picture of the mask. A flash that
excites small, sharp-edged objects shows its code this way far better than to a prior that is smooth in space and time.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.calibration.geometry import SweepGeometry
from unfold.calibration.rectification import rectify_view
from unfold.calibration.swept_image import SweptImage
from unfold.calibration.tiles import estimate_code_width
from unfold.numerics.filters import compute_local_mean, gaussian_blur

_SMOOTHING = 0.7  # σ in pixels, against the noise in the slope
_DETAIL_WIDTHS = 2  # code widths on each side, over which the mean is removed
_MIN_OVERLAP = 0.5  # of the largest; a shift at which the mask covers less of the signal is not compared
_ROW_SCATTER_FRACTION = 0.6  # the side lobes of a true match raise that scatter too
_ENERGY_FLOOR = 0.03  # of the highest; keeps the noise of dark parts from being amplified
_STEP_RADIUS, _STEP_SIGNIFICANCE = 2, 4.0  # rows, and standard deviations
_MAD_TO_SIGMA, _TINY = 1.48, 1e-30
MIN_ONSET_SIGNIFICANCE = 4.2  # more than a wrong mask reaches


class Onset(NamedTuple):
    """The best match of the mask to the image's slope."""

    significance: float  # in standard deviations of the match at all shifts
    offset: int  # columns, in addition to those of the geometry
    frame: float


class Step(NamedTuple):
    """An edge of a gate, which lies before the fractional `frame`."""

    frame: float
    significance: float  # of its match to the mask, in standard deviations


def find_onset(swept: SweptImage, geometry: SweepGeometry, offset_range: int) -> Onset:
    """Return the best match in any frame, within `offset_range` columns of `geometry`."""
    matches = _match_slope(swept, geometry)
    window = matches.roll(offset_range, 1)[:, : 2 * offset_range + 1]
    row, column = divmod(int(window.argmax()), window.shape[1])
    if window[row, column] <= -matches[row].min():  # a side lobe of the match to an inverted mask
        return Onset(0.0, 0, 0.0)
    # Stripes across the sweep match at every offset, which raises the scatter within the row.
    row_scatter = _MAD_TO_SIGMA * float(matches[row][matches[row] != 0].abs().median())
    return Onset(
        float(window[row, column]) / max(1, _ROW_SCATTER_FRACTION * row_scatter),
        column - offset_range,
        row / swept.shear,
    )


def locate_steps(swept: SweptImage, geometry: SweepGeometry, first: int, stop: int) -> tuple[Step, Step]:
    """Return the first frame and the stop of a gated event, each moved to a step that the code shows beside it."""
    matches = _match_slope(swept, geometry)[:, 0].numpy()
    rows = np.arange(len(matches))

    def locate_step(frame: int, sign: int) -> Step:
        near = sign * matches * (abs(rows - frame * swept.shear) <= _STEP_RADIUS + swept.shear)
        weights = (near - _STEP_SIGNIFICANCE).clip(0)
        return Step(float(weights @ rows / weights.sum()) / swept.shear if weights.any() else frame, float(near.max()))

    return locate_step(first, 1), locate_step(stop, -1)


def _match_slope(swept: SweptImage, geometry: SweepGeometry) -> Tensor:
    """Return the match in standard deviations, by the deflection in rows and, cyclically, the offset in columns."""
    data, _ = rectify_view(swept, geometry)
    image, mask = gaussian_blur(torch.from_numpy(data.image), _SMOOTHING), data.view.mask
    size = 2 * _DETAIL_WIDTHS * (estimate_code_width(mask) + 1) + 1
    slope = _remove_local_mean(F.pad(image, (0, 0, 1, 1)).diff(dim=0), size)
    code = _remove_local_mean(mask, size)
    # Bright parts would decide alone, so the contrast is partly equalized.
    energy = compute_local_mean(slope.square()[None], size)[0]
    slope = slope / (energy + _ENERGY_FLOOR * energy.max() + _TINY).sqrt()
    overlaps = _correlate(slope.square(), code.square())
    is_compared = overlaps >= _MIN_OVERLAP * overlaps.max()
    matches = _correlate(slope, code) / overlaps.clamp_min(_TINY).sqrt() * is_compared
    return matches[: len(slope) - len(mask) + 1] / (_MAD_TO_SIGMA * matches[is_compared].abs().median() + _TINY)


def _remove_local_mean(image: Tensor, size: int) -> Tensor:
    """Subtract the mean of `size` columns, which holds the scene but not the code."""
    return image - F.pad(image, (size // 2, size // 2), "replicate").unfold(1, size, 1).mean(-1)


def _correlate(image: Tensor, template: Tensor) -> Tensor:
    """Return the sum of `image` times `template` at each shift of it, cyclic across the columns."""
    shape = len(image) + len(template), image.shape[1]
    return torch.fft.irfft2(torch.fft.rfft2(image, shape) * torch.fft.rfft2(template, shape).conj(), shape)
