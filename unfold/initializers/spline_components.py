"""Gauss-Newton fit of video = (1 + detail) ⊙ spline(knots), whose knots depend on a dynamic and a steady field.

`detail` has a value for each pixel. Each iteration also updates the power spectra of all three components. The mask's
distortion may be a fourth, with a fixed spectrum.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from unfold.initializers.spectrum_filter import RidgeFilter
from unfold.initializers.spline_distortion import MaskDistortion
from unfold.initializers.spline_prior import (
    build_knot_spectrum,
    build_power_law,
    compute_complexity,
    compute_periodogram,
    compute_posterior_variance,
    smooth_field,
    update_spectrum,
)
from unfold.initializers.spline_problem import Linearization, SplineProblem
from unfold.initializers.spline_video import PADDING_KNOTS, SplineBasis, SplineEstimate
from unfold.physics.shot import Shot

_MAX_FINE_DEPTH = 100  # with more voxels in a pixel, the data resolves less: fewer knots are faster and more accurate
_EXTRA_PADDING = 3  # knots; without them, fringes lose 1 dB unless a whole number of periods spans the knots
SPATIAL_PADDING = PADDING_KNOTS + _EXTRA_PADDING
_OUTLIER_GAIN = 1
_MAX_LATENT_STEP = 4.0  # per iteration; the linearization does not hold further
_INITIAL_POWER = 2.5  # of each latent field
_DETAIL_VARIANCE, _DETAIL_SQUARED_CORNER, _DETAIL_EXPONENT = 1.0, 0.015**2, 1.25  # the spectrum of natural images
# The product is the same if one factor grows as the other shrinks, so the detail gets no mean and a bounded power.
_DETAIL_MEAN_POWER, _MAX_DETAIL_POWER_GAIN = 1e-6, 10


class KnotModel(Protocol):
    """The state of the dynamic field (B, t, h, w) and the steady one (B, 1, h, w), and the `knots` that they give."""

    knots: Tensor

    def linearize(self, iteration: int) -> tuple[list[Tensor], list[Tensor]]:
        """Return both fields, and the derivative of the knots by each."""

    def update(self, dynamic: Tensor, steady: Tensor) -> None:
        """Move toward the solution of the linearized problem."""


class FitSchedule(NamedTuple):
    """How `fit_components` iterates.

    Attributes:
        model_error_fractions: Per iteration, the fraction of the signal's energy that counts as noise.
        cg_step_factor: Multiplies the conjugate-gradient steps, since the correlated components converge slowly.
        compact_fill_factor: The `fill_factor` of `update_spectrum` for a compact event.
        first_iteration: 0 for a back-projection, which is too blurred in time to determine the detail and the spectra.
            1 for an earlier fit.
    """

    model_error_fractions: Sequence[float]
    cg_step_factor: float
    compact_fill_factor: float = 1
    first_iteration: int = 0


def create_problem(shot: Shot, knot_spacing: int, lowpass_factor: float) -> SplineProblem:
    """Return the problem for `fit_components`. A deep shot gets a `knot_spacing` of one voxel more."""
    is_deep = min(shot.operator.video_shape[:2]) > _MAX_FINE_DEPTH
    return SplineProblem(shot, knot_spacing + is_deep, _EXTRA_PADDING, lowpass_factor)


def fit_components(
    problem: SplineProblem,
    knot_model: KnotModel,
    detail: Tensor,
    schedule: FitSchedule,
    distortion: MaskDistortion | None,
) -> SplineEstimate:
    """Return the fit that starts from `knot_model`, `detail` (B, 1, H, W) and `distortion`."""
    basis, cg_steps = problem.basis, round(schedule.cg_step_factor * problem.cg_steps)
    key_frames = basis.expand_key_frames(knot_model.knots)
    texture = _combine_textures(detail, distortion)
    residual = problem.compute_residual(key_frames * texture)
    powers = _build_initial_spectra(knot_model.knots, detail, problem.knot_spacing)
    powers += [] if distortion is None else [distortion.power]
    max_detail_power = _MAX_DETAIL_POWER_GAIN * powers[2]
    for iteration, fraction in enumerate(schedule.model_error_fractions, schedule.first_iteration):
        weights = problem.compute_weights(residual, fraction, _OUTLIER_GAIN)
        fields, (dynamic_gain, steady_gain) = knot_model.linearize(iteration)
        model = _linearize_knots(basis, dynamic_gain, steady_gain, texture)
        if iteration > 0:
            fields.append(detail)
            model = _include_detail(model, key_frames.relu_())
        if iteration > 0 and distortion is not None:
            fields.append(distortion.displacement)
            model = _include_distortion(model, distortion, detail)
        precisions = problem.estimate_precisions(model, weights)
        if iteration > 0:
            ridge_filter = RidgeFilter(compute_periodogram(fields[0]) * precisions[0])
            fill_factor = 1 - (1 - schedule.compact_fill_factor) * ridge_filter.compactness
            powers[0] = update_spectrum(powers[0], fields[0], precisions[0], ridge_filter, fill_factor)
            powers[1] = update_spectrum(powers[1], fields[1], precisions[1])
        if iteration > 1:
            powers[2] = update_spectrum(powers[2], detail, precisions[2], partial(smooth_field, passes=2))
            powers[2] = powers[2].minimum(max_detail_power)
        fields = problem.refine_fields(model, fields, powers[: len(fields)], precisions, weights, residual, cg_steps)
        knot_model.update(fields[0], fields[1])
        if iteration > 0:
            detail = fields[2].clamp_min(-1)
            distortion = distortion and distortion._replace(displacement=fields[3])
        key_frames = basis.expand_key_frames(knot_model.knots)
        texture = _combine_textures(detail, distortion)
        residual = problem.compute_residual(key_frames * texture)
    has_signal = problem.shot.scale[..., None] > 0  # a softplus never reaches 0
    posterior_variance = compute_posterior_variance(has_signal * dynamic_gain, powers[0], precisions[0])
    uncertainty = problem.compute_uncertainty(posterior_variance, residual)
    complexity = torch.stack(list(map(compute_complexity, fields, powers, precisions))).sum(0)
    return SplineEstimate(has_signal * knot_model.knots, basis, uncertainty, 1 + detail, complexity, distortion)


def invert_softplus(values: Tensor) -> Tensor:
    """Return the latent values whose softplus is `values`, which are above 0."""
    return values + (-(-values).expm1()).log()


def step_latent(latent: Tensor, target: Tensor) -> Tensor:
    """Return `latent`, moved toward `target` as far as the linearization of a softplus holds."""
    return latent + (target - latent).clamp(-_MAX_LATENT_STEP, _MAX_LATENT_STEP)


def _build_initial_spectra(knots: Tensor, detail: Tensor, knot_spacing: int) -> list[Tensor]:
    detail_power = build_power_law(detail, [1, 1, 1], _DETAIL_SQUARED_CORNER, _DETAIL_EXPONENT)
    detail_power[0, 0, 0].fill_(_DETAIL_MEAN_POWER)
    latent_powers = [
        (_INITIAL_POWER * build_knot_spectrum(field, knot_spacing)).expand_as(field) for field in (knots, knots[:, :1])
    ]
    return [*latent_powers, (_DETAIL_VARIANCE * detail_power).expand_as(detail)]


def _linearize_knots(basis: SplineBasis, dynamic_gain: Tensor, steady_gain: Tensor, texture: Tensor) -> Linearization:
    """Map the dynamic and the steady field to key frames, for a fixed `texture`."""

    def forward(fields: Sequence[Tensor]) -> Tensor:
        knots = torch.addcmul(steady_gain * fields[1], dynamic_gain, fields[0])
        return basis.expand_key_frames(knots).mul_(texture)

    def adjoint(gradient: Tensor) -> list[Tensor]:
        knots = basis.reduce_key_frames(gradient * texture)
        return [dynamic_gain * knots, (steady_gain * knots).sum(1, keepdim=True)]

    return Linearization(forward, adjoint)


def _include_detail(model: Linearization, key_frames: Tensor) -> Linearization:
    """Add the detail as a third field: by the product rule, it multiplies the spline's current `key_frames`."""
    return Linearization(
        forward=lambda fields: model.forward(fields).addcmul_(key_frames, fields[2]),
        adjoint=lambda gradient: [*model.adjoint(gradient), (gradient * key_frames).sum(1, keepdim=True)],
    )


def _combine_textures(detail: Tensor, distortion: MaskDistortion | None) -> Tensor:
    """Return the factor on every frame that the given mask needs to explain the streak."""
    return 1 + detail if distortion is None else (1 + detail) * distortion.compute_mask_factor()


def _include_distortion(model: Linearization, distortion: MaskDistortion, detail: Tensor) -> Linearization:
    """Add the displacement as a fourth field. Like the detail, it changes the factor on every frame."""
    detail_gain, displacement_gain = distortion.compute_mask_factor(), (1 + detail) * distortion.gain

    def forward(fields: Sequence[Tensor]) -> Tensor:
        return model.forward([*fields[:2], torch.addcmul(detail_gain * fields[2], displacement_gain, fields[3])])

    def adjoint(gradient: Tensor) -> list[Tensor]:
        *knot_fields, image = model.adjoint(gradient)
        return [*knot_fields, detail_gain * image, displacement_gain * image]

    return Linearization(forward, adjoint)
