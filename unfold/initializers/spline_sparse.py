"""A second spline fit for an event that only adds light to a steady background, or only removes some.

knots = background ± softplus(event). The softplus is flat wherever the event is absent, so a shock front or its shadow
has few unknowns, and the data resolves finer knots. The first fit locates the event, and tells its sign.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.initializers.spline_components import (
    SPATIAL_PADDING,
    FitSchedule,
    create_problem,
    fit_components,
    invert_softplus,
    step_latent,
)
from unfold.initializers.spline_prior import EPSILON
from unfold.initializers.spline_video import SplineEstimate, compute_temporal_quantile, remove_time_padding
from unfold.numerics.tensors import compute_ramp
from unfold.physics.shot import Shot

# All values were chosen on validation shots.
_KNOT_SPACING, _LOWPASS_FACTOR, _CG_STEP_FACTOR = 2, 2, 3
_MODEL_ERROR_FRACTIONS = (0.06, 0.06, 0.04, 0.04, 0.04, 0.04)  # times the event's relative amplitude
_KNEE = 1.5  # on the shot's scale, so the softplus is nearly exponential
_MIN_INITIAL_EVENT = 0.003
_QUANTILE_SHIFT = 0.4  # the background of a dominant event is its 10th percentile over time, and else the median
_MAX_WEIGHT = 0.7  # of the second fit; the two fits err differently, so their mean is better than either
# That weight rises from 0 over each of these ranges, so that none of them is a hard switch.
_POLARITY_RANGE = (0.6, 0.75)  # an event of both signs, such as fringes, loses up to 3 dB
_AMPLITUDE_RANGE = (0.06, 0.1)  # in a fainter event, the second fit amplifies the artifacts of the first
_MOTION_RANGE = (0.15, 0.3)  # a scene at rest gains nothing, since the first fit's texture describes it
_UNCERTAINTY_RANGE = (0.006, 0.008)  # of the peak; a fit that is more accurate is not worth twice the time
# Finer knots leave less of the streak unexplained. A fit that leaves more, by this factor and offset, has failed.
_MAX_RESIDUAL_FACTOR, _RESIDUAL_OFFSET = 1.2, 0.02


class _EventStatistics(NamedTuple):
    """Of the knots' change from their median over time."""

    polarity: Tensor  # from -1 if it only darkens to 1 if it only brightens
    amplitude: Tensor  # its RMS relative to that of the knots, at most 1
    motion: Tensor  # the fraction of the variance over time that one image with one time course does not explain
    peak: Tensor  # of the knots themselves


def refine_sparse_event(shot: Shot, estimate: SplineEstimate) -> SplineEstimate:
    """Return a finer fit of one shot if `estimate`, from `fit_steady_spline`, shows such an event; else `estimate`."""
    if estimate.texture is None or estimate.uncertainty is None:
        return estimate
    event = _compute_statistics(estimate.knots)
    weight = _MAX_WEIGHT * float(
        compute_ramp(event.polarity.abs(), *_POLARITY_RANGE)
        * compute_ramp(event.amplitude, *_AMPLITUDE_RANGE)
        * compute_ramp(event.motion, *_MOTION_RANGE)
        * compute_ramp(estimate.uncertainty[0, 0] / (event.peak + EPSILON), *_UNCERTAINTY_RANGE)
    )
    if not weight > 0:
        return estimate
    problem, amplitude = create_problem(shot, _KNOT_SPACING, _LOWPASS_FACTOR), float(event.amplitude)
    knots = estimate.resample_knots(problem.basis)
    model = _SignedEvent(knots, int(event.polarity.sign()), amplitude)
    fractions = [amplitude * fraction for fraction in _MODEL_ERROR_FRACTIONS]
    schedule = FitSchedule(fractions, _CG_STEP_FACTOR, first_iteration=1)
    fine = fit_components(problem, model, estimate.texture - 1, schedule, estimate.distortion)
    assert fine.texture is not None
    assert fine.uncertainty is not None
    if not fine.uncertainty[0, 1] < _MAX_RESIDUAL_FACTOR * estimate.uncertainty[0, 1] + _RESIDUAL_OFFSET:
        return estimate
    return replace(fine, knots=knots.lerp(fine.knots, weight), texture=estimate.texture.lerp(fine.texture, weight))


def _compute_statistics(knots: Tensor) -> _EventStatistics:
    knots = knots[..., SPATIAL_PADDING:-SPATIAL_PADDING, SPATIAL_PADDING:-SPATIAL_PADDING]
    interior = remove_time_padding(knots)
    change = interior - compute_temporal_quantile(knots)
    energy = change.square().sum()
    centered = (interior - interior.mean(1, keepdim=True))[0].flatten(1)
    variances = torch.linalg.eigvalsh((centered @ centered.T).nan_to_num())
    return _EventStatistics(
        polarity=(change * change.abs()).sum() / (energy + EPSILON),
        amplitude=(energy / (interior.square().sum() + EPSILON)).sqrt().clamp(max=1),
        motion=variances[:-1].sum() / (variances.sum() + EPSILON),
        peak=interior.max(),
    )


class _SignedEvent:
    """The `KnotModel` steady + sign · softplus(dynamic)."""

    def __init__(self, knots: Tensor, sign: int, amplitude: float) -> None:
        background = compute_temporal_quantile(knots, 0.5 - sign * _QUANTILE_SHIFT * amplitude)
        self._gain = sign * _KNEE
        self._latent = invert_softplus((sign * (knots - background)).clamp_min(_MIN_INITIAL_EVENT) / _KNEE)
        self.update(self._latent, background)

    def linearize(self, iteration: int) -> tuple[list[Tensor], list[Tensor]]:
        return [self._latent, self._steady], [self._gain * self._latent.sigmoid(), torch.ones_like(self._steady)]

    def update(self, dynamic: Tensor, steady: Tensor) -> None:
        # A negative background would let a bright artifact grow above it.
        self._latent, self._steady = step_latent(self._latent, dynamic), steady.clamp_min(0)
        self.knots = self._steady + self._gain * F.softplus(self._latent)
