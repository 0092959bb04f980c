"""The coarse search for the geometry: the likelihood of each tile at each offset and tilt, combined over the tiles.

All hypotheses explain the same bins of the image; only the mask moves. Resampling the image for each of them would
change its likelihood by more than the code under a small spot does.
"""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unfold.calibration.geometry import SweepGeometry, shift_rows
from unfold.calibration.scene_prior import ScenePrior
from unfold.calibration.swept_image import SweptImage
from unfold.calibration.tiles import TileLayout, find_signal_box

OFFSET_RANGE = 12  # pixels, searched first
MAX_SLOPE = math.tan(math.radians(8))
_MAX_ROTATION, _MAX_MAGNIFICATION_ERROR = 2.0, 0.04  # degrees, and a ratio
_TILE_SHAPE, _TILE_COUNT = (12, 14), 6
_LONG_SWEEP_ROWS = 100  # such a shot gets twice the tiles: each shows less of its code, and its solver takes longer
_DRIFT_STEP = 3.0  # pixels by which neighboring tilts differ over the whole sweep
_MAX_DRIFT_PER_BIN = 0.6  # pixels; a tilt that smears the code more than this gets its own rectified image
_FINE_OFFSET_STEP = 0.5  # pixels; under a fine code, a small signal fits no better than chance half a pixel off
_TILTED_RANGE_DIVISOR = 3  # a large offset together with a large tilt is rare, and is left to the wider search
_HYPOTHESES_PER_BATCH = 16  # whose covariances fit in the processor's cache
_FINALIST_COUNT, _ENVELOPE_STEPS = 8, 2
# Log-likelihoods: the prior odds against an offset of more than `_NEAR_OFFSET` pixels, and any other deviation.
_OFFSET_PENALTY, _DEVIATION_PENALTY = 20.0, 4.0
_NEAR_OFFSET = 1.5


class Candidate(NamedTuple):
    """A geometry, and its log-likelihood: above that of a typical offset (`score`), and absolute."""

    score: float
    log_likelihood: float
    geometry: SweepGeometry


class _Hypothesis(NamedTuple):
    score: float  # under the generic envelope, less `penalty`
    penalty: float
    geometry: SweepGeometry
    shifts: Tensor  # (S, J): the columns by which the mask moves in each tile at each time knot


