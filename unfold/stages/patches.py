"""The pixel unshuffle of FFDNet in three dimensions: patches of (frames, rows, columns) become channels."""

from collections.abc import Sequence
from typing import Annotated

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from unfold.numerics.backend import permute_copy

_Side = Annotated[int, Field(ge=1, le=16)]  # the upper bound limits allocation from untrusted configs
PatchSize = tuple[_Side, _Side, _Side]
_TO_DEPTH, _TO_SPACE = (0, 1, 3, 5, 2, 4, 6), (0, 1, 4, 2, 5, 3, 6)


def space_to_depth(video: Tensor, patch_size: PatchSize) -> Tensor:
    """(B, T, H, W) → (B, t·h·w, T/t, H/h, W/w), channels-last. The edges are repeated to fill the last patches."""
    padding = [-length % side for length, side in zip(video.shape[1:], patch_size, strict=True)]
    if any(padding):
        video = F.pad(video, (0, padding[2], 0, padding[1], 0, padding[0]), mode="replicate")
    return _gather_patches(video, patch_size)


def depth_to_space(patches: Tensor, patch_size: PatchSize, shape: Sequence[int]) -> Tensor:
    """Invert `space_to_depth` for a video of `shape` (B, T, H, W)."""
    values = permute_copy(patches.movedim(1, -1).unflatten(-1, patch_size), _TO_SPACE)
    video = values.flatten(5).flatten(3, 4).flatten(1, 2)
    return video if video.shape[1:] == tuple(shape[1:]) else video[:, : shape[1], : shape[2], : shape[3]]


def merge_positions(features: Tensor, stride: PatchSize) -> Tensor:
    """`space_to_depth` of features (B, C, T, H, W), padded with zeros."""
    padding = [-length % side for length, side in zip(features.shape[2:], stride, strict=True)]
    values = features.movedim(1, -1)
    if any(padding):
        values = F.pad(values, (0, 0, 0, padding[2], 0, padding[1], 0, padding[0]))
    return _gather_patches(values.flatten(3), (stride[0], stride[1], stride[2] * features.shape[1]))


def split_positions(patches: Tensor, stride: PatchSize, shape: Sequence[int]) -> Tensor:
    """Invert `merge_positions` for features of `shape` (B, C, T, H, W)."""
    batch_size, channel_count, frame_count, height, width = shape
    patch_size = (stride[0], stride[1], stride[2] * channel_count)
    values = depth_to_space(patches, patch_size, (batch_size, frame_count, height, width * channel_count))
    return values.unflatten(3, (width, channel_count)).movedim(-1, 1)


def _gather_patches(video: Tensor, size: PatchSize) -> Tensor:
    patches = video.unflatten(3, (-1, size[2])).unflatten(2, (-1, size[1])).unflatten(1, (-1, size[0]))
    return permute_copy(patches, _TO_DEPTH).flatten(4).movedim(-1, 1)
