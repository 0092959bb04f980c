"""Refinement of a solver's video at full resolution, in what is constant in time: its texture and static columns."""

from torch import Tensor

from unfold.inference.binning import build_interpolation_matrix
from unfold.inference.static_columns import fit_static_columns
from unfold.inference.texture import create_projection, fit_texture
from unfold.numerics.tensors import copy_to_device
from unfold.physics.shot import Shot

MIN_REFINED_LENGTH = 32  # frames and rows; in a smaller shot, one image explains most of any streak
_JACOBIAN_FRAME_COUNT = 16  # key frames that approximate the video in the texture fit; its residual is exact


def refine_key_frames(shot: Shot, key_frames: Tensor, temporal_basis: Tensor | None = None) -> Tensor:
    """Refine `key_frames` (1, K, H, W) on the shot's scale in place, and return them.

    Args:
        shot: One normalized shot.
        key_frames: Not negative.
        temporal_basis: (T, K) on the CPU: the weight of each key frame in each frame. None if they are the frames.
    """
    static_image, static_weight = fit_static_columns(shot, key_frames)
    residual = shot.streak - create_projection(shot, temporal_basis)(key_frames)
    frame_count = shot.operator.frames
    reduced_basis = build_interpolation_matrix(frame_count, frame_count / _JACOBIAN_FRAME_COUNT)
    averaging = (reduced_basis / reduced_basis.sum(0).clamp_min(1)).T
    averaging = copy_to_device(averaging if temporal_basis is None else averaging @ temporal_basis, key_frames)
    reduced_frames = (averaging @ key_frames.flatten(2)).unflatten(2, key_frames.shape[2:])
    texture, _ = fit_texture(shot, create_projection(shot, reduced_basis), reduced_frames, residual)
    return key_frames.mul_(texture).lerp_(static_image, static_weight)
