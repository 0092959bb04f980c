"""What the dark frame missed: a level of either sign, or a smooth glow, from the parts of the image without signal."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.numerics.filters import coarsen

_MIN_BLOCK_SIZE, _MAX_BLOCKS_PER_SIDE = 4, 48
_MIN_DARK_FRACTION, _MIN_DARK_BLOCKS = 0.08, 12
_MIN_BLOCKS_PER_KNOT = 2  # with fewer, a glow passes through any blocks
_CLIP_SIGMAS = 2.5  # a block further above the background holds signal
_MIN_GLOW_SIGMAS = 6.0  # faint tails of the signal can imitate a weaker glow
_SIGNIFICANCE = 4.0  # standard errors
_MIN_LEVEL_FRACTION = 1e-4  # of the image's range
_GLOW_KNOTS = 6  # per side
_ITERATIONS = 12
_MAX_ANISOTROPY = 1.8
_MAX_OUTSIDE_FLAT_FIELD = 1e-3  # of its peak; a block with less lies beside the field
_STRIPE_LENGTH, _STRIPE_WIDTH = 8, 2  # pixels; over this length, the largest tilt moves a stripe by one
# Of the code's imprint that the same signal would carry if it came through the mask. A glow that rests on the troughs
# of fringes selects the blocks in which the code is dark, and reads only 0.23 to 0.4; true ones stay under 0.13.
_MAX_LEVEL_IMPRINT, _MAX_GLOW_IMPRINT = 0.4, 0.17


def estimate_background(image: Tensor, flat_field: Tensor) -> Tensor | None:
    """Return the background of `image` (L, C), or None if too little of the image is free of signal to tell.

    The image may have signal everywhere. Its `flat_field` (L, C) shows whether the dimmest part carries the code.
    """
    size = max(_MIN_BLOCK_SIZE, max(image.shape) // _MAX_BLOCKS_PER_SIDE)
    if min(image.shape) < 4 * size:
        return None
    blocks = F.avg_pool2d(image[None], size, ceil_mode=True)[0].double().numpy()
    smallest = _MIN_LEVEL_FRACTION * np.ptp(blocks)
    if not smallest:
        return None if blocks.any() else torch.zeros_like(image)
    flat_blocks = F.avg_pool2d(flat_field[None], size, ceil_mode=True)[0]
    is_outside = (flat_blocks < _MAX_OUTSIDE_FLAT_FIELD * flat_blocks.max()).numpy()
    for knot_count in (_GLOW_KNOTS, 1):
        rows, columns = (
            _make_basis((np.arange(count) + 0.5) * size / length, knot_count)
            for count, length in zip(blocks.shape, image.shape, strict=True)
        )
        level, weights, is_dark, sigma = _fit_lower_envelope(blocks, np.kron(rows, columns), 0.1 * smallest)
        min_count = max(_MIN_DARK_BLOCKS, _MIN_BLOCKS_PER_KNOT * knot_count**2, _MIN_DARK_FRACTION * is_dark.size)
        if is_dark.sum() < min_count:
            continue
        # Signal is striped along the sweep wherever the mask lies, and noise is not. A narrow margin would look so too.
        is_tested = is_dark & ~is_outside
        if is_tested.sum() >= _MIN_DARK_BLOCKS and _measure_roughness(blocks.T, is_tested.T) > _MAX_ANISOTROPY * sigma:
            continue
        if knot_count == 1 and abs(level) < max(_SIGNIFICANCE * sigma / np.sqrt(is_dark.sum()), smallest):
            return torch.zeros_like(image)
        rows, columns = (_make_basis((np.arange(length) + 0.5) / length, knot_count) for length in image.shape)
        surface = torch.from_numpy(level + rows @ weights.reshape(knot_count, -1) @ columns.T).float()
        dark_pixels = torch.from_numpy(is_dark.repeat(size, 0).repeat(size, 1))[: len(image), : image.shape[1]]
        lowest = surface[dark_pixels].min()
        if knot_count > 1 and surface[dark_pixels].max() - lowest < max(_MIN_GLOW_SIGMAS * sigma, 10 * smallest):
            continue
        if knot_count > 1 and _measure_stripes(image - surface, dark_pixels) > _MAX_ANISOTROPY:
            continue
        signal = surface - lowest if knot_count > 1 else surface.clamp_min(0)
        imprint, error = _measure_imprint(image - surface, signal, flat_field, dark_pixels)
        if imprint + error < (_MAX_GLOW_IMPRINT if knot_count > 1 else _MAX_LEVEL_IMPRINT):
            return surface
    return None


def _make_basis(positions: np.ndarray, knot_count: int) -> np.ndarray:
    """Return Gaussians at `positions` in 0..1. With one knot the basis is 0, which leaves only the level."""
    distances = positions[:, None] * (knot_count - 1) - np.arange(knot_count)
    return np.exp(-0.5 * (distances / 1.1) ** 2) * (knot_count > 1)


def _fit_lower_envelope(
    blocks: np.ndarray, basis: np.ndarray, min_sigma: float
) -> tuple[float, np.ndarray, np.ndarray, float]:
    """Return the level and the weights of the surface under `blocks`, which blocks lie on it, and their noise."""
    design, values = np.column_stack([np.ones(blocks.size), basis]), blocks.ravel()
    is_dark = values <= np.median(values)
    for _ in range(_ITERATIONS):
        sigma = max(_measure_roughness(blocks, is_dark.reshape(blocks.shape)), min_sigma)
        ridge = np.diag([0, *[1e-4 + (sigma / (values[is_dark].std() + sigma)) ** 2 / 4] * basis.shape[1]])
        weights = np.linalg.solve(design[is_dark].T @ design[is_dark] + ridge, design[is_dark].T @ values[is_dark])
        residual = values - design @ weights
        # While the surface lies well above many blocks, it still rests on signal, and the brighter half is dropped.
        is_too_high = np.mean(residual[is_dark] < -2 * _CLIP_SIGMAS * sigma) > 0.03
        has_signal = (residual > (0 if is_too_high else _CLIP_SIGMAS * sigma)).reshape(blocks.shape)
        # Faint signal surrounds bright signal.
        is_bright = torch.from_numpy(residual.reshape(1, *blocks.shape) > 3 * _CLIP_SIGMAS * sigma).float()
        has_signal |= F.max_pool2d(is_bright, 3, 1, 1)[0].numpy() > 0
        previous, is_dark = is_dark, ~has_signal.ravel()
        if is_dark.sum() < _MIN_DARK_BLOCKS or np.array_equal(previous, is_dark):
            break
    return float(weights[0]), weights[1:], is_dark.reshape(blocks.shape) & (not is_too_high), sigma


def _measure_roughness(blocks: np.ndarray, chosen: np.ndarray) -> float:
    """Return a robust standard deviation of the `chosen` blocks about the mean of those above and below."""
    curvatures = np.pad(np.abs(np.diff(blocks, 2, 0)), ((1, 1), (0, 0)), "edge")
    return 1.48 * float(np.median(curvatures[chosen])) / np.sqrt(6)


def _measure_stripes(residual: Tensor, pixels: Tensor) -> float:
    """Return the RMS of the stripes along the sweep at `pixels`, over that of stripes across it. Noise gives 1.

    Unlike the code's imprint, they show before the geometry is known. The blocks of a large image average them away.
    """
    energies = []
    for image, chosen in ((residual, pixels), (residual.T, pixels.T)):
        means, fractions = F.avg_pool2d(torch.stack([image, chosen]), (_STRIPE_LENGTH, _STRIPE_WIDTH))
        is_inside = fractions.unfold(1, 3, 1).amin(2) == 1
        energies.append(float(means.diff(2)[is_inside].double().square().mean().nan_to_num()))
    return (energies[0] / (energies[1] or math.inf)) ** 0.5


def _measure_imprint(residual: Tensor, signal: Tensor, flat_field: Tensor, pixels: Tensor) -> tuple[float, float]:
    """Return how much of the code's imprint on `signal` the `residual` holds at `pixels`, and its standard error."""
    imprint = (signal * (flat_field / (coarsen(flat_field[None], 8)[0] + 1e-6) - 1))[pixels].double()
    energy = float(imprint.square().sum())
    if not energy:
        return 0.0, 0.0
    # The factor allows for noise that is correlated over a few pixels.
    return float(imprint @ residual[pixels].double()) / energy, 2 * float(residual[pixels].double().std()) / energy**0.5
