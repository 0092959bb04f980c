"""What a transmission tells about its rig: the level of open elements, and the blur of their edges."""

from statistics import NormalDist

import numpy as np

_PEAK_PERCENTILE = 99
# Of the blur's variance. The first-order inverse of the whole blur would overshoot inside a wide opening.
_PEAK_DEBLUR_FRACTION = 0.5
_MAX_PEAK_ATTENUATION = 1.15  # a code that is blurred more has no plateau to extrapolate


def estimate_open_level(mask: np.ndarray) -> float:
    """Return the transmission of the open elements."""
    return float(np.percentile(mask[mask > 0], 99.8))


def estimate_edge_blur(mask: np.ndarray) -> float:
    """Return σ in pixels of the Gaussian that would give the steepest edges of a transmission their slope."""
    steps = np.abs(np.diff(mask, axis=1, append=mask[:, -1:]))
    steepest = float(np.percentile(steps, 99.8)) / estimate_open_level(mask)
    return 0.5 / NormalDist().inv_cdf((1 + min(max(steepest, 0.01), 0.999)) / 2)


def sum_neighbors(image: np.ndarray) -> np.ndarray:
    """Return the sum of the four neighbors of each interior pixel, (H - 2, W - 2)."""
    return image[:-2, 1:-1] + image[2:, 1:-1] + image[1:-1, :-2] + image[1:-1, 2:]


def estimate_peak_attenuation(mask: np.ndarray) -> float:
    """Return the factor by which the blur dims even the widest openings, from the curvature of `mask` there."""
    if min(mask.shape) < 3:
        return 1.0
    centers, neighbors = mask[1:-1, 1:-1], sum_neighbors(mask)
    sums = centers + neighbors
    is_peak = sums >= np.percentile(sums, _PEAK_PERCENTILE)
    curvature = 4 - float(neighbors[is_peak].sum() / centers[is_peak].sum())
    attenuation = 1 + _PEAK_DEBLUR_FRACTION * estimate_edge_blur(mask) ** 2 / 2 * curvature
    return min(max(attenuation, 1.0), _MAX_PEAK_ATTENUATION)
