"""The distortion of a rig: a displacement of the swept code, by a fraction of a pixel, that no linear map removes.

To first order it multiplies the mask by 1 - displacement · ∇ log mask. The spline fit estimates that factor beside the
scene's texture, which would otherwise absorb it. The sweep averages a displacement along the rows away, so only the one
across the sweep is fitted.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from unfold.initializers.spline_prior import build_power_law
from unfold.physics.shot import Shot

# The prior's spectrum is flat down to a period of 7 pixels. With more power at long periods, the displacement absorbs
# what the spline cannot fit of sharp edges, which then lose 2 dB.
_SQUARED_CORNER, _EXPONENT = 0.14**2, 2.5
_MIN_TRANSMISSION = 0.02  # bounds the slope of the logarithm


class MaskDistortion(NamedTuple):
    """The displacement of a shot's mask. All tensors are (B, 1, H, W).

    Attributes:
        displacement: Pixels to the right.
        gain: The relative change of the mask per pixel of displacement.
        power: The spectrum of the prior.
    """

    displacement: Tensor
    gain: Tensor
    power: Tensor

    def compute_mask_factor(self) -> Tensor:
        """Return the distorted mask over the given one."""
        return (self.gain * self.displacement).add_(1).relu_()


def create_distortion(shot: Shot) -> MaskDistortion | None:
    """Return a displacement of 0 with the prior of `shot.distortion`, or None if that is 0.

    Several views have no common factor, so they get None too.
    """
    if not shot.distortion or len(shot.operator.views) > 1:
        return None
    mask = shot.operator.views[0].mask[:, None].expand(len(shot.streak), -1, -1, -1)
    gain = -torch.gradient(mask, dim=3)[0] * mask / mask.clamp_min(_MIN_TRANSMISSION).square()
    power = shot.distortion**2 * build_power_law(mask, [1, 1, 1], _SQUARED_CORNER, _EXPONENT)
    return MaskDistortion(torch.zeros_like(mask), gain, power.expand_as(mask))
