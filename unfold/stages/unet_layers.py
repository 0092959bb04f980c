"""A recurrent 3-D U-Net on channels-last features (B, C, T, H, W).

Without gradients, operations are in place: on a CPU, writing to newly allocated memory takes several times as long.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unfold.numerics.convolution import Conv3d
from unfold.stages.patches import PatchSize, merge_positions, split_positions
from unfold.stages.spacetime import POINT_KERNEL, SPATIAL_KERNEL, TEMPORAL_KERNELS

# The part of a level's features that the next iteration receives, and a bound that keeps this recurrence finite.
_FEATURE_SKIP_SCALE, _MAX_FEATURE = 0.5, 8
_MIN_GATE_MEAN = 0.02  # below this, `TemporalPooling` fades out instead of dividing by zero


def add_features(features: Tensor, other: Tensor, weight: float = 1) -> Tensor:
    """Return features + weight · other, overwriting `features` where no gradient needs them."""
    return features.add(other, alpha=weight) if torch.is_grad_enabled() else features.add_(other, alpha=weight)


class ResidualBlock(nn.Module):
    """A 3 × 3 convolution in space, then one across time and the rows (even `index`) or the columns (odd)."""

    def __init__(self, width: int, index: int) -> None:
        super().__init__()
        self.spatial = Conv3d(width, width, SPATIAL_KERNEL, gain=1.4, bias=False)
        self.temporal = Conv3d(width, width, TEMPORAL_KERNELS[index % 2], gain=0.3, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        """Add the output of both convolutions to `features`."""
        # Unlike ReLU, SiLU leaves no channel without a gradient.
        return self.temporal.add_output(features, F.silu(self.spatial(features), inplace=not torch.is_grad_enabled()))


class TemporalPooling(nn.Module):
    """A gated mean over all frames, which finds what stays at rest however long the sequence is."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate, self.value = (Conv3d(width, math.ceil(width / 2), POINT_KERNEL) for _ in range(2))
        self.output = Conv3d(math.ceil(width / 2), width, POINT_KERNEL, gain=0.3, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        """Add the gated mean to `features`."""
        gate, value = self.gate(features).movedim(1, -1).sigmoid(), self.value(features).movedim(1, -1)
        pooled = (gate * value).mean(1, keepdim=True) / (gate.mean(1, keepdim=True) + _MIN_GATE_MEAN)
        return add_features(features, self.output((gate * pooled).movedim(-1, 1)))


class RecurrentUNet(nn.Module):
    """One level of the U-Net, which holds the coarser ones. Each receives its own output of the iteration before.

    A level has `blocks[0]` residual blocks: half of them, rounded down, come before the coarser levels. Temporal
    pooling precedes the coarser levels, on all but the finest, where it would cost the most.
    """

    def __init__(
        self, widths: Sequence[int], blocks: Sequence[int], strides: Sequence[PatchSize], level: int = 0
    ) -> None:
        super().__init__()
        width = widths[0]
        layers = [ResidualBlock(width, level + index) for index in range(blocks[0])]
        self.encoder = nn.Sequential(*layers[: len(layers) // 2])
        self.pooling = TemporalPooling(width) if level else nn.Identity()
        self.decoder = nn.Sequential(*layers[len(layers) // 2 :])
        self.coarser = None
        if strides:
            self.stride = strides[0]
            self.down = Conv3d(width * math.prod(self.stride), widths[1], POINT_KERNEL)
            self.coarser = RecurrentUNet(widths[1:], blocks[1:], strides[1:], level + 1)
            self.up = Conv3d(widths[1], width * math.prod(self.stride), POINT_KERNEL, gain=0.3, bias=False)

    def forward(self, features: Tensor, previous: Sequence[Tensor]) -> list[Tensor]:
        """Return the output of each level, the finest first. `previous` is empty in the first iteration."""
        if previous:
            bounded = F.hardtanh(previous[0], -_MAX_FEATURE, _MAX_FEATURE, inplace=not torch.is_grad_enabled())
            features = add_features(features, bounded, _FEATURE_SKIP_SCALE)
        features, outputs = self.pooling(self.encoder(features)), []
        if self.coarser is not None:
            outputs = self.coarser(self.down(merge_positions(features, self.stride)), previous[1:])
            upsampled = split_positions(self.up(outputs[0]), self.stride, features.shape)
            features = add_features(features, upsampled)
        return [self.decoder(features), *outputs]
