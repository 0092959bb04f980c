"""A Gaussian blur and its inverse, as filters in the cosine basis."""

import math
from collections.abc import Callable
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

_DEBLUR_REGULARIZATION = 0.01  # limits the amplification of any frequency to a factor of 5


def blur_images(images: Tensor, variance: float) -> Tensor:
    """Convolve (..., H, W) with a Gaussian of `variance` pixels². The result is smooth in `variance`, also at 0."""
    return _filter_images(images, variance, lambda transfer: transfer)


def deblur_images(images: Tensor, variance: float) -> Tensor:
    """Invert `blur_images` with a Wiener filter."""
    regularization = _DEBLUR_REGULARIZATION
    return _filter_images(images, variance, lambda g: g * (1 + regularization) / (g.square() + regularization))


def get_deblur_noise_gain(variance: float) -> float:
    """Return the factor by which `deblur_images` raises the variance of white noise."""
    return float(deblur_images(F.pad(torch.ones(1, 1), (8,) * 4), variance).square().sum())


def sharpen_mask(mask: Tensor, variance: float) -> Tensor:
    """Deblur a mask (H, W), and restore the light that the blur carried past its first and last rows."""
    if variance == 0:
        return mask
    retained = torch.special.ndtr((torch.arange(len(mask)) + 0.5) / math.sqrt(variance))
    return deblur_images(mask / (retained * retained.flip(0))[:, None], variance)


def _filter_images(images: Tensor, variance: float, get_gain: Callable[[Tensor], Tensor]) -> Tensor:
    """Multiply each frequency by `get_gain` of the Gaussian's transfer function, with mirrored borders."""
    if variance == 0:
        return images
    height, width = images.shape[-2:]
    rows, columns = make_cosine_basis(height), make_cosine_basis(width)
    frequencies = (torch.arange(height)[:, None] / height).square() + (torch.arange(width) / width).square()
    gain = get_gain((-variance * math.pi**2 / 2 * frequencies).exp())
    return rows.T @ (gain * (rows @ images @ columns.T)) @ columns


@lru_cache(maxsize=4)
def make_cosine_basis(length: int) -> Tensor:
    """Return the orthonormal DCT-II matrix. Unlike the Fourier transform, it does not couple opposite edges."""
    index = torch.arange(length, dtype=torch.float64)
    return F.normalize(torch.cos(math.pi / length * index[:, None] * (index + 0.5)), dim=1).float()
