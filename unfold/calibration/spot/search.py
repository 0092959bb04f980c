"""The path of a spot through the field, and the coarse geometry, from the code that its streak shows.

Each row of the streak image is a smooth profile times a few neighboring rows of the mask. So each row is correlated
with every part of the mask, and the Viterbi algorithm joins the rows into a path for each offset and tilt.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.calibration.geometry import FieldTransform, SweepGeometry
from unfold.calibration.search import MAX_SLOPE, OFFSET_RANGE, make_steps
from unfold.calibration.spot.bins import SpotBins
from unfold.numerics.filters import compute_gaussian_kernel

_MAX_ROW_STATES = 48  # bounds the time on a tall field
_PROFILE_DEGREE = 3  # above 2 for the rows in which a step in time cuts the spot
_MIN_ROW_LEVEL, _MIN_COLUMN_LEVEL = 0.15, 0.05  # of the peak, and of the row's peak
_IMAGE_FLOOR, _MASK_FLOOR = 0.01, 0.025  # added before the logarithm
_DRIFT_STEP = 2.0  # pixels by which neighboring tilts differ over the spot's streak
_MAX_EXPLAINED_VARIANCE = 0.9  # so that no single row decides a path
_MAX_MOVE, _MOVE_PENALTY = 2, 0.004  # states per row, and the cost of a move's square
_MIN_SEPARATION = 1.6  # columns between two paths that are reported


class SpotShapes(NamedTuple):
    """The parts of the mask that a row is compared with: each combination of a height and a slant."""

    heights: Tensor  # σ of the rows that share a pixel, over σ of a row's profile; ascending
    slants: Tensor  # rows of the mask per column, for a spot that moves sideways


ORDINARY_SHAPES = SpotShapes(torch.tensor([0.4, 0.9]), torch.tensor([-0.9, 0, 0.9]))
# Of a spot that moves against the sweep, whose frames land on nearly the same rows.
STEEP_SHAPES = SpotShapes(torch.tensor([0.6, 1.5]), torch.tensor([-1.5, -0.45, 0.45, 1.5]))


class SpotPath(NamedTuple):
    """A geometry, and the rows of the field that the bins show under it."""

    score: float  # the mean log-likelihood ratio of a column; about 0.6 for the right path
    geometry: SweepGeometry
    centers: Tensor  # (R, C)
    height: float  # σ of those rows


def search_paths(
    bins: SpotBins, shapes: SpotShapes, nominal: SweepGeometry, free: Collection[str], count: int
) -> list[SpotPath]:
    """Return the `count` best paths, the best first. Offset and tilt are varied if they are `free`."""
    swept = bins.swept
    values, valid, columns = bins.sample_image(nominal)
    weights = (bins.level - _MIN_COLUMN_LEVEL * bins.level.amax(1, keepdim=True)).clamp_min(0) * valid
    (used,) = ((bins.level.amax(1) > _MIN_ROW_LEVEL) & weights.any(1)).nonzero(as_tuple=True)
    if len(used) < 2:
        return []
    middles = (weights * columns).sum(1, keepdim=True) / (weights.sum(1, keepdim=True) + 1e-6)
    width = math.sqrt((weights * (columns - middles).square()).sum() / weights.sum()) + 1
    step = max(width * float(shapes.heights[0]), len(swept.mask) / _MAX_ROW_STATES)
    states = torch.arange(0, len(swept.mask), step)
    heights = width * shapes.heights
    rows = bins.rows[used]
    deflections = rows - states  # (r, Y), from the first frame
    slopes = torch.from_numpy(make_steps(rows.numpy(), MAX_SLOPE * ("tilt" in free), _DRIFT_STEP, round)).float()
    offsets = torch.arange(-OFFSET_RANGE, OFFSET_RANGE + 0.1, 0.5) if "offset" in free else torch.zeros(1)
    shifts = offsets[:, None, None, None] + slopes[:, None, None] * (deflections - swept.origin[0])  # (O, A, r, Y)
    reach = math.ceil(shifts.abs().max()) + 1
    templates = _compute_templates(bins, nominal, heights)
    patches = _cut_patches(templates, states, shapes.slants, columns[used], middles[used], reach)
    scores = _correlate_rows(values[used], weights[used], patches, bins.column_bin)
    is_recorded = (deflections > -step) & (deflections < swept.frames * swept.shear + step)
    totals = _accumulate_paths(scores * is_recorded[..., None, None], reach - shifts)
    best, paths = totals[-1].amax(0), []
    for _ in range(count):
        offset, slope, shape = np.unravel_index(int(best.argmax()), best.shape)
        if not best[offset, slope, shape] > 0:
            break
        indices = _trace_path([each[:, offset, slope, shape] for each in totals])
        path_shifts = shifts[:, :, torch.arange(len(used)), indices]  # (O, A, r)
        height, slant = heights[shape // len(shapes.slants)], shapes.slants[shape % len(shapes.slants)]
        row_centers = np.interp(bins.rows, rows[:, 0], states[indices] - slant * path_shifts[offset, slope])
        tilt = nominal.tilt + math.degrees(slopes[slope])
        geometry = nominal._replace(offset=nominal.offset + float(offsets[offset]), tilt=tilt)
        centers = torch.tensor(row_centers).float() + slant * (columns - middles)
        paths.append(SpotPath(float(best[offset, slope, shape]) / len(used), geometry, centers, float(height)))
        best[(path_shifts - path_shifts[offset, slope]).abs().mean(-1) < _MIN_SEPARATION] = 0
    return paths


def _compute_templates(bins: SpotBins, geometry: SweepGeometry, heights: Tensor) -> Tensor:
    """Return (K, H, W): the logarithm of the mask, averaged over each of `heights` and over the columns of a bin."""
    swept = bins.swept
    mask = FieldTransform(geometry.get_matrix(), (len(swept.mask), swept.mask.shape[1])).resample_mask(swept.mask, 0)
    mask = F.pad(mask.clamp_min(0), (0, bins.column_bin - 1)).unfold(1, bins.column_bin, 1).mean(-1)
    rows = torch.arange(len(mask))
    kernels = compute_gaussian_kernel(rows, heights[:, None, None])
    return (kernels @ mask / (kernels.sum(-1, keepdim=True) * mask.max()) + _MASK_FLOOR).log()


def _cut_patches(
    templates: Tensor, states: Tensor, slants: Tensor, columns: Tensor, middles: Tensor, reach: int
) -> Tensor:
    """Return (r, Y, P, X): slanted lines through `templates`, `reach` columns beyond `columns` (r, C) on each side."""
    _, height, width = templates.shape
    x = (columns[:, :1] + torch.arange(-reach, int(columns[0, -1] - columns[0, 0]) + reach + 1))[:, None, None]
    y = states[:, None, None] + slants[:, None] * (x - middles[:, None, None])
    indices = y.round().long().clamp(0, height - 1) * width + x.clamp(0, width - 1)
    return templates.flatten(1)[:, indices].permute(1, 2, 0, 3, 4).flatten(2, 3)


def _correlate_rows(values: Tensor, weights: Tensor, patches: Tensor, column_bin: int) -> Tensor:
    """Return (r, Y, S, P): the log-likelihood ratio of each row (r, C) under each of its `patches` at S positions.

    The logarithm of a row is fitted as a polynomial, plus a positive multiple of the patch.
    """
    roots, positions = weights.sqrt()[..., None], torch.linspace(-1, 1, values.shape[1])
    profiles = torch.linalg.qr(roots * positions[:, None] ** torch.arange(_PROFILE_DEGREE + 1)).Q
    code = roots * (values.clamp_min(0) + _IMAGE_FLOOR).log()[..., None]
    code = F.normalize(code - profiles @ (profiles.mT @ code), dim=1)
    filters = torch.cat([code, profiles, roots], -1) * roots
    length, span = patches.shape[-1], column_bin * (values.shape[1] - 1) + 1
    padded = filters.new_zeros(len(values), 2 * length - span, filters.shape[-1])
    padded[:, length - span : length : column_bin] = filters
    toeplitz = padded.unfold(1, length - span + 1, 1).flip(-1)  # (r, X, filters, S)
    lines = patches.flatten(1, 2)
    products = (lines @ toeplitz[:, :, :-1].flatten(2)).unflatten(2, (-1, toeplitz.shape[-1]))
    energies = lines.square() @ toeplitz[:, :, -1] - products[:, :, 1:].square().sum(2)
    explained = (products[:, :, 0].clamp_min(0).square() / (energies.clamp_min(0) + 1e-3)).clamp(max=1)
    row_weights = weights.sum(1).sqrt()[:, None, None]
    scores = -0.5 * (-_MAX_EXPLAINED_VARIANCE * explained).log1p() * (row_weights / row_weights.mean())
    return scores.unflatten(1, patches.shape[1:3]).mT


def _accumulate_paths(scores: Tensor, positions: Tensor) -> list[Tensor]:
    """Return for each row (Y, O, A, P): the score of the best path that ends there, at `positions` (O, A, r, Y)."""
    halves = torch.stack([scores, (scores + scores.roll(-1, 2)) / 2], 3).flatten(1, 3)  # also between whole columns
    indices = (2 * positions).round().long() + 2 * scores.shape[2] * torch.arange(scores.shape[1])
    totals: list[Tensor] = []
    for table, row_indices in zip(halves, indices.permute(2, 3, 0, 1), strict=True):
        total = F.embedding(row_indices, table)
        if totals:
            previous = totals[-1].clone()
            for move in range(1, _MAX_MOVE + 1):
                moved = totals[-1] - _MOVE_PENALTY * move**2
                previous[move:].clamp_min_(moved[:-move])
                previous[:-move].clamp_min_(moved[move:])
            total += previous
        totals.append(total)
    return totals


def _trace_path(totals: list[Tensor]) -> Tensor:
    """Return (r,): the states of the best path, from the scores (Y,) that `_accumulate_paths` gave for each row."""
    path = [int(totals[-1].argmax())]
    for total in totals[-2::-1]:
        moves = (np.arange(len(total)) - path[-1]) ** 2
        path.append(int(np.where(moves <= _MAX_MOVE**2, total.numpy() - _MOVE_PENALTY * moves, -np.inf).argmax()))
    return torch.tensor(path[::-1])
