"""The tilt from the stripes that a decay draws along the sweep.

After a flash, each row of the streak image is a dimmer copy of the rows before it, moved sideways by the tilt alone.
The scene prior reads the tilt from the code at late times instead, where sharp edges mislead it by a degree or more.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.calibration.geometry import shift_rows
from unfold.numerics.filters import compute_gaussian_kernel, gaussian_blur

# All values were chosen on simulated decays, whose tilt this finds to 0.15° to 0.3°.
# A decay rises steeply and falls slowly: the mean cubed slope along the sweep is 0.2 to 0.55 of its mean magnitude.
# Steady light has under 0.1, and the code's own rotation bends its stripes.
_MIN_ASYMMETRY, _SLOPE_SIGMA = 0.2, 0.7
_ROW_LAGS = (4, 7)
_BAND_SIGMAS = (0.6, 1.5)  # pixels across the sweep: the code lies between the noise and the scene
_WINDOW_SHAPE, _BLOCK_COUNTS = (4, 10), (8, 6)  # correlations are local; blocks of them count as independent
_MAX_ENERGY_RATIO = 0.6  # of the later rows to the earlier ones; where light fades more slowly, new code is mixed in
_TILT_STEP, _STEP_COUNT = 0.5, 6  # degrees, and steps to each side
_SCORE_EXPONENT, _MAX_CORRELATION = 3, 1.02  # the exponent lets the nearly exact copies decide
_ENERGY_FLOOR = 1e-5  # of the peak squared
_MIN_COHERENCE = 0.65  # the mean squared correlation: most decays have over 0.68, and most fronts under 0.62
_MIN_ERROR = 0.25  # degrees


class StripeTilt(NamedTuple):
    """A tilt and its standard error, in degrees."""

    tilt: float
    error: float


def estimate_stripe_tilt(image: Tensor, start: float) -> StripeTilt | None:
    """Return the tilt near `start` at which the fading rows of `image` (L, W) correlate best; None without a decay."""
    if len(image) < max(_ROW_LAGS) + _WINDOW_SHAPE[0] or image.shape[1] < _WINDOW_SHAPE[1]:
        return None
    slopes = gaussian_blur(image, _SLOPE_SIGMA).diff(dim=0).double()
    if not slopes.pow(3).sum() > _MIN_ASYMMETRY * slopes.abs().pow(3).sum():
        return None
    columns = torch.arange(float(image.shape[1]))
    fine, coarse = (F.normalize(compute_gaussian_kernel(columns, sigma), p=1, dim=0) for sigma in _BAND_SIGMAS)
    stripes = image @ (fine - coarse)
    stripes = stripes / stripes.abs().max()
    tilts = [start + _TILT_STEP * step for step in range(-_STEP_COUNT, _STEP_COUNT + 1)]
    (near_scores, coherences), (far_scores, _) = (_score_tilts(stripes, lag, tilts) for lag in _ROW_LAGS)
    scores = near_scores + far_scores
    best = int(scores.sum(1).argmax())
    if best in (0, len(tilts) - 1) or not coherences[best] > _MIN_COHERENCE:
        return None
    # A parabola through the best three, and the sandwich estimate of its vertex's variance.
    before, center, after = scores[best - 1 : best + 2]
    slopes, curvatures = (after - before) / 2, 2 * center - after - before
    vertex = slopes.sum() / curvatures.sum()
    error = (slopes - curvatures * vertex).norm() / curvatures.sum()
    return StripeTilt(tilts[best] + _TILT_STEP * float(vertex), max(_TILT_STEP * float(error), _MIN_ERROR))


def _score_tilts(stripes: Tensor, lag: int, tilts: list[float]) -> tuple[Tensor, Tensor]:
    """Return the scores (N, blocks) of rows that are `lag` apart at each of N `tilts`, and their coherence (N,)."""
    earlier, later = stripes[:-lag], stripes[lag:]
    earlier_energy, later_energy = _average_windows(earlier.square(), later.square())
    is_fading = later_energy < _MAX_ENERGY_RATIO * earlier_energy

    def correlate_rows(tilt: float) -> Tensor:
        shifts = torch.full((len(earlier),), math.tan(math.radians(tilt)) * lag / 2)
        first, second = shift_rows(earlier, -shifts, stripes.shape[1]), shift_rows(later, shifts, stripes.shape[1])
        product, *energies = _average_windows(first * second, first.square(), second.square())
        return is_fading * product.relu().square() / ((energies[0] + _ENERGY_FLOOR) * (energies[1] + _ENERGY_FLOOR))

    correlations = torch.stack([correlate_rows(tilt) for tilt in tilts])
    scores = (_MAX_CORRELATION - correlations).log().neg().relu() ** _SCORE_EXPONENT
    coherences = (correlations * earlier_energy).sum((1, 2)) / (is_fading * earlier_energy).sum()
    return F.adaptive_avg_pool2d(scores, _BLOCK_COUNTS).flatten(1), coherences


def _average_windows(*images: Tensor) -> Tensor:
    return F.avg_pool2d(torch.stack(images), _WINDOW_SHAPE, (_WINDOW_SHAPE[0] // 2, _WINDOW_SHAPE[1] // 2))
