"""Masks to train with: sharp binary codes, and codes as a static image shows them."""

import math

import torch
from torch import Tensor

from unfold.config.data import MaskConfig
from unfold.data.canvas import RandomSampler, sigmoid
from unfold.numerics.filters import gaussian_blur

_MARGIN = 6  # pixels, so that the blur does not darken the edge


def sample_binary_code(
    sampler: RandomSampler, height: int, width: int, element: float = 1, open_fraction: float = 0.5
) -> Tensor:
    """Sample a code of square elements of `element` pixels, of which at least one is open."""
    rows, columns = (
        ((torch.arange(length) + sampler.uniform(0, element)) / element).long() for length in (height, width)
    )
    code = (
        sampler.sample_uniform_tensor(math.ceil(height / element) + 1, math.ceil(width / element) + 1) < open_fraction
    )
    code[rows[height // 2], columns[width // 2]] |= not code[rows][:, columns].any()
    return code[rows][:, columns].float()


def sample_mask(sampler: RandomSampler, height: int, width: int, config: MaskConfig) -> Tensor:
    """Sample a transmission (H, W), binary or as a static image shows it."""
    if config.fine and sampler.sample_bernoulli(config.fine):
        return sample_binary_code(sampler, height, width)
    element, open_fraction = sampler.sample_log_uniform(*config.element), sampler.uniform(*config.open)
    if not sampler.sample_bernoulli(config.grey):
        return sample_binary_code(sampler, height, width, max(1, round(element)), open_fraction)
    code = sample_binary_code(sampler, height + 2 * _MARGIN, width + 2 * _MARGIN, element, open_fraction)
    mask = gaussian_blur(code, sampler.uniform(0.3, 0.6 + 0.2 * element))[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    leak = sampler.sample_log_uniform(0.005, 0.15) if sampler.sample_bernoulli(0.6) else 0
    vignette = 1 - sampler.uniform(0, 0.8) * sigmoid(
        2 * sampler.sample_smooth_fields(height, width, sampler.sample_log_uniform(50, 200))[0]
    )
    pixel_gain = 1 + sampler.sample_log_uniform(0.003, 0.06) * sampler.sample_normal(height, width)
    mask = ((leak + mask) * vignette * pixel_gain).clamp_min(0)
    # A crop may lie in a dim part of the field.
    return mask / mask.max().clamp_min(1e-6) * min(1, sampler.uniform(0.45, 1.5))


def crop_mask(sampler: RandomSampler, height: int, width: int, mask: Tensor) -> Tensor:
    """A window on a measured mask, which is repeated where it is too small."""
    mask = mask.tile(math.ceil(height / mask.shape[0]), math.ceil(width / mask.shape[1]))
    top, left = sampler.sample_integer(0, mask.shape[0] - height), sampler.sample_integer(0, mask.shape[1] - width)
    return mask[top : top + height, left : left + width]


def misalign_mask(sampler: RandomSampler, mask: Tensor, shifts: tuple[float, float]) -> Tensor:
    """Shift a grey mask by a fraction of a pixel, with a standard deviation from `shifts`. A binary mask is exact."""
    if min(mask.shape) < 2 or torch.equal(mask, mask.round()):
        return mask
    row_shift, column_shift = (sampler.sample_log_uniform(*shifts) * sampler.sample_normal(2)).tolist()
    row_slope, column_slope = torch.gradient(mask)
    return (mask + row_shift * row_slope + column_shift * column_slope).clamp_min(0)


def sample_valid_pixels(sampler: RandomSampler, height: int, width: int, probability: float) -> Tensor:
    """Return ones, or with this `probability` an image that is 0 at dead pixels and sometimes in a dead column."""
    if not sampler.sample_bernoulli(probability):
        return torch.ones(height, width)
    valid = sampler.sample_uniform_tensor(height, width) > sampler.sample_log_uniform(3e-4, 1e-2)
    if width > 1 and sampler.sample_bernoulli(0.5):
        valid[:, sampler.sample_integer(0, width - 1)] = False
    return valid.float()
