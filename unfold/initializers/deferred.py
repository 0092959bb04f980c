"""An initial estimate that is computed strip by strip."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from unfold.initializers.base import InitialEstimate
from unfold.physics.shot import Shot


@dataclass
class DeferredEstimate(InitialEstimate):
    """`compute_video(shot)`, evaluated only for the strip that is rendered, which bounds the memory."""

    shot: Shot
    compute_video: Callable[[Shot], Tensor]

    def render(self) -> Tensor:
        """Compute the video (B, T, H, W)."""
        return self.compute_video(self.shot)

    def crop(self, columns: slice) -> "DeferredEstimate":
        """Return the estimate of the strip `columns`."""
        return DeferredEstimate(self.shot.crop(columns), self.compute_video)
