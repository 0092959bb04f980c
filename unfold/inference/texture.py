"""A least-squares fit of one factor for each pixel, constant in time, by which a video matches its shot better."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.initializers.spline_prior import EPSILON, MIN_DETERMINED_FRACTION
from unfold.numerics.cg import conjugate_gradients
from unfold.numerics.deconvolution import make_cosine_basis
from unfold.numerics.filters import compute_gaussian_mean, compute_local_mean
from unfold.numerics.tensors import copy_to_device
from unfold.physics.projection import Projection
from unfold.physics.shear import Shear
from unfold.physics.shot import Shot

_ITERATIONS, _CG_STEPS = 5, 10
_INITIAL_VARIANCE = 0.007  # of the factor; with more, the fit amplifies faint artifacts in dark regions
_CORNER_FREQUENCY, _EXPONENT = 0.01, 1.25  # the spectrum of natural images, in cycles per pixel
_SPECTRUM_SIGMA = 2  # coefficients; lowers the variance of the estimated spectra
_BIN_ROWS = 16  # noise averages out over so many rows, and the errors of a video do not
# The residual's local white power replaces understated noise parameters. The fraction allows for its scatter.
_LOCAL_WINDOW, _LOCAL_POWER_FRACTION = 9, 0.7
_MIN_VARIANCE = 2e-4  # per voxel, on the shot's scale: the error of a video that no texture explains


def create_projection(shot: Shot, temporal_basis: Tensor | None) -> Projection:
    """Return H for key frames (1, K, H, W), of which `temporal_basis` (T, K), on the CPU, mixes each frame."""
    frame_count, height, _ = shot.operator.video_shape
    shears = [Shear(frame_count, height, view.shear, shot.streak, temporal_basis) for view in shot.operator.views]
    return Projection(shot.operator.views, shears, shot.operator.valid)


def get_noise_variance(shot: Shot) -> Tensor:
    """Return the shot's noise variance (1, L, W) plus a model error, so that it is above 0 everywhere."""
    return shot.variance + _MIN_VARIANCE * (1 + shot.operator.psi)


def fit_texture(shot: Shot, projection: Projection, key_frames: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    """Return the factor (1, H, W) for `key_frames` (1, K, H, W) that explains `residual`, and the remaining residual.

    The prior of the factor is Gaussian around 1, with a cosine spectrum that MacKay's rule estimates from the shot. So
    the factor stays 1 at the frequencies that the data does not determine.
    """
    rows, columns = (copy_to_device(make_cosine_basis(length), residual) for length in key_frames.shape[2:])

    def project(coefficients: Tensor) -> Tensor:
        return projection(key_frames * (rows.T @ coefficients @ columns))

    def back_project(streak: Tensor) -> Tensor:
        return rows @ (projection.adjoint(streak) * key_frames).sum(1) @ columns.T

    def refine(coefficients: Tensor, weights: Tensor, power: Tensor, precision: Tensor, error: Tensor) -> Tensor:
        def apply_normal_matrix(direction: Tensor) -> Tensor:
            return back_project(weights * project(direction)) + direction / power

        gradient = back_project(weights * error) - coefficients / power
        diagonal = precision + 1 / power
        return coefficients + conjugate_gradients(apply_normal_matrix, gradient, diagonal, _CG_STEPS, (1, 2))

    white_noise = copy_to_device(torch.randn(residual.shape, generator=torch.Generator().manual_seed(0)), residual)
    power = copy_to_device(_build_initial_spectrum(len(rows), len(columns)), residual)
    coefficients, remaining = torch.zeros_like(power), residual
    for iteration in range(_ITERATIONS):
        weights = compute_residual_weights(get_noise_variance(shot), remaining)
        precision = _smooth_spectrum(back_project(weights.sqrt() * white_noise).square()) + EPSILON
        if iteration > 0:
            determined = _smooth_spectrum(power * precision / (1 + power * precision))
            power = _smooth_spectrum(coefficients.square()) / determined.clamp_min(MIN_DETERMINED_FRACTION) + EPSILON
        coefficients = refine(coefficients, weights, power, precision, remaining)
        remaining = residual - project(coefficients)
    return (1 + rows.T @ coefficients @ columns).relu_(), remaining


def compute_residual_weights(variance: Tensor, residual: Tensor) -> Tensor:
    """Return the inverse variance, lowered where `residual` exceeds the noise: locally, or in its smooth part."""
    white_power = compute_local_mean(residual.diff(dim=1, prepend=residual[:, 1:2]).square() / 2, _LOCAL_WINDOW)
    variance = variance.maximum(_LOCAL_POWER_FRACTION * white_power)
    smooth_residual = F.avg_pool2d(residual, (_BIN_ROWS, 1), ceil_mode=True)
    excess = _BIN_ROWS * smooth_residual.square().mean(1, keepdim=True) / variance.mean(1, keepdim=True)
    return 1 / (variance * excess.clamp_min(1))


def _build_initial_spectrum(height: int, width: int) -> Tensor:
    rows, columns = (torch.arange(length) / (2 * length) for length in (height, width))
    power = (rows[None, :, None] ** 2 + columns**2 + _CORNER_FREQUENCY**2) ** -_EXPONENT
    return power * (_INITIAL_VARIANCE / power.mean())


def _smooth_spectrum(spectrum: Tensor) -> Tensor:
    return compute_gaussian_mean(spectrum, _SPECTRUM_SIGMA)
