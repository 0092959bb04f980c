"""The data term of the spline fit: weighted least squares on the streak, with its low frequencies attenuated.

On some shots the fit amplifies a rounding error 10,000 times, so reordering its arithmetic changes the videos of
released checkpoints measurably.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.initializers.spline_prior import (
    EPSILON,
    apply_hartley_transform,
    average_per_shot,
    compute_periodogram,
    smooth_field,
)
from unfold.initializers.spline_video import SplineBasis, compute_cubic_weights
from unfold.numerics.cg import conjugate_gradients
from unfold.numerics.filters import gaussian_blur
from unfold.numerics.tensors import copy_to_device
from unfold.physics.operator import Projection
from unfold.physics.shear import Shear
from unfold.physics.shot import Shot

_HIGHPASS_SIGMA = 2  # pixels; separates the mask's modulation from the low frequencies of a streak
_ENERGY_SIGMA = 3  # pixels; averages the signal's energy over several mask elements
_ENERGY_FLOOR = 0.05  # of the mean energy: bounds the weight of dark pixels
_MIN_ENERGY = 1e-6  # keeps the weights of an empty, noise-free shot finite
_MIN_COVERAGE = 0.05  # of a fully observed knot: bounds the back-projection at the padding knots
_FILL_PASSES, _FILL_WEIGHT = 16, 0.5  # a filter that spans the padding, and its weight in observed voxels
# The more voxels share a pixel, the more the low frequencies dominate, and the worse is the conditioning.
_MAX_LOWPASS_GAIN, _LOWPASS_GAIN_VOXELS = 0.2, 8
_MIN_CG_STEPS, _MAX_CG_STEPS, _VOXELS_PER_CG_STEP = 8, 16, 12


class Linearization(NamedTuple):
    """A linear map from a list of fields to key frames (B, t, H, W), and its adjoint."""

    forward: Callable[[Sequence[Tensor]], Tensor]
    adjoint: Callable[[Tensor], list[Tensor]]


class SplineProblem:
    """The operations on the measurement that every spline fit of `shot` needs.

    Args:
        shot: The whole, normalized shot.
        knot_spacing: In voxels.
        extra_padding: Further knots on each side of the rows and the columns, which sample the spectrum more finely.
        lowpass_factor: Multiplies the weight of the streak's low frequencies.
    """

    def __init__(self, shot: Shot, knot_spacing: int, extra_padding: int = 0, lowpass_factor: float = 1) -> None:
        operator, streak = shot.operator, shot.streak
        # On a GPU the constants are cached, so that a repeated fit copies nothing and can be captured in a graph.
        build = _get_cached_constants if streak.is_cuda else _build_constants
        shears = tuple(view.shear for view in operator.views)
        self._constants = build(operator.video_shape, knot_spacing, extra_padding, shears, streak.dtype, streak.device)
        self.shot, self.basis, self.knot_spacing = shot, self._constants.basis.with_skew(shot.skew), knot_spacing
        self._projection = Projection(operator.views, self._constants.shears, operator.valid)
        energy = gaussian_blur(shot.flat_corrected.square() * operator.psi, _ENERGY_SIGMA)
        self.energy = energy + _ENERGY_FLOOR * average_per_shot(energy) + _MIN_ENERGY
        self.voxels_per_pixel = min(operator.video_shape[:2])
        self.cg_steps = min(max(self.voxels_per_pixel // _VOXELS_PER_CG_STEP, _MIN_CG_STEPS), _MAX_CG_STEPS)
        self._lowpass_gain = lowpass_factor * min(_MAX_LOWPASS_GAIN, _LOWPASS_GAIN_VOXELS / self.voxels_per_pixel)
        self._blur_normalization = gaussian_blur(torch.ones_like(streak[:1]), _HIGHPASS_SIGMA)

    def back_project(self, extrapolate: bool = False) -> Tensor:
        """Return the knots of the smoothed back-projection of y / H1.

        Args:
            extrapolate: Fill the padding knots from their surroundings. Otherwise they fall to 0.
        """
        signal, coverage = (
            smooth_field(self.basis.reduce_key_frames(self._projection.adjoint(image)), 2)
            for image in (self.shot.flat_corrected, torch.ones_like(self.shot.streak))
        )
        if not extrapolate:
            return signal / coverage.clamp_min(_MIN_COVERAGE * self.knot_spacing**3)
        surroundings = smooth_field(signal, _FILL_PASSES) / smooth_field(coverage, _FILL_PASSES).clamp_min(EPSILON)
        return (signal + _FILL_WEIGHT * surroundings) / (coverage + _FILL_WEIGHT)

    def compute_residual(self, key_frames: Tensor) -> Tensor:
        """Return y - H x for the video x of `key_frames`."""
        return self.shot.streak - self._projection(key_frames)

    def attenuate_lowpass(self, streak: Tensor) -> Tensor:
        """Scale down the low frequencies: at full weight they would use up the conjugate-gradient steps."""
        highpass = self._blur_normalization * streak - gaussian_blur(streak, _HIGHPASS_SIGMA)
        return highpass.lerp_(streak, self._lowpass_gain)

    def compute_weights(self, residual: Tensor, model_error_fraction: Tensor | float, outlier_gain: float) -> Tensor:
        """Return the inverse standard deviation of each pixel.

        Args:
            residual: Of the current estimate.
            model_error_fraction: The fraction of the signal's energy that counts as noise.
            outlier_gain: Variance per unit of excess squared residual. No spline represents a sharp edge, and at full
                weight the pixels beside one would bias the rest.
        """
        local_power = gaussian_blur(self.attenuate_lowpass(residual).square(), _HIGHPASS_SIGMA)
        excess = (local_power - self.energy - self.shot.variance).relu_()
        return (self.shot.variance + model_error_fraction * self.energy + outlier_gain * excess).rsqrt()

    def estimate_precisions(self, model: Linearization, weights: Tensor) -> list[Tensor]:
        """Return the normal matrix's diagonal for each field, from the spectrum of back-projected white noise."""
        noise = self._projection.adjoint(self.attenuate_lowpass(weights * self._constants.white_noise))
        return [smooth_field(compute_periodogram(field), 3) + EPSILON for field in model.adjoint(noise)]

    def refine_fields(
        self,
        model: Linearization,
        fields: Sequence[Tensor],
        powers: Sequence[Tensor],
        precisions: Sequence[Tensor],
        weights: Tensor,
        residual: Tensor,
        cg_steps: int,
    ) -> list[Tensor]:
        """Return the maximum-a-posteriori fields, by conjugate gradients on their joint Hartley coefficients."""
        sizes = [field[0].numel() for field in fields]
        power, inverse_variance = _concatenate(powers), weights.square()

        def to_fields(coefficients: Tensor) -> list[Tensor]:
            parts = zip(coefficients.split_with_sizes(sizes, 1), fields, strict=True)
            return [apply_hartley_transform(part.view(field.shape)) for part, field in parts]

        def compute_gradient(streak: Tensor) -> Tensor:
            weighted = self.attenuate_lowpass(inverse_variance * self.attenuate_lowpass(streak))
            key_frames = self._projection.adjoint(weighted)
            return _concatenate([apply_hartley_transform(field) for field in model.adjoint(key_frames)])

        def apply_normal_matrix(direction: Tensor) -> Tensor:
            streak = self._projection(model.forward(to_fields(direction)))
            return compute_gradient(streak).addcdiv_(direction, power)

        coefficients = _concatenate([apply_hartley_transform(field) for field in fields])
        gradient = compute_gradient(residual) - coefficients / power
        diagonal = _concatenate(precisions) + 1 / power
        return to_fields(coefficients + conjugate_gradients(apply_normal_matrix, gradient, diagonal, cg_steps, (1,)))

    def compute_uncertainty(self, posterior_variance: Tensor, residual: Tensor) -> Tensor:
        """Return `InitialEstimate.uncertainty`."""
        excess = average_per_shot(residual.square() - self.shot.variance).clamp_min(0)
        unexplained = excess / (average_per_shot(self.shot.operator.psi) + EPSILON)
        return torch.stack([posterior_variance, unexplained.flatten()], 1).sqrt()


