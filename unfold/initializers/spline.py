"""An initializer for long sequences: a spline fit whose prior is estimated from the shot itself.

The video is modelled as envelope ⊙ (a stationary Gaussian field). Iterations of weighted least squares alternate with
new estimates of the envelope and of the field's power spectrum. docs/deep-shots.md gives the reasons.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from unfold.initializers.spline_prior import (
    EPSILON,
    average_per_shot,
    build_knot_spectrum,
    compute_posterior_variance,
    estimate_envelope,
    update_spectrum,
)
from unfold.initializers.spline_problem import Linearization, SplineProblem
from unfold.initializers.spline_steady import fit_steady_spline
from unfold.initializers.spline_video import SplineBasis, SplineEstimate
from unfold.physics.shot import Shot

_KNOT_SPACING = 4  # voxels
# Per iteration, the fraction of the signal's energy that counts as noise. It falls as the prior improves.
_MODEL_ERROR_FRACTIONS = (4, 2, 1, 0.5, 0.25, 0.2, 0.2)
_OUTLIER_GAIN = 5
_ENVELOPE_FLOOR = 0.02  # of the peak: a region that was estimated as dark can still recover


@dataclass(frozen=True)
class SplineInitializer:
    """Fits a cubic spline to a shot. It has no trained weights.

    Attributes:
        steady: Keep the fit non-negative, with finer knots, and add a background that is constant in time and a
            texture with a value for each pixel. Trained stages need the setting that they were trained with.
    """

    steady: bool = False

    @torch.no_grad()
    def __call__(self, shot: Shot, /) -> SplineEstimate:
        """Return the fit of each shot of the batch.

        Args:
            shot: The whole, normalized shot.
        """
        return fit_steady_spline(shot) if self.steady else _fit_dynamic_spline(shot)


def _fit_dynamic_spline(shot: Shot) -> SplineEstimate:
    problem = SplineProblem(shot, _KNOT_SPACING)
    basis, knots = problem.basis, problem.back_project()
    residual = problem.compute_residual(basis.expand_key_frames(knots))
    power = build_knot_spectrum(knots, _KNOT_SPACING) * average_per_shot(shot.flat_corrected.square())[..., None]
    power += EPSILON
    for iteration, model_error_fraction in enumerate(_MODEL_ERROR_FRACTIONS):
        weights = problem.compute_weights(residual, model_error_fraction, _OUTLIER_GAIN)
        envelope = estimate_envelope(knots.clamp_min(0), _ENVELOPE_FLOOR, passes=2)
        field, model = knots / envelope, _linearize_knots(basis, envelope)
        [precision] = problem.estimate_precisions(model, weights)
        if iteration > 0:
            power = update_spectrum(power, field, precision)
        [field] = problem.refine_fields(model, [field], [power], [precision], weights, residual, problem.cg_steps)
        knots = envelope * field
        residual = problem.compute_residual(basis.expand_key_frames(knots))
    posterior_variance = compute_posterior_variance(envelope, power, precision)
    return SplineEstimate(knots, basis, problem.compute_uncertainty(posterior_variance, residual))


def _linearize_knots(basis: SplineBasis, envelope: Tensor) -> Linearization:
    return Linearization(
        forward=lambda fields: basis.expand_key_frames(envelope * fields[0]),
        adjoint=lambda key_frames: [envelope * basis.reduce_key_frames(key_frames)],
    )
