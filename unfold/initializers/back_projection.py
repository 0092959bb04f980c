"""The simplest initial estimate."""

from dataclasses import dataclass

from torch import Tensor

from unfold.initializers.base import InitialEstimate
from unfold.initializers.deferred import DeferredEstimate
from unfold.physics.shot import Shot


@dataclass(frozen=True)
class BackProjection:
    """Give each voxel the value y / H1 of the pixel on which it falls, whether or not the mask hides it.

    That fits the data exactly. With a `smoothing_size` above 1 pixel, the code stays in the residual instead.
    """

    smoothing_size: int = 1

    def __call__(self, shot: Shot) -> InitialEstimate:
        """Return the initial estimate of `shot`."""
        return DeferredEstimate(shot, self.compute_video)

    def compute_video(self, shot: Shot) -> Tensor:
        """Return the mean back-projection (B, T, H, W) of the swept views."""
        operator, streak = shot.operator, shot.flat_corrected
        images = operator.split(streak if self.smoothing_size == 1 else shot.smooth_streak(streak, self.smoothing_size))
        first, *others = (operator.shears[index].adjoint(images[index]) for index in operator.swept_indices)
        return sum(others, first) / (1 + len(others)) if others else first
