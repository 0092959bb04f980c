"""Gated fusion of the spline estimate into the output of a `SpaceTimeBlock`.

The constants are input and output gains: changing one invalidates the trained weights.
"""

import math

import torch
from torch import Tensor, nn

from unfold.numerics.checkpoint_keys import set_checkpoint_keys
from unfold.numerics.convolution import Conv3d
from unfold.stages.patches import PatchSize

_MAX_UNCERTAINTY = 0.15  # the gate grows with the uncertainty without bound, and diverges beyond this
_UNCERTAINTY_UNIT, _UNCERTAINTY_OFFSET = 0.05, 0.2
_EMBEDDING_GAIN, _GATE_GAIN, _GATE_OFFSET_GAIN = 4, 0.1, 0.5
# Trained gates stay within 1.3. Unbounded, gate · difference is quadratic in the video, and diverges on a bright flash.
_MAX_GATE = 2


class PriorFusion(nn.Module):
    """`difference` is the spline estimate minus w, in patches. All weights start at zero, so it changes nothing."""

    def __init__(self, patch_size: PatchSize, width: int) -> None:
        super().__init__()
        voxel_count = math.prod(patch_size)
        self.embedding = Conv3d(voxel_count, width, (1, 1, 1), gain=0)
        self.gate = Conv3d(width, voxel_count, (1, 1, 1), gain=0)
        self.uncertainty_weight = nn.Parameter(torch.zeros(2, width + 1))  # a column per feature, and one for the gate
        set_checkpoint_keys(self, {"embedding": "look", "gate": "trust", "uncertainty_weight": "doubt"})

    def embed_difference(self, difference: Tensor) -> Tensor:
        """Return the features that describe `difference`."""
        return self.embedding(difference).mul_(_EMBEDDING_GAIN)

    def embed_uncertainty(self, uncertainty: Tensor) -> Tensor:
        """Return the features that describe `uncertainty` (B, 2)."""
        return self._project_uncertainty(uncertainty)[:, :-1]

    def compute_correction(self, difference: Tensor, features: Tensor, uncertainty: Tensor) -> Tensor:
        """Return the change to w, in patches."""
        offset = self._project_uncertainty(uncertainty)[:, -1:].to(features)
        gate = _GATE_GAIN * self.gate(features) + _GATE_OFFSET_GAIN * offset
        return gate.clamp(-_MAX_GATE, _MAX_GATE) * difference

    def _project_uncertainty(self, uncertainty: Tensor) -> Tensor:
        levels = 2 * (uncertainty.clamp(max=_MAX_UNCERTAINTY) / _UNCERTAINTY_UNIT + _UNCERTAINTY_OFFSET).log()
        return (levels @ self.uncertainty_weight)[..., None, None, None]
