"""A test for the columns in which nothing changes: there, one image explains the streak down to white noise."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.inference.texture import create_projection, fit_texture, get_noise_variance
from unfold.initializers.spline_prior import EPSILON
from unfold.numerics.filters import compute_gaussian_mean
from unfold.numerics.tensors import compute_ramp
from unfold.physics.shot import Shot

_NOISE_ROWS = 4  # sums over so many rows are nearly independent, also where an intensifier correlates the noise
_BIN_LENGTH = 6  # of those sums: the scale at which the test looks for a change
_NEIGHBOR_COLUMNS = 4  # on each side; they share in a column's test
# In standard deviations. Noise alone stays below the lower one, and a solver barely recovers a change below the upper.
_STATIC_SCORE, _DYNAMIC_SCORE = 5, 8
# A video's standard deviation over time, relative to its mean. One image can also explain the streak of a small, smooth
# event, so a column in which the solver finds a large change stays as it is.
_STATIC_DEVIATION, _DYNAMIC_DEVIATION = 0.1, 0.2
# The smoothed RMS by which the static image departs from the solver's mean frame, relative to that image. With fewer
# frames than rows, a column has over half as many pixels as its streak, and a distorted image can explain a thin front.
_STATIC_DEPARTURE, _DYNAMIC_DEPARTURE, _DEPARTURE_SIGMA = 0.04, 0.08, 2
_START_SIGMA = 1  # pixels; removes the noise of the solver's mean frame, and the fit restores the detail that is real


def fit_static_columns(shot: Shot, frames: Tensor) -> tuple[Tensor, Tensor]:
    """Return the static image (1, H, W) that fits `shot` best, and each column's weight (W,) for it, from 0 to 1.

    Args:
        shot: One normalized shot.
        frames: (1, K, H, W), evenly spaced frames of a video that fits `shot`, on its scale.
    """
    mean_frame = frames.mean(1, keepdim=True)
    variance = (frames - mean_frame).square_().mean((0, 1, 2))
    deviation = (variance / (mean_frame.square().mean((0, 1, 2)) + EPSILON)).sqrt()
    weight = compute_ramp(deviation, _DYNAMIC_DEVIATION, _STATIC_DEVIATION)
    if not weight.any():
        return mean_frame[0], weight
    start = compute_gaussian_mean(mean_frame, _START_SIGMA)
    projection = create_projection(shot, torch.ones(shot.operator.frames, 1))
    texture, residual = fit_texture(shot, projection, start, shot.streak - projection(start))
    image, score = start[0] * texture, _score_change(residual * get_noise_variance(shot).rsqrt())
    if shot.operator.frames < image.shape[1]:
        weight *= compute_ramp(_measure_departure(image, mean_frame[0]), _DYNAMIC_DEPARTURE, _STATIC_DEPARTURE)
    return image, weight * compute_ramp(score, _DYNAMIC_SCORE, _STATIC_SCORE)


def _measure_departure(image: Tensor, mean_frame: Tensor) -> Tensor:
    """Return the departure (W,) of `image` from `mean_frame`, both (1, H, W): the largest among nearby columns."""
    power = compute_gaussian_mean(image - mean_frame, _DEPARTURE_SIGMA).square().mean(1)
    departure = (power / (image.square().mean(1) + EPSILON)).sqrt()
    return F.max_pool1d(departure, 2 * _DEPARTURE_SIGMA + 1, 1, _DEPARTURE_SIGMA)[0]


def _score_change(residual: Tensor) -> Tensor:
    """Return by how many standard deviations the residual (1, L, W) of each column is not white.

    The noise level comes from the residual itself, so wrong noise parameters cannot hide a change.
    """
    sums = F.avg_pool2d(residual, (_NOISE_ROWS, 1))
    bins = F.avg_pool2d(sums, (_BIN_LENGTH, 1), ceil_mode=True)
    column_count = 2 * _NEIGHBOR_COLUMNS + 1
    power_ratio = _average_columns(bins.square().mean(1)) / _average_columns(_estimate_bin_variance(sums))
    extended_score = (power_ratio - 1) * math.sqrt(bins.shape[1] * column_count / 2)
    local_score = (_average_columns(bins).square().amax(1) / _estimate_bin_variance(_average_columns(sums))).sqrt()
    return F.max_pool1d(extended_score.maximum(local_score), column_count, 1, _NEIGHBOR_COLUMNS)[0]


def _estimate_bin_variance(sums: Tensor) -> Tensor:
    """Return the variance (1, W) of a bin of white noise, from differences, which a smooth change barely raises."""
    return sums.diff(dim=1).square().mean(1) / (2 * _BIN_LENGTH) + EPSILON


def _average_columns(values: Tensor) -> Tensor:
    return F.avg_pool1d(values, 2 * _NEIGHBOR_COLUMNS + 1, 1, _NEIGHBOR_COLUMNS, count_include_pad=False)