class _Constants(NamedTuple):
    basis: SplineBasis
    shears: list[Shear]  # from key frames to each view's image
    white_noise: Tensor  # (L, W)


def _build_constants(
    shape: tuple[int, int, int],
    knot_spacing: int,
    extra_padding: int,
    shear_values: tuple[float, ...],
    dtype: torch.dtype,
    device: torch.device,
) -> _Constants:
    like = torch.empty(0, dtype=dtype, device=device)
    matrices = [compute_cubic_weights(length, knot_spacing) for length in shape]
    matrices[1:] = [F.pad(matrix, (extra_padding, extra_padding)) for matrix in matrices[1:]]
    shears = [Shear(shape[0], shape[1], value, like, matrices[0]) for value in shear_values]
    streak_shape = sum(shear.rows for shear in shears), shape[2]
    white_noise = torch.randn(streak_shape, generator=torch.Generator().manual_seed(0))
    temporal, rows, columns = (copy_to_device(matrix, like) for matrix in matrices)
    return _Constants(SplineBasis(temporal, rows, columns), shears, copy_to_device(white_noise, like))


_get_cached_constants = functools.lru_cache(maxsize=128)(_build_constants)


def _concatenate(fields: Sequence[Tensor]) -> Tensor:
    return fields[0].flatten(1) if len(fields) == 1 else torch.cat([field.flatten(1) for field in fields], 1)
