"""A filter for periodograms that smooths along their ridges, and not across them.

A compact event, such as a shock front, has a broad spectrum, whose estimate needs much smoothing. Fringes have thin
ridges, which that smoothing would destroy. The correlation of neighboring frequencies tells the two apart.
"""

import itertools

import torch.nn.functional as F
from torch import Tensor

from unfold.initializers.spline_prior import EPSILON, average_per_shot
from unfold.numerics.tensors import compute_ramp

_Offset = tuple[int, ...]  # along time, rows and columns
_OFFSETS = [offset for offset in itertools.product((-1, 0, 1), repeat=3) if offset > (0, 0, 0)]  # and their opposites
# Weights are relative to the center's. All were chosen on validation shots.
_MIN_AXIAL_WEIGHT, _TEMPORAL_WEIGHT_FACTOR = 0.08, 0.4
_CORRELATION_RANGE, _WEIGHT_EXPONENT = (0.4, 0.85), 3  # a neighbor's weight rises from 0 to 1 over this range


class RidgeFilter:
    """A periodic 3 × 3 × 3 filter for each shot, fitted to its signal-to-noise ratio (B, t, h, w) at each frequency.

    Attributes:
        compactness: (B, 1, 1, 1), from 0 for an event that is coherent across the field to 1 for a compact one.
    """

    def __init__(self, signal_to_noise: Tensor) -> None:
        guide = signal_to_noise.log1p()
        guide = guide - average_per_shot(guide)
        padded, variance = _pad(guide), average_per_shot(guide.square()) + EPSILON
        weights = {}
        for offset in _OFFSETS:
            correlation = average_per_shot(guide * _shift(padded, offset)) / variance
            weights[offset] = compute_ramp(correlation, *_CORRELATION_RANGE) ** _WEIGHT_EXPONENT
        self.compactness = (weights[0, 1, 0] + weights[0, 0, 1]) / 2
        self._weights = [
            weight * (_TEMPORAL_WEIGHT_FACTOR if offset[0] else 1) + _MIN_AXIAL_WEIGHT * (offset.count(0) == 2)
            for offset, weight in weights.items()
        ]

    def __call__(self, spectrum: Tensor) -> Tensor:
        """Return the weighted mean of each frequency of `spectrum` (B, t, h, w) and its neighbors."""
        padded, total = _pad(spectrum), spectrum.clone()
        for offset, weight in zip(_OFFSETS, self._weights, strict=True):
            total.addcmul_(weight, _shift(padded, offset) + _shift(padded, tuple(-step for step in offset)))
        return total / (1 + 2 * sum(self._weights))


def _pad(spectrum: Tensor) -> Tensor:
    return F.pad(spectrum, (1,) * 6, "circular")


def _shift(padded: Tensor, offset: _Offset) -> Tensor:
    return padded[(..., *(slice(1 + step, step - 1 or None) for step in offset))]
