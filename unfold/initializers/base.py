"""The interface of initializers, and the estimate that they return."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from unfold.physics.shot import Shot


class InitialEstimate(ABC):
    """The video from which a solver starts, in a form that is cheap to hold for the whole shot.

    Attributes:
        uncertainty: (B, 2) RMS errors per voxel on the shot's scale: of what the data leaves undetermined, and of what
            the estimate leaves unexplained. None if the initializer gives no such figure.
    """

    uncertainty: Tensor | None = None

    @abstractmethod
    def render(self) -> Tensor:
        """Return the video (B, T, H, W) on the shot's scale, as a new tensor."""

    @abstractmethod
    def crop(self, columns: slice) -> "InitialEstimate":
        """Return the estimate of a strip.

        Args:
            columns: The strip's range along W.
        """


@dataclass
class VideoEstimate(InitialEstimate):
    """An initial estimate that is held as a dense video.

    Attributes:
        video: (B, T, H, W), on the shot's scale.
        uncertainty: See `InitialEstimate`.
    """

    video: Tensor
    uncertainty: Tensor | None = None

    def render(self) -> Tensor:
        """Return a copy of `video`."""
        return self.video.clone()

    def crop(self, columns: slice) -> "VideoEstimate":
        """Return the estimate of a strip.

        Args:
            columns: The strip's range along W.
        """
        return VideoEstimate(self.video[..., columns], self.uncertainty)


torch.export.register_dataclass(VideoEstimate)


class Initializer(Protocol):
    """A function from a shot to its initial estimate. It is called once, before the shot is cut into strips."""

    def __call__(self, shot: Shot, /) -> InitialEstimate:
        """Return the initial estimate.

        Args:
            shot: The whole, normalized shot.
        """
