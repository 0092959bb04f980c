"""Solving a shot in strips of columns, which the camera does not couple, so that memory stays bounded."""

import math

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from unfold.inference.graphs import replay_cuda_graph
from unfold.inference.multiresolution import plan_binning, upsample_video
from unfold.inference.refinement import MIN_REFINED_LENGTH, refine_key_frames
from unfold.inference.time_courses import refit_time_courses
from unfold.initializers.base import InitialEstimate
from unfold.initializers.spline_sparse import refine_sparse_event
from unfold.initializers.spline_video import SplineEstimate
from unfold.physics.operator import CUPOperator
from unfold.physics.shot import Shot
from unfold.solvers.base import Solver

STRIP_VOXELS = 30_000_000  # about 2 GB of a solver's state
_MIN_STRIP_WIDTH = 36  # columns; a narrower strip holds too little of the mask to separate frames
# The overlap grows in steps, one for every so many columns of a strip: a stage's receptive field crosses its edges.
_OVERLAP_STEP, _COLUMNS_PER_OVERLAP_STEP, _MAX_OVERLAP_STEPS = 4, 24, 4
_MIN_ALIGNED_BLOCKS = 3  # an overlap at each edge, and an interior


def plan_strips(
    frames: int, height: int, width: int, voxels: int = STRIP_VOXELS, alignment: int = 1
) -> tuple[list[slice], int]:
    """Return the fewest strips of about `voxels` that cover `width`, and their overlap in columns.

    Each strip starts at a multiple of `alignment`.
    """
    alignment = math.lcm(alignment, _OVERLAP_STEP)
    block_count = max(voxels // (frames * height * alignment), _MIN_ALIGNED_BLOCKS)
    max_width = max(alignment * block_count, _MIN_STRIP_WIDTH)
    min_overlap = _OVERLAP_STEP * min(max_width // _COLUMNS_PER_OVERLAP_STEP, _MAX_OVERLAP_STEPS)
    overlap = alignment * math.ceil(min_overlap / alignment)
    count = math.ceil((width - overlap) / (max_width - overlap)) if width > max_width else 1
    starts = [alignment * round(index * (width - overlap) / count / alignment) for index in range(count)]
    stops = [*(start + overlap for start in starts[1:]), width]
    return [slice(start, stop) for start, stop in zip(starts, stops, strict=True)], overlap


@torch.inference_mode()
def solve(solver: Solver, shot: Shot, progress: bool | None = None, voxels: int = STRIP_VOXELS) -> Tensor:
    """Return the video (T, H, W) of one shot, in its counts, on the CPU.

    Args:
        solver: Beyond its `config.max_solved_frames`, it solves the binned shot. Then, or with
            `config.steady_component`, its video is refined at full resolution. The latter also refits a sparse event,
            and the time courses of a video of low rank.
        shot: A batch of one.
        progress: Whether to show a progress bar. With None, one appears on a terminal after a second.
        voxels: The size of a strip.
    """
    binning = plan_binning(shot.operator, solver.config.max_solved_frames)
    if binning is None:
        return _solve_strips(solver, shot, progress, voxels, refine=_is_refinable(solver, shot))
    binned_video = _solve_strips(solver, binning.bin_shot(shot), progress, voxels, refine=False)
    return upsample_video(shot, binning, binned_video)


def reproject(operator: CUPOperator, video: np.ndarray) -> Tensor:
    """Return the streak (L, W) of `video` (T, H, W), computed strip by strip."""
    streak = torch.empty_like(operator.psi[0])
    strips, overlap = plan_strips(*video.shape)
    for columns in strips:
        strip = operator.crop(columns)(torch.from_numpy(video[None, ..., columns].copy()))[0]
        first_column = overlap // 2 if columns.start else 0
        streak[:, columns][:, first_column:] = strip[:, first_column:]
    return streak


def _is_refinable(solver: Solver, shot: Shot) -> bool:
    return solver.config.steady_component and min(shot.operator.video_shape[:2]) >= MIN_REFINED_LENGTH


def _solve_strips(solver: Solver, shot: Shot, progress: bool | None, voxels: int, refine: bool) -> Tensor:
    shape, initial = shot.operator.video_shape, solver.initialize(shot)
    if isinstance(initial, SplineEstimate) and _is_refinable(solver, shot):
        initial = refine_sparse_event(shot, initial)
    if isinstance(initial, SplineEstimate) and initial.distortion is not None:
        factor = initial.distortion.compute_mask_factor()[:, 0]
        shot = shot._replace(operator=shot.operator.map_images(factor.mul, lambda valid: valid))
    strips, overlap = plan_strips(*shape, voxels=voxels, alignment=solver.alignment)
    video = torch.empty(shape)
    # A strip's outermost columns have the largest error, so the blend spans only the middle half of an overlap.
    blend_weights = ((torch.arange(overlap) + 0.5) * 2 / overlap - 0.5).clamp(0, 1)
    total, disable = len(strips) * solver.config.iterations, None if progress is None else not progress
    with tqdm(total=total, desc="reconstructing", disable=disable, delay=1, leave=False) as progress_bar:
        for columns in strips:
            strip_shot = shot.crop(columns)
            strip = _run_solver(solver, strip_shot, initial.crop(columns), progress_bar).clamp_(min=0)
            if initial.uncertainty is not None and _is_refinable(solver, shot):
                strip = refit_time_courses(strip_shot, strip, float(initial.uncertainty[0, 0]))
            if refine:
                strip = refine_key_frames(strip_shot, strip)
            strip = strip[0].mul_(shot.scale[0]).cpu()
            blend_width = overlap if columns.start else 0
            video[..., columns][..., :blend_width].lerp_(strip[..., :blend_width], blend_weights[:blend_width])
            video[..., columns][..., blend_width:] = strip[..., blend_width:]
            del strip  # before the next one is allocated
    return video


def _run_solver(solver: Solver, shot: Shot, initial: InitialEstimate, progress_bar: tqdm) -> Tensor:
    video = replay_cuda_graph(solver, shot, initial)
    if video is not None:
        progress_bar.update(solver.config.iterations)
        return video
    for state in solver.iterate(shot, initial):  # noqa: B007
        progress_bar.update()
    return state.v
