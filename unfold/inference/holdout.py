"""Cross-validation within one shot. Every model fits the pixels that it sees, so only held-out ones rank them."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from unfold.physics.operator import CUPOperator
from unfold.physics.shot import Shot
from unfold.solvers.base import Solver

_STRIP_WIDTH = 48  # columns that are solved, which bounds the cost on a wide shot
# Neighboring rows of a streak image are nearly copies, since the mask is static, so runs along the sweep are held out.
_RUN_LENGTH = 8
_PERIOD, _PHASE_STEP = 11, 3  # one run in 11 is held out; the step keeps those of adjacent rows apart
_COARSE_CODE_CORRELATION = 0.25  # between adjacent mask columns; above it, a run is two columns wide
_MIN_HELD_OUT_PIXELS = 32


class HoldoutSplit(NamedTuple):
    """A strip of a shot, divided into the pixels that a solver sees and the pixels that score it."""

    shot: Shot
    visible_shot: Shot
    held_out: Tensor  # boolean, shaped as the streak

    def compute_error(self, solver: Solver) -> float:
        """Return the squared error with which `solver` predicts the held-out pixels; infinity if it diverges."""
        video = solver(self.visible_shot).clamp_min(0)
        error = float((self.shot.operator(video) - self.shot.streak)[self.held_out].square().sum())
        return error if math.isfinite(error) else math.inf


def split_shot(shot: Shot, with_columns: bool = False) -> HoldoutSplit | None:
    """Hold out pixels of the first view in the brightest strip of one shot, or return None if there are too few.

    They are runs along the sweep and, `with_columns`, as many pixels again in whole columns.
    """
    shot = shot.crop_brightest(_STRIP_WIDTH)
    operator = shot.operator
    held_out = torch.zeros_like(shot.streak, dtype=torch.bool)
    first_view = operator.split(held_out)[0]
    rows, columns = (torch.arange(length, device=held_out.device) for length in first_view.shape[1:])
    run_width = 2 if has_coarse_code(operator.views[0].mask) else 1
    first_view[:] = (rows[:, None] // _RUN_LENGTH * _PHASE_STEP + columns // run_width) % _PERIOD == 0
    if with_columns:
        first_view |= columns // run_width % _PERIOD == _PERIOD // 2
    held_out &= shot.flat_field > 0  # which excludes invalid pixels
    if held_out.sum() < _MIN_HELD_OUT_PIXELS:
        return None
    return HoldoutSplit(shot, _exclude_pixels(shot, held_out), held_out)


def _exclude_pixels(shot: Shot, excluded: Tensor) -> Shot:
    """Return the shot without these pixels, on the same scale."""
    valid = (~excluded).float() if shot.operator.valid is None else ~excluded * shot.operator.valid
    operator = CUPOperator(shot.operator.views, shot.operator.frames, valid=valid, support=shot.operator.support)
    visible = Shot.of(operator, shot.streak)
    return shot._replace(
        operator=operator,
        streak=shot.streak * valid,
        variance=shot.variance * valid,
        flat_corrected=visible.flat_corrected * visible.scale,
        flat_field=visible.flat_field,
    )


def has_coarse_code(mask: Tensor) -> bool:
    """Return whether adjacent columns of `mask` hold a similar code."""
    code = mask - mask.mean()
    return bool((code[..., 1:] * code[..., :-1]).sum() > _COARSE_CODE_CORRELATION * code.square().sum())
