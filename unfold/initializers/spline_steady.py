"""The spline fit for light that is not negative and partly at rest: video = (1 + detail) ⊙ spline(softplus(latent)).

The latent knots are `steady` + `dynamic`, of which only `dynamic` varies in time. `detail` has a value for each pixel.
Where the video is dark, the softplus is flat, so the data is spent on what is lit.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.initializers.spline_components import (
    FitSchedule,
    create_problem,
    fit_components,
    invert_softplus,
    step_latent,
)
from unfold.initializers.spline_distortion import create_distortion
from unfold.initializers.spline_prior import EPSILON, average_per_shot, estimate_envelope
from unfold.initializers.spline_problem import SplineProblem
from unfold.initializers.spline_video import SplineEstimate, compute_temporal_quantile, remove_time_padding
from unfold.numerics.tensors import compute_ramp
from unfold.physics.shot import Shot

_KNOT_SPACING = 3  # voxels; 4 blurs thin fronts and sudden starts, and 2 scatters fringes
_LOWPASS_FACTOR = 1.5  # the additional conjugate-gradient steps allow it
_SCHEDULE = FitSchedule(
    model_error_fractions=(1, 0.5, 0.25, 0.12, 0.08, 0.06, 0.06, 0.06),
    cg_step_factor=2.5,
    compact_fill_factor=0.6,  # with 1, the padding dilutes the power of a front
)
_KNEE = 0.55  # on the shot's scale: the softplus is exponential below it, and linear above
_MIN_INITIAL_INTENSITY = 0.03
_ENVELOPE_FLOOR = 0.02  # of the peak: what was estimated as calm can recover
_ENVELOPE_EXPONENT = 0.75  # with 1, the envelope collapses onto the strongest part of an event
_COLUMN_SUM_FLOOR, _MAX_COLUMN_GAIN = 0.02, 3  # both keep the noise of a dark column out of the detail
# The mean absolute deviation from the median over time, relative to the mean intensity.
_BACKLIT_DEVIATION, _DARK_DEVIATION = 0.1, 0.2


def fit_steady_spline(shot: Shot) -> SplineEstimate:
    """Return the fit of all three components, from the back-projection."""
    problem = create_problem(shot, _KNOT_SPACING, _LOWPASS_FACTOR)
    model = _NonNegativeKnots(problem.back_project(extrapolate=True).clamp_min(_MIN_INITIAL_INTENSITY))
    detail = _estimate_column_detail(problem, problem.basis.expand_key_frames(model.knots))
    return fit_components(problem, model, detail, _SCHEDULE, create_distortion(shot))


class _NonNegativeKnots:
    """The `KnotModel` softplus(steady + envelope ⊙ dynamic)."""

    def __init__(self, knots: Tensor) -> None:
        self.knots, self._latent = knots, invert_softplus(knots / _KNEE)
        self._steady, self._envelope = torch.zeros_like(knots[:, :1]), torch.ones_like(knots)

    def linearize(self, iteration: int) -> tuple[list[Tensor], list[Tensor]]:
        if iteration > 0:
            self._steady, self._envelope = _separate_background(self.knots, self._latent, self._steady)
        slope = _KNEE * self._latent.sigmoid()
        return [(self._latent - self._steady) / self._envelope, self._steady], [slope * self._envelope, slope]

    def update(self, dynamic: Tensor, steady: Tensor) -> None:
        self._latent, self._steady = step_latent(self._latent, self._envelope * dynamic + steady), steady
        self.knots = _KNEE * F.softplus(self._latent)


def _estimate_column_detail(problem: SplineProblem, key_frames: Tensor) -> Tensor:
    """Return the detail that matches each column's sum. A sharp edge along the sweep would otherwise bias the knots."""
    streak = problem.shot.streak
    measured, predicted = streak.sum(1), (streak - problem.compute_residual(key_frames)).sum(1)
    floor = _COLUMN_SUM_FLOOR * average_per_shot(predicted.abs()) + EPSILON
    gain = ((measured + floor) / (predicted.clamp_min(0) + floor)).clamp(0, _MAX_COLUMN_GAIN)
    return (gain - 1)[:, None, None].expand_as(key_frames[:, :1])


def _separate_background(knots: Tensor, latent: Tensor, steady: Tensor) -> tuple[Tensor, Tensor]:
    """Return `steady` and the envelope of the rest.

    In a shot that deviates little from its median over time, they are that median and the size of the deviation, which
    keeps the calm regions free of artifacts. In any other shot, `steady` stays and the envelope is 1.
    """
    interior = remove_time_padding(knots)
    deviation = average_per_shot((interior - compute_temporal_quantile(knots)).abs())
    deviation = deviation / (average_per_shot(interior) + EPSILON)
    backlit_weight = compute_ramp(deviation, _DARK_DEVIATION, _BACKLIT_DEVIATION)
    steady = steady.lerp(compute_temporal_quantile(latent), backlit_weight)
    return steady, estimate_envelope(latent - steady, _ENVELOPE_FLOOR, 1, _ENVELOPE_EXPONENT) ** backlit_weight