def search_geometry(
    swept: SweptImage, nominal: SweepGeometry, free: Collection[str], offset_range: int
) -> list[Candidate]:
    """Return up to three likely geometries, accurate to about a pixel. Only the `free` parameters are varied.

    A long sweep is rectified at several tilts. The code favors one of them, which has the best `score` and comes
    last. The direction of the stripes, which shows in `log_likelihood`, may favor another; and the nominal tilt is the
    most common.
    """

    def center_offset(geometry: SweepGeometry) -> SweepGeometry:
        is_free = "offset" in free
        return geometry._replace(offset=_find_nearest_feasible_offset(swept, geometry)) if is_free else geometry

    center = center_offset(nominal)
    is_long = min(swept.frames * swept.shear, len(swept.mask)) > _LONG_SWEEP_ROWS
    layout = TileLayout(swept, center, _TILE_SHAPE, _TILE_COUNT * (2 if is_long else 1), refines_small=True)
    max_slope = MAX_SLOPE if "tilt" in free else 0
    band_count = math.ceil(max_slope * layout.temporal_resolution / _MAX_DRIFT_PER_BIN) // 2 * 2 + 1
    half_width, candidates = max_slope / band_count, []
    for index in range(-(band_count // 2), band_count // 2 + 1):
        tilt = math.degrees(math.atan(2 * half_width * index))
        geometry = center_offset(nominal._replace(tilt=tilt)) if index else center
        search = _Search(layout.follow_pixels(center, geometry), geometry, free, offset_range)
        candidates.append(search.find_best(half_width))
    others = {candidates[band_count // 2], max(candidates, key=lambda each: each.log_likelihood)} - {max(candidates)}
    return [*sorted(others), max(candidates)]


class _Search:
    """The hypotheses around one `geometry`, by which the image is rectified."""

    def __init__(self, layout: TileLayout, geometry: SweepGeometry, free: Collection[str], offset_range: int) -> None:
        self.layout, self.geometry, self.free = layout, geometry, free
        self.prior = ScenePrior(self.layout, geometry)
        self.offset_range = offset_range
        self.deflections = layout.knot_deflections - layout.swept.origin[0]

    def find_best(self, max_slope: float) -> Candidate:
        """Return the best geometry within `max_slope` columns per row, after fitting the envelope to the finalists."""
        slopes = make_steps(self.deflections.numpy(), max_slope, _DRIFT_STEP, round)
        reach = self.offset_range + slopes[-1] * float(self.deflections.abs().max())
        project_shifts = self.layout.create_shifted_projection(self.geometry, math.ceil(reach) + 1)
        shifts = [self._get_shifts(self._list_offsets(slope)[:, None], slope) for slope in slopes]
        batches = torch.cat(shifts).expand(-1, len(self.layout.tops), -1).split(_HYPOTHESES_PER_BATCH)
        scores = torch.cat([self.prior.condition(project_shifts(batch)).get_log_likelihood() for batch in batches])
        typical = scores.median(0).values
        tables = (table.numpy() for table in (scores - typical).split([len(each) for each in shifts]))
        hypotheses = [each for pair in zip(slopes, tables, strict=True) for each in self._combine_tiles(*pair)]
        finalists = sorted(hypotheses, key=lambda each: -each.score)[:_FINALIST_COUNT]
        posterior = self.prior.fit_envelope(
            project_shifts(torch.stack([each.shifts for each in finalists])), _ENVELOPE_STEPS
        )
        fitted = posterior.get_log_likelihood().sum(1).tolist()
        value, geometry = max((value - h.penalty, h.geometry) for value, h in zip(fitted, finalists, strict=True))
        return Candidate(value - float(typical.sum()), value, geometry)

    def _list_offsets(self, slope: float) -> np.ndarray:
        limit = self.offset_range // (_TILTED_RANGE_DIVISOR if slope else 1)
        step = _FINE_OFFSET_STEP if self.layout.is_small and self.layout.code_width == 1 else 1.0
        return np.arange(-limit, limit + step, step)

    def _get_shifts(self, offsets: np.ndarray, slope: float) -> Tensor:
        """Return (..., S, J) for `offsets` (..., S) at time zero."""
        return torch.from_numpy(offsets).float()[..., None] + slope * self.deflections

    def _combine_tiles(self, slope: float, table: np.ndarray) -> list[_Hypothesis]:
        """Return the local maxima over the offset, from the scores (offsets, S) at one `slope`.

        Rotation and magnification displace each tile as a whole.
        """
        layout, geometry, free = self.layout, self.geometry, self.free
        height, width = layout.swept.mask.shape
        rows = layout.tops.numpy() + layout.height / 2 - layout.swept.origin[0] - height / 2
        columns = layout.lefts.numpy() + (layout.width - width) / 2
        # A tilt and the opposite rotation leave the mask on the solver grid as it is, and move only the image's rows.
        turns = make_steps(rows, math.radians(_MAX_ROTATION) if "tilt" in free and "rotation" in free else 0)
        stretches = make_steps(columns, _MAX_MAGNIFICATION_ERROR if "magnification" in free else 0)
        offsets = self._list_offsets(slope) if "offset" in free else np.zeros(1)
        offset, turn, stretch = (
            grid.reshape(len(offsets), -1) for grid in np.meshgrid(offsets, turns, stretches, indexing="ij")
        )
        tile_offsets = offset[..., None] + turn[..., None] * rows + stretch[..., None] * columns
        penalties = _DEVIATION_PENALTY * np.sum([geometry.slope + slope + turn != 0, turn != 0, stretch != 0], 0)
        penalties += _OFFSET_PENALTY * (abs(geometry.offset + offset) > _NEAR_OFFSET) * ("offset" in free)
        scores = -penalties + sum(
            np.interp(tile_offsets[..., index], self._list_offsets(slope), tile_scores, left=0, right=0)
            for index, tile_scores in enumerate(table.T)
        )
        profile = np.pad(scores.max(1), 1, constant_values=-np.inf)
        hypotheses = []
        for index in np.flatnonzero((profile[1:-1] >= profile[:-2]) & (profile[1:-1] > profile[2:])):
            best = index, scores[index].argmax()
            found = geometry._replace(
                offset=geometry.offset + float(offset[best]),
                tilt=geometry.tilt + math.degrees(slope + turn[best]),
                rotation=geometry.rotation - math.degrees(turn[best]),
                magnification=geometry.magnification + float(stretch[best]),
            )
            shifts = self._get_shifts(tile_offsets[best], slope)
            hypotheses.append(_Hypothesis(float(scores[best]), float(penalties[best]), found, shifts))
        return hypotheses


def _find_nearest_feasible_offset(swept: SweptImage, geometry: SweepGeometry) -> float:
    """Return the offset nearest to 0 at which the field covers the signal, or 0 if it covers it at none."""
    reach, width = swept.image.shape[1], swept.mask.shape[1]
    starts = swept.get_row_starts(geometry._replace(offset=0)).round() - reach
    rectified = shift_rows(torch.nn.functional.pad(swept.image, (1, 1)), starts + 1, width + 2 * reach)
    _, columns = find_signal_box(rectified)
    margin = OFFSET_RANGE // 2  # the box is coarse, and a tilt widens it
    lowest, highest = columns.stop - reach - width - margin, columns.start - reach + margin
    return float(np.clip(0, lowest, highest)) if lowest <= highest else 0.0


def make_steps(
    distances: np.ndarray, limit: float, displacement: float = 2.0, to_count: Callable[[float], int] = math.floor
) -> np.ndarray:
    """Return the gradients up to ±`limit`, in steps of `displacement` pixels between the ends of `distances`."""
    step = displacement / max(np.ptp(distances), 1)
    count = to_count(limit / step)
    return step * np.arange(-count, count + 1)
