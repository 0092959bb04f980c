"""The streak image of exponential decays that follow one flash, without forming the video.

A decay with any lifetime in a range is a combination of a few curves, by polynomial interpolation in the logarithm of
the lifetime. Each curve's contribution to a streak image is then one convolution along the sweep.
"""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.numerics.filters import gaussian_blur
from unfold.physics.operator import View
from unfold.physics.shear import Shear, count_streak_rows

# Over a factor of 64 in lifetime, the error is 0.02 % of the amplitude. An error of 1 % would exceed the tail of a
# short decay, and bias its lifetime by up to 20 %.
_CURVE_COUNT = 11
_MIN_EXPONENT = -30  # avoids denormal numbers, which are slow


def compute_decay(age: Tensor, lifetime: Tensor | float, response_width: Tensor | float) -> Tensor:
    """Return exp(-age / lifetime), which starts at age 0, convolved with a Gaussian of σ `response_width`."""
    ratio = response_width / lifetime
    return (
        (torch.special.log_ndtr(age / response_width - ratio) - age / lifetime + ratio**2 / 2)
        .clamp_(min=_MIN_EXPONENT)
        .exp_()
    )


class DecayBasis:
    """decay(t; lifetime) = Σ_k position^k · curve_k(t), where the position runs from -1 to 1 over the lifetimes."""

    def __init__(self, log_center: float, log_half_range: float) -> None:
        self.log_center, self.log_half_range = log_center, log_half_range
        chebyshev_nodes = torch.cos((torch.arange(_CURVE_COUNT) + 0.5) * math.pi / _CURVE_COUNT)
        self._lifetimes = (log_center + log_half_range * chebyshev_nodes).exp()
        self._nodes_to_powers = torch.linalg.inv(torch.vander(chebyshev_nodes.double(), increasing=True)).float()

    def compute_curves(self, age: Tensor, response_width: float, stretch: float = 1.0) -> Tensor:
        """Return the curves (K, T) at the times `age` (T,) since the flash, with all lifetimes times `stretch`."""
        return self._nodes_to_powers @ compute_decay(age, stretch * self._lifetimes[:, None], response_width)

    def compute_powers(self, log_lifetime: Tensor) -> Tensor:
        """Return the weights (K, H, W) of the curves for a map (H, W)."""
        position = (log_lifetime - self.log_center) / self.log_half_range
        powers = position.new_ones(_CURVE_COUNT, *position.shape)
        for order in range(1, _CURVE_COUNT):
            torch.mul(powers[order - 1], position, out=powers[order])
        return powers

    def differentiate(self, powers: Tensor, power_gradient: Tensor) -> Tensor:
        """Return the gradient (H, W) with respect to the log lifetime, given that (K, H, W) for its `powers`."""
        orders = torch.arange(1.0, _CURVE_COUNT) / self.log_half_range
        return torch.tensordot(orders, powers[:-1] * power_gradient[1:], 1)


class CurveProjector:
    """One view's H and Hᵀ for the videos Σ_k coefficients_k(y, x) · curves_k(t).

    The image has the rows of `frame_count` frames. Curves may be longer: later frames still overlap those rows.
    """

    def __init__(self, view: View, curves: Tensor, frame_count: int) -> None:
        self.view, height = view, view.mask.shape[-2]
        kernels = curves @ _make_sweep_matrix(curves.shape[1], view.shear).T
        toeplitz = F.pad(kernels, (height - 1, height - 1)).unfold(1, height, 1).flip(2)
        row_count = count_streak_rows(height, frame_count, view.shear)
        toeplitz = toeplitz[:, :row_count] if view.shear >= 0 else toeplitz[:, -row_count:]
        self._matrix = toeplitz.transpose(0, 1).flatten(1)  # [r, (k, y)] = kernels[k, r - y]

    def forward(self, coefficients: Tensor) -> Tensor:
        """(K, H, W) → (L, W)."""
        return gaussian_blur(self._matrix @ (coefficients * self.view.mask).flatten(0, 1), self.view.blur)

    def adjoint(self, image: Tensor) -> Tensor:
        """(L, W) → (K, H, W)."""
        coefficients = self._matrix.T @ gaussian_blur(image, self.view.blur)
        return coefficients.view(-1, *self.view.mask.shape[-2:]) * self.view.mask


@lru_cache(maxsize=16)
def _make_sweep_matrix(frame_count: int, shear: float) -> Tensor:
    """Return (rows, T): the sweep of a field one pixel high, which turns a curve into its convolution kernel."""
    identity = torch.eye(frame_count)
    return Shear(frame_count, 1, shear, identity).forward(identity[None, :, None])[0]
