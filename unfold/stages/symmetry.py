"""A self-ensemble: a network errs differently on each mirror image of a shot, so the mean of those is better."""

from typing import Any

import torch
from torch import Tensor

from unfold.initializers.base import VideoEstimate
from unfold.physics.operator import CUPOperator
from unfold.physics.shot import Shot
from unfold.stages.base import Stage, StageInput, StageOutput

# Axes of (B, T, H, W). A sweep is unchanged by reversing the columns, or the frames and the rows together.
_SYMMETRIES = ((), (-1,), (-3, -2), (-3, -2, -1))

_Members = list[tuple[CUPOperator, Any]]  # per symmetry: the flipped operator, and the wrapped stage's state


class FlipEnsemble(Stage):
    """The mean of `stage` over the four symmetries of a sweep. Each has its own state."""

    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.stage, self.alignment, self.supports_cuda_graph = stage, stage.alignment, stage.supports_cuda_graph

    def prepare(self, shot: Shot, initial: VideoEstimate) -> _Members:
        """Prepare the wrapped stage on each flipped shot."""
        members = []
        for axes in _SYMMETRIES:
            flipped = _flip_shot(shot, axes)
            state = self.stage.prepare(flipped, VideoEstimate(initial.video.flip(axes), initial.uncertainty))
            members.append((flipped.operator, state))
        return members

    def forward(self, inputs: StageInput, state: _Members) -> StageOutput:
        """Return the mean of the four outputs, each flipped back."""
        videos, variances, members = [], [], []
        for axes, (operator, member_state) in zip(_SYMMETRIES, state, strict=True):
            flipped = inputs._replace(
                video=inputs.video.flip(axes),
                previous=inputs.previous.flip(axes),
                dual=inputs.dual.flip(axes),
                rho=_flip_streak(operator, inputs.rho, axes),
            )
            output = self.stage(flipped, member_state)
            videos.append(output.video.flip(axes))
            members.append((operator, output.state))
            if output.voxel_variance is not None:
                variances.append(output.voxel_variance.flip(axes))
        return StageOutput(torch.stack(videos).mean(0), members, torch.stack(variances).mean(0) if variances else None)


def _flip_shot(shot: Shot, axes: tuple[int, ...]) -> Shot:
    """With a fractional shear, the result is exact only to a fraction of a row. The x-step never uses it."""
    operator = shot.operator
    flipped = operator.map_images(
        lambda image: _flip_image(image, axes), lambda image: _flip_streak(operator, image, axes)
    )
    return shot._replace(
        operator=flipped,
        streak=_flip_streak(operator, shot.streak, axes),
        variance=_flip_streak(operator, shot.variance, axes),
        flat_corrected=_flip_streak(operator, shot.flat_corrected, axes),
        flat_field=_flip_streak(operator, shot.flat_field, axes),
    )


def _flip_streak(operator: CUPOperator, streak: Tensor, axes: tuple[int, ...]) -> Tensor:
    return torch.cat([_flip_image(image, axes) for image in operator.split(streak)], -2)


def _flip_image(image: Tensor, axes: tuple[int, ...]) -> Tensor:
    return image[:, None].flip(axes)[:, 0]
