"""Coarse-to-fine solution of very long shots, whose data resolves far less than one frame or one row.

The solver works on a binned shot. What is constant in time is then refined at full resolution.
"""

import torch.nn.functional as F
from torch import Tensor

from unfold.inference.binning import Binning, build_interpolation_matrix
from unfold.inference.refinement import refine_key_frames
from unfold.numerics.tensors import copy_to_device
from unfold.physics.operator import CUPOperator
from unfold.physics.shot import Shot

_BINNED_FRACTION = 0.75  # of `max_solved_frames`: a factor near 1 would blur the video and save nothing


def plan_binning(operator: CUPOperator, max_solved_frames: int | None) -> Binning | None:
    """Return the binning for a shot with more frames and more rows than `max_solved_frames`, and otherwise None."""
    frame_count, height, _ = operator.video_shape
    if max_solved_frames is None or min(frame_count, height) <= max_solved_frames:
        return None
    # With a binned shear above 1, a binned pixel would be modelled by only some of the mask rows that it collects.
    rows_per_frame = max(1, *(abs(view.shear) for view in operator.views))
    voxels_per_pixel = min(frame_count, height / rows_per_frame)
    binned_frame_count = round(frame_count * _BINNED_FRACTION * max_solved_frames / voxels_per_pixel)
    frame_factor = frame_count / binned_frame_count
    return Binning(frame_factor, frame_factor * rows_per_frame) if frame_factor >= 1 else None


def upsample_video(shot: Shot, binning: Binning, binned_video: Tensor) -> Tensor:
    """Return the refined video (T, H, W) in counts on the CPU, from the solution of the binned `shot`."""
    frame_count, height, _ = shot.operator.video_shape
    temporal_basis = build_interpolation_matrix(frame_count, binning.frame_factor)
    row_basis = build_interpolation_matrix(height, binning.row_factor)
    unit = shot.scale.where(shot.scale > 0, 1)
    key_frames = copy_to_device(row_basis, shot.streak) @ (binned_video.to(shot.streak) / unit)
    key_frames = shot.operator.apply_support(key_frames[None])
    key_frames = refine_key_frames(shot, key_frames, temporal_basis).mul_(shot.scale)
    # The same interpolation as `temporal_basis`, with no allocation but the result.
    frames = key_frames.flatten(2)[None].float().cpu()
    return F.interpolate(frames, (frame_count, frames.shape[-1]), mode="bilinear").view(shot.operator.video_shape)
