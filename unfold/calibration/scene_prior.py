"""The scene as a Gaussian process, which gives the likelihood of a streak image under a mask without reconstructing it.

A bin of the streak image is Σ_j B_j(r, c) · E_j(r, c) · f_j(r, c) + noise. B_j is the streak image of time knot j under
even light, E an envelope, and f a stationary field whose covariance is a product over time, rows and columns. So each
tile is a Gaussian vector, whose likelihood is how well every bin is predicted from the bins before it. A video that is
free to overfit gains nothing by it.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.calibration.geometry import SweepGeometry
from unfold.calibration.tiles import TileLayout
from unfold.numerics.filters import compute_gaussian_kernel

# The covariance along each axis is a mixture of Gaussians with these widths, in bins, and these initial weights.
# The first is for sharp edges, and for the columns alone.
_CORRELATION_LENGTHS = torch.tensor([0.35, 0.7, 1.4, 2.8, 6.0, 25.0])
_INITIAL_WEIGHTS = torch.tensor([0.005, 0.02, 0.12, 0.3, 0.255, 0.3])
_COLUMN_LENGTH_FACTOR = 3.0  # the scene must be smoother than the code across the sweep, or it could imitate it
_ENVELOPE_WIDTH = 5.0  # σ in pixels of the envelope's smoothing
_ENVELOPE_FLOOR, _SHARPENING_FLOOR = 0.02, 0.01  # of the envelope's peak
_MAX_SHARPENING = 1.5
# The variance of every bin, of the peak squared. Without it the likelihood rewards any geometry that shrinks the mask
# away from dark bins.
VARIANCE_FLOOR = 1e-4
_INVALID_VARIANCE = 1e3
_MAX_UPDATE_RATIO = 10.0


class Posterior(NamedTuple):
    """The tiles under one mask. With n = R · C bins per tile, the shapes are given without leading candidate axes."""

    features: Tensor  # (S, n, J): B · E
    weighted_features: Tensor  # (S, n, J): `features` times the covariance in time
    cholesky: Tensor  # (S, n, n), of the covariance of the bins
    whitened: Tensor  # (S, n, 1): each bin's error when predicted from those before it, in standard deviations

    def get_log_likelihood(self) -> Tensor:
        """Return (S,), up to a constant."""
        bin_count = self.whitened.shape[-2]
        # A tile that is rougher than the prior expects is rescaled, so that it does not outweigh the others.
        chi_squared = self.whitened.square().mean((-2, -1))
        robust_chi_squared = chi_squared.clamp(max=1) + chi_squared.clamp(min=1).log()
        return -0.5 * bin_count * robust_chi_squared - self.cholesky.diagonal(0, -2, -1).log().sum(-1)

    def get_leave_one_out_errors(self) -> Tensor:
        """Return (S, n): each bin's error when it is predicted from all the others."""
        return self.get_dual()[..., 0] / self.compute_precision().diagonal(0, -2, -1)

    def compute_precision(self) -> Tensor:
        """Return (S, n, n): the inverse covariance of the bins."""
        return torch.cholesky_inverse(self.cholesky)

    def get_dual(self) -> Tensor:
        """Return (S, n, 1): the inverse covariance times the bins."""
        return torch.linalg.solve_triangular(self.cholesky.mT, self.whitened, upper=True)


