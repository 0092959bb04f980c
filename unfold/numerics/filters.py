"""Smoothing of images (..., H, W)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def gaussian_blur(images: Tensor, sigma: float) -> Tensor:
    """A Gaussian of `sigma` pixels. The padding is zero, which makes the blur its own adjoint."""
    if sigma == 0:
        return images
    radius = math.ceil(3 * sigma)
    offsets = torch.arange(-radius, radius + 1, dtype=images.dtype, device=images.device) / sigma
    taps = offsets.square().div(-2).softmax(0)
    planes = images.reshape(-1, 1, *images.shape[-2:])
    planes = F.conv2d(planes, taps.view(1, 1, -1, 1), padding=(radius, 0))
    return F.conv2d(planes, taps.view(1, 1, 1, -1), padding=(0, radius)).view(images.shape)


def compute_gaussian_mean(images: Tensor, sigma: float) -> Tensor:
    """`gaussian_blur`, normalized so that the padding does not darken the borders."""
    return gaussian_blur(images, sigma) / gaussian_blur(torch.ones_like(images), sigma)


def compute_gaussian_kernel(positions: Tensor, length: Tensor | float) -> Tensor:
    """Return exp(-d² / 2 length²) for all pairs. Tiny values are 0, since denormal products are slow."""
    exponent = 0.5 * ((positions[:, None] - positions) / length).square()
    return (-exponent).exp() * (exponent < 16)


def compute_local_mean(images: Tensor, size: int) -> Tensor:
    """The mean over a square of odd `size`, of (B, H, W)."""
    padded = F.pad(images, (size // 2,) * 4, mode="replicate")
    return padded.unfold(1, size, 1).mean(-1).unfold(2, size, 1).mean(-1)


def coarsen(images: Tensor, size: int) -> Tensor:
    """(B, H, W) without its detail below `size` pixels: far cheaper than a Gaussian as wide."""
    means = F.avg_pool2d(images[:, None], size, ceil_mode=True)
    return F.interpolate(means, scale_factor=size, mode="bilinear")[:, 0, : images.shape[1], : images.shape[2]]


def divide_and_fill(sums: Tensor, weights: Tensor, prior: float = 0.2) -> Tensor:
    """Return sums / weights, of (B, H, W). Where the weight is not well above `prior`, wider neighborhoods fill in."""
    if max(sums.shape[1:]) == 1:
        return sums / weights.clamp_min(1e-12)
    wide_sums, wide_weights = (F.avg_pool2d(image, 2, ceil_mode=True, divisor_override=1) for image in (sums, weights))
    coarse = divide_and_fill(wide_sums, wide_weights, prior)
    neighborhood = F.interpolate(coarse[:, None], scale_factor=2, mode="bilinear")[:, 0]
    return (sums + prior * neighborhood[:, : sums.shape[1], : sums.shape[2]]) / (weights + prior)
