"""Estimation of the level of white noise in an image."""

import torch
from torch import Tensor

_MAD_OF_NORMAL = 0.6745
_KERNEL_NORM = 6  # of [1, -2, 1] ⊗ [1, -2, 1]


def estimate_sigma(images: Tensor) -> float:
    """Estimate σ from the median of the highest diagonal frequencies (Donoho and Johnstone), where noise dominates."""
    if min(images.shape[-2:]) < 3:
        return 0.0
    highpass = torch.diff(torch.diff(images, 2, -1), 2, -2) / _KERNEL_NORM
    return float(highpass.abs().median()) / _MAD_OF_NORMAL