class ScenePrior:
    """The covariance of the tiles of one `TileLayout`, with hyperparameters that can be fitted to them."""

    def __init__(self, layout: TileLayout, geometry: SweepGeometry, envelope_floor: float = _ENVELOPE_FLOOR) -> None:
        rows, columns = torch.arange(float(layout.row_count)), torch.arange(float(layout.column_count))
        times = layout.knot_deflections / max(layout.row_bin, 4)
        positions = (
            times,
            rows * min(1, layout.row_bin / 4),
            columns * layout.column_bin / (_COLUMN_LENGTH_FACTOR * layout.code_width),
        )
        components = slice(1, None), slice(1, None), slice(None)
        self._kernels = [
            compute_gaussian_kernel(axis, _CORRELATION_LENGTHS[used, None, None])
            for axis, used in zip(positions, components, strict=True)
        ]
        self._weights = [F.normalize(_INITIAL_WEIGHTS[used], p=1, dim=0) for used in components]
        self._amplitude, self._envelope_floor = 1.0, envelope_floor
        row_width, column_width = max(_ENVELOPE_WIDTH / layout.row_bin, 0.6), _ENVELOPE_WIDTH / layout.column_bin
        self._smoothers = [
            F.normalize(compute_gaussian_kernel(axis, width), p=1)
            for axis, width in ((times, 0.75), (rows, row_width), (columns, column_width))
        ]
        # What the field does not explain: photon noise, a code that is not the mask's, and read noise.
        self._error_kernels = [
            torch.kron(compute_gaussian_kernel(rows, row_length), compute_gaussian_kernel(columns, column_length))
            for row_length, column_length in ((0.5, 0.55), (1.5, 1.0))
        ]
        self._error_weights = torch.tensor([3e-4, 1e-3, 1e-5])
        self.max_error_weight = math.inf
        self.envelope: Tensor | None = None  # (S, R, C, J); until it is fitted, all times are equally likely
        self._update_kernels()
        self.set_data(*layout.sample_image(geometry))

    @property
    def code_error(self) -> float:
        """The variance of a code that is not the mask's, relative to the squared signal."""
        return float(self._error_weights[1])

    def set_data(self, values: Tensor, valid: Tensor) -> None:
        """Set the tiles (S, R, C) that `condition` explains."""
        self.values = (values * valid).flatten(1)[..., None]
        self.level = (self._smoothers[1] @ values @ self._smoothers[2].T).clamp_min(0)
        self._invalid_variance = _INVALID_VARIANCE * (~valid).flatten(1)
        self._error_covariance: Tensor | None = None

    def condition(self, basis: Tensor) -> Posterior:
        """Return the posterior under `basis` (..., S, R, C, J) from `TileLayout.project`."""
        features = (basis * self.get_envelope(basis)).flatten(-3, -2)
        weighted_features = features @ self._time_kernel
        covariance = torch.addcmul(self._get_error_covariance(), weighted_features @ features.mT, self.space_kernel)
        cholesky, failed = torch.linalg.cholesky_ex(covariance.mT)
        if failed.any():  # rounding, in a tile that the field explains almost exactly
            covariance.diagonal(0, -2, -1).mul_(1.001)
            cholesky = torch.linalg.cholesky(covariance)
        values = self.values.expand(*features.shape[:-1], 1)
        return Posterior(
            features, weighted_features, cholesky, torch.linalg.solve_triangular(cholesky, values, upper=False)
        )

    def fit(self, basis: Tensor, step_count: int, with_envelope: bool) -> Posterior:
        """Fit the hyperparameters, and optionally the envelope, to `basis` (S, R, C, J). Return the last posterior."""
        for _ in range(step_count):
            posterior = self.condition(basis)
            dual = posterior.get_dual()
            if with_envelope:
                self.update_envelope(basis, self.get_field(posterior, dual))
            self.update_hyperparameters(posterior, dual, posterior.compute_precision())
        return self.condition(basis)

    def fit_envelope(self, bases: Tensor, step_count: int) -> Posterior:
        """Fit an envelope to each of `bases` (..., S, R, C, J), under the present hyperparameters."""
        for _ in range(step_count):
            posterior = self.condition(bases)
            self.update_envelope(bases, self.get_field(posterior, posterior.get_dual()))
        return self.condition(bases)

    def get_envelope(self, basis: Tensor) -> Tensor:
        """Return the fitted envelope, or else the brightness of a steady scene that would give the tiles' level."""
        if self.envelope is not None:
            return self.envelope
        flat_field = basis.sum(-1)
        typical = flat_field.square().sum(-1, keepdim=True) / (flat_field.sum(-1, keepdim=True) + 1e-6)
        return ((self.level + self._envelope_floor) / (typical + 0.03 * typical.amax() + 1e-6))[..., None]

    def get_field(self, posterior: Posterior, dual: Tensor) -> Tensor:
        """Return (S, n, J): the posterior mean of f."""
        return self.space_kernel @ (posterior.weighted_features * dual)

    def update_envelope(self, basis: Tensor, field: Tensor) -> None:
        """Set the envelope to the smoothed, non-negative posterior mean of the scene."""
        scene = (field.view(basis.shape) * self.get_envelope(basis)).clamp_min(0)
        seen = (basis > 0.02 * basis.max()).float()
        weights = self._smooth(seen) + 1e-3
        smoothed = self._smooth(scene * seen) / weights
        peak = smoothed.amax((-4, -3, -2, -1), keepdim=True) + 1e-12
        # Smoothing widens a small spot. The ratio to a second smoothing narrows it again, and keeps it smooth.
        ratio = smoothed / (self._smooth(smoothed * seen) / weights + _SHARPENING_FLOOR * peak)
        self.envelope = smoothed * ratio.clamp_(max=_MAX_SHARPENING) + self._envelope_floor * peak

    def update_hyperparameters(self, posterior: Posterior, dual: Tensor, precision: Tensor) -> None:
        """Multiply each weight by the energy of its component in the data, over the energy that the prior expects.

        The fixed point is a maximum of the likelihood.
        """
        scene_covariance = posterior.weighted_features @ posterior.features.mT
        observed, expected = (
            self._get_energies(moment, posterior.features, scene_covariance) for moment in (dual * dual.mT, precision)
        )
        ratios = [_divide_clamped(*energies) for energies in zip(observed, expected, strict=True)]
        self._amplitude *= float(_divide_clamped(self._weights[0] @ observed[0], self._weights[0] @ expected[0]))
        self._weights = [
            F.normalize((w * ratio).clamp_min(1e-5), p=1, dim=0)
            for w, ratio in zip(self._weights, ratios[:3], strict=True)
        ]
        self._error_weights = (self._error_weights * ratios[3]).clamp(max=self.max_error_weight)
        self._error_covariance = None
        self._update_kernels()

    def _get_energies(self, moment: Tensor, features: Tensor, scene_covariance: Tensor) -> list[Tensor]:
        """Return the inner products of `moment` (S, n, n) with the components of time, rows, columns and errors."""
        row_count, column_count = self.level.shape[1:]
        in_time = (features.mT @ ((moment * self.space_kernel) @ features)).sum(0)
        in_space = (moment * scene_covariance).sum(0).view(row_count, column_count, row_count, column_count)
        in_space = in_space.transpose(1, 2).reshape(row_count**2, -1)
        marginals = in_time.flatten(), in_space @ self._column_kernel.flatten(), self._row_kernel.flatten() @ in_space
        errors = [
            (scale.mT @ (moment * kernel) @ scale).sum()
            for scale, kernel in zip(self._get_error_scales(), self._error_kernels, strict=True)
        ]
        energies = [kernels.flatten(1) @ marginal for kernels, marginal in zip(self._kernels, marginals, strict=True)]
        return [*energies, torch.stack([*errors, moment.diagonal(0, 1, 2).sum()])]

    def _get_error_scales(self) -> tuple[Tensor, Tensor]:
        level = self.level.flatten(1)[..., None]
        return level.sqrt(), level

    def _get_error_covariance(self) -> Tensor:
        if self._error_covariance is None:
            photon, code = (
                (weight * scale * scale.mT).mul_(kernel)
                for weight, scale, kernel in zip(
                    self._error_weights[:2], self._get_error_scales(), self._error_kernels, strict=True
                )
            )
            self._error_covariance = photon.add_(code)
            self._error_covariance.diagonal(0, 1, 2).add_(
                self._invalid_variance + self._error_weights[2] + VARIANCE_FLOOR
            )
        return self._error_covariance

    def _update_kernels(self) -> None:
        time_kernel, self._row_kernel, self._column_kernel = (
            torch.tensordot(weights, kernels, 1) for weights, kernels in zip(self._weights, self._kernels, strict=True)
        )
        self._time_kernel = self._amplitude * time_kernel
        self.space_kernel = torch.kron(self._row_kernel, self._column_kernel)

    def _smooth(self, values: Tensor) -> Tensor:
        """Smooth (..., R, C, J) along all three axes."""
        in_time, in_rows, in_columns = self._smoothers
        return (in_rows @ (in_columns @ values @ in_time.T).flatten(-2)).view(values.shape)


def _divide_clamped(observed: Tensor, expected: Tensor) -> Tensor:
    return (observed / expected).nan_to_num(1).clamp(1 / _MAX_UPDATE_RATIO, _MAX_UPDATE_RATIO)
