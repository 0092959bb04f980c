"""The start and the end of an event that lights the edges of the field, as a gate or a backlight does.

The first rows of the streak image then hold only the first rows of the mask, in the first frames. So few voxels share a
pixel there that a fit locates the edge in time to a fraction of a frame, and tells a step from a fade.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from unfold.calibration.measurement import ViewData

_SIGNAL_FRACTION = 0.03  # of the brightest row of the image
_OPEN_FRACTION = 0.4  # of the mask's median row; the rows before are the skirt of its blur
_ROWS_BEFORE, _ROWS_AFTER = 10, 10  # around the first row with signal
_POSITIONS = torch.arange(-5, 7, 0.5)  # rows from that row
# The shapes of an edge: its logistic scale in rows, and the rows over which the scene doubles from the field's edge
# inward. The trough of a fringe at that edge would otherwise pass for a fade.
_WIDTHS, _DOUBLING_ROWS = torch.tensor(
    [(0.2, math.inf), (0.45, math.inf), (0.8, math.inf), (1.4, math.inf), (2.2, math.inf), (0.2, 4), (0.2, 2)]
).T
_MAX_STEP_WIDTH = 0.5  # noise and blur make a step look this wide
_FADE_WIDTHS = 3.5  # beyond so many, 3 % of the light of one width is left
_VARIANCE_FLOOR = 0.15  # of the brightest fitted row
_RIDGE, _TINY = 1e-3, 1e-12


class GateEdge(NamedTuple):
    """An edge in time, in rows of deflection. A step before the first frame lies at -0.5.

    Attributes:
        position: Where the light is at half its level. If the field's edge is dark, the event lasts beyond it.
        width: The scale of the logistic function. It is negative at the end of the event.
    """

    position: float
    width: float

    @property
    def is_step(self) -> bool:
        """Whether the edge is as sharp as the image can show."""
        return abs(self.width) < _MAX_STEP_WIDTH

    def get_limit(self, shear: float) -> float:
        """Return the frame before which the light begins or ends. A fade has negligible light beyond it."""
        return (self.position - (0 if self.is_step else _FADE_WIDTHS * self.width)) / shear + 0.5


def fit_gate_edges(data: ViewData) -> tuple[GateEdge, GateEdge]:
    """Return the rise and the fall that explain the first and the last rows with signal."""
    image, valid, mask = torch.from_numpy(data.image), torch.from_numpy(data.valid), data.view.mask
    rise, fall = _fit_rise(image, valid, mask), _fit_rise(image.flip(0), valid.flip(0), mask.flip(0))
    return rise, GateEdge(len(image) - len(mask) - fall.position, -fall.width)


def _fit_rise(image: Tensor, valid: Tensor, mask: Tensor) -> GateEdge:
    """Each column is the mask swept under the edge, times a brightness that is linear along the sweep."""
    row_sums, mask_sums = image.sum(1), mask.sum(1)
    first = int((row_sums > _SIGNAL_FRACTION * row_sums.max()).byte().argmax())
    top = int((mask_sums > _OPEN_FRACTION * mask_sums.median()).byte().argmax())
    rows = torch.arange(max(first - _ROWS_BEFORE, 0), min(first + _ROWS_AFTER, len(image)))
    mask = mask[: top + _ROWS_BEFORE + _ROWS_AFTER]
    deflections = rows[:, None] - torch.arange(len(mask))
    positions = first - top + _POSITIONS
    gates = ((deflections - positions[:, None, None, None]) / _WIDTHS[:, None, None]).sigmoid()
    gates *= 1 + ((torch.arange(len(mask)) - top).clamp_min(0) / _DOUBLING_ROWS[:, None, None]).square()
    level = row_sums[rows].clamp_min(0) / row_sums[rows].max().clamp_min(_TINY)
    weights = valid[rows] * (level + _VARIANCE_FLOOR).rsqrt()[:, None]
    templates = (gates @ mask).mul_(weights)  # (positions, widths, rows, columns)
    values = image[rows] / image[rows].abs().max().clamp_min(_TINY) * weights
    powers = torch.linspace(-1, 1, len(rows)) ** torch.arange(3)[:, None]
    constant, linear = (powers[:2] @ (templates * values)).unbind(-2)
    norm, cross, linear_norm = (powers @ templates.square() + _TINY).unbind(-2)
    slope_energy = (linear - constant * cross / norm).square() / (linear_norm - cross.square() / norm + _RIDGE * norm)
    explained = (constant.square() / norm + slope_energy).sum(-1)
    index, width_index = divmod(int(explained.argmax()), len(_WIDTHS))
    position = float(positions[index])
    if 0 < index < len(positions) - 1:  # the vertex of a parabola
        before, best, after = explained[index - 1 : index + 2, width_index].tolist()
        position += float(_POSITIONS[1] - _POSITIONS[0]) * (after - before) / (2 * (2 * best - before - after) + _TINY)
    return GateEdge(position, float(_WIDTHS[width_index]))
