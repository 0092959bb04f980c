"""Adapters to and from deepinv, which is optional: only `to_deepinv_physics` imports it."""

from typing import Any

import torch
from torch import Tensor, nn

from unfold.errors import InputError
from unfold.physics.operator import CUPOperator


def to_deepinv_physics(operator: CUPOperator) -> nn.Module:
    """Wrap an operator as a `deepinv.physics.LinearPhysics`.

    Frames are deepinv's channels: `A` maps (B, T, H, W) to (B, 1, L, W). Where H Hᵀ is diagonal, `prox_l2` is the
    closed-form x-step.

    Args:
        operator: The forward model. It becomes a submodule, so `to` and `parameters` include it.

    Raises:
        InputError: deepinv is not installed.
    """
    try:
        from deepinv.physics import LinearPhysics
    except ImportError as error:
        raise InputError(f"to_deepinv_physics needs deepinv ({error}): pip install deepinv") from error

    class CUPPhysics(LinearPhysics):
        def __init__(self) -> None:
            super().__init__(img_size=operator.video_shape)
            self.operator = operator

        def A(self, x: Tensor, **_: Any) -> Tensor:  # noqa: N802
            return self.operator(x)[:, None]

        def A_adjoint(self, y: Tensor, **_: Any) -> Tensor:  # noqa: N802
            return self.operator.adjoint(y.squeeze(1))

        def prox_l2(self, z: Any, y: Tensor, gamma: Tensor | float, *args: Any, **kwargs: Any) -> Tensor:
            """Return argmin γ/2 ‖A x - y‖² + ½‖x - z‖², for one γ or one per shot."""
            weights = torch.as_tensor(gamma, dtype=y.dtype, device=y.device)
            if not (self.operator.is_diagonal and isinstance(z, Tensor) and weights.numel() in (1, len(y))):
                return super().prox_l2(z, y, gamma, *args, **kwargs)
            rho = 1 / weights.reshape(-1, 1, 1)
            return z + self.operator.adjoint(self.operator.compute_weighted_residual(z, y.squeeze(1), rho))

    return CUPPhysics()


def from_deepinv_denoiser(denoiser: nn.Module, channels: int = 1) -> nn.Module:
    """Wrap a deepinv image denoiser as a `Denoiser`, which applies it to each frame.

    Args:
        denoiser: A module that is called as `denoiser(images, sigma)`, with images (N, C, H, W) and σ (N,).
        channels: C. For a colour network it is 3: each frame is repeated, and the outputs are averaged.
    """
    return _FrameDenoiser(denoiser, channels)


class _FrameDenoiser(nn.Module):
    def __init__(self, denoiser: nn.Module, channels: int) -> None:
        super().__init__()
        self.denoiser, self.channels = denoiser, channels

    def forward(self, video: Tensor, sigma: Tensor) -> Tensor:
        images = video.flatten(0, 1)[:, None].repeat(1, self.channels, 1, 1)
        sigmas = sigma.expand(*video.shape[:2], 1, 1).flatten()
        return self.denoiser(images, sigmas).mean(1).reshape(video.shape)
