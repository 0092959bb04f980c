"""A spot as the exponential of a polynomial in row, column and time, between a rise and a fall.

A Gaussian spot in uniform motion is a quadratic. Terms up to the fourth degree bend its path, flatten its top and vary
its brightness; a prior keeps them as small as the image allows.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.calibration.geometry import FieldTransform, SweepGeometry
from unfold.calibration.refinement import (
    PARAMETER_NAMES,
    STENCIL_RADIUS,
    differentiate_mask,
    to_geometry,
    to_parameters,
)
from unfold.calibration.spot.bins import SpotBins
from unfold.numerics.deconvolution import blur_images
from unfold.numerics.filters import compute_gaussian_kernel

_DEGREE = 4
_EXPONENTS = torch.tensor([each for each in itertools.product(range(_DEGREE + 1), repeat=3) if sum(each) <= _DEGREE])
IS_HIGH_ORDER = _EXPONENTS.sum(1) > 2
_DEPTHS = torch.linspace(-4.2, 4.2, 28)  # σ from the spot's center, at which a bin's line through the video is sampled
_MIN_VARIANCE = 0.5  # pixels², of the spot along any axis
# Of the intensity over the image's peak, and of an edge's width in rows. They avoid overflows and denormal numbers.
_LOG_RANGE, _LOG_WIDTH_RANGE = (-25.0, 3.0), (-3.0, 5.0)
_MIN_WEIGHT = 1e-20  # keeps the moments of a spot that has left the field finite
_TAIL_WEIGHT = 1e-4  # of a dark voxel, when a spot is carried over to other voxels
_MIN_RIDGE = 1e-6  # keeps the fit of the polynomial regular
_EDGE_WIDTH_FACTOR = 0.16  # gives a logistic step the variance of a box
# The parameter vector: those of `PARAMETER_NAMES`, the times and the log widths of rise and fall, the polynomial.
_BOUNDS = [0, *itertools.accumulate([len(PARAMETER_NAMES), 2, 2, len(_EXPONENTS)])]
RIG, EDGES, WIDTHS, SHAPE = itertools.starmap(slice, itertools.pairwise(_BOUNDS))
PARAMETER_COUNT = _BOUNDS[-1]


class SpotVoxels(NamedTuple):
    """Samples (n, N) of a spot: N in each of n bins."""

    positions: Tensor  # (n, N, 3): the row of the image, the column of the field, and the row of the field
    log_intensity: Tensor  # without rise and fall
    weights: Tensor  # the light that the samples add to the image

    def find_quantiles(self, fraction: float) -> Tensor:
        """Return (2,): the deflections in rows before and after which a `fraction` of the light arrives."""
        deflections = (self.positions[..., 0] - self.positions[..., 2]).flatten().round().long()
        first = deflections.min()
        cumulative = torch.bincount(deflections - first, self.weights.flatten()).cumsum(0)
        return first + torch.searchsorted(cumulative, cumulative[-1] * torch.tensor([fraction, 1 - fraction]))


class SpotModel:
    """The bins as a function of the parameter vector, near one geometry and one earlier estimate of the spot."""

    def __init__(self, bins: SpotBins, rig: Tensor, earlier: SpotVoxels) -> None:
        geometry, (spread, background) = to_geometry(rig.numpy()), rig[-2:].tolist()
        self.bins, self._rig = bins, torch.tensor([*to_parameters(geometry)[:-2], spread, background])
        self._linear_terms = torch.tensor([spread + geometry.defocus**2, background])
        values, valid, columns = bins.sample_image(geometry)
        self.values, self.valid = values.flatten(), valid.flatten()
        points, weights = earlier.positions.flatten(0, 1), earlier.weights.flatten()
        self._mean = weights @ points / weights.sum()
        covariance = points.T.cov(correction=0, aweights=weights) + _MIN_VARIANCE * torch.eye(3)
        factor = torch.linalg.cholesky(covariance)
        self._whitening = torch.linalg.inv(factor).T
        centers = torch.stack(torch.broadcast_tensors(bins.rows, columns + (bins.column_bin - 1) / 2), -1).flatten(0, 1)
        whitened = (centers - self._mean[:2]) @ self._whitening[:2, :2]
        field_rows = (self._mean[2] + whitened @ factor[2, :2])[:, None] + factor[2, 2] * _DEPTHS
        self.positions = torch.cat([centers[:, None].expand(-1, len(_DEPTHS), -1), field_rows[..., None]], -1)
        self.deflections = centers[:, :1] - field_rows
        self._step = float(factor[2, 2] * (_DEPTHS[1] - _DEPTHS[0]))
        self.min_width = _EDGE_WIDTH_FACTOR * math.hypot(self._step, bins.row_bin)
        hermite = _evaluate_hermite(whitened)
        self._bin_terms = hermite[:, 0, _EXPONENTS[:, 0]] * hermite[:, 1, _EXPONENTS[:, 1]]
        self._depth_terms = _evaluate_hermite(_DEPTHS)
        self._masks = self._sample_masks(geometry, columns.flatten(), field_rows)

    def adopt_spot(self, vector: Tensor, voxels: SpotVoxels, ridges: Iterable[float]) -> Iterator[Tensor]:
        """Yield `vector` with the polynomial that matches `voxels`, for each of the `ridges` on its high orders."""
        whitened = (voxels.positions[::3, ::2].flatten(0, 1) - self._mean) @ self._whitening
        hermite = _evaluate_hermite(whitened).permute(1, 2, 0)
        terms = (hermite[0, _EXPONENTS[:, 0]] * hermite[1, _EXPONENTS[:, 1]] * hermite[2, _EXPONENTS[:, 2]]).double()
        weights, target = voxels.weights[::3, ::2].flatten(), voxels.log_intensity[::3, ::2].flatten()
        weighted = terms * (weights / weights.max() + _TAIL_WEIGHT * (whitened.norm(dim=1) < _DEPTHS[-1]))
        gram, moments = weighted @ terms.T, weighted @ target.double()
        for ridge in ridges:
            adopted = vector.clone()
            adopted[SHAPE] = torch.linalg.solve(gram + (ridge * IS_HIGH_ORDER + _MIN_RIDGE).diag(), moments)
            brightness = self.predict(adopted, self.render(adopted)).sum() / self.values.sum()
            adopted[SHAPE.start] -= brightness.log().nan_to_num(0, 0, 0)
            yield adopted

    def get_voxels(self, vector: Tensor) -> SpotVoxels:
        """Return the spot of `vector`."""
        inside = (self.positions[..., 2] > -1) & (self.positions[..., 2] < len(self.bins.swept.mask))
        return SpotVoxels(self.positions, self._evaluate_polynomial(vector), self.render(vector) * inside + _MIN_WEIGHT)

    def render(self, vector: Tensor) -> Tensor:
        """Return (n, N): the intensity."""
        rise, fall = self._get_edge_distances(vector).sigmoid()
        return self._evaluate_polynomial(vector).clamp(*_LOG_RANGE).exp() * rise * fall

    def predict(self, vector: Tensor, intensity: Tensor) -> Tensor:
        """Return (n,): the bins."""
        projections = (self._masks @ intensity[..., None])[..., 0]
        change = (vector[RIG] - self._rig).float()
        columns = self._list_rig_derivatives(projections)
        return projections[:, 0] + columns @ change + columns[:, -2:] @ self._linear_terms

    def compute_jacobian(self, vector: Tensor, intensity: Tensor) -> Tensor:
        """Return (n, P): the derivatives of `predict`, without those of its small terms."""
        light = self._masks[:, 0] * intensity
        distances = self._get_edge_distances(vector)
        slopes = light * (-distances).sigmoid()
        by_edge = slopes.sum(-1).T * torch.tensor([-1, 1]) / vector[WIDTHS].exp().float()
        by_shape = self._bin_terms * (light @ self._depth_terms)[:, _EXPONENTS[:, 2]]
        by_rig = self._list_rig_derivatives((self._masks @ intensity[..., None])[..., 0])
        return torch.cat([by_rig, by_edge, -(slopes * distances).sum(-1).T, by_shape], 1)

    def _list_rig_derivatives(self, projections: Tensor) -> Tensor:
        """Return (n, 7), in the order of `PARAMETER_NAMES`."""
        image = projections[:, 0].view(self.bins.level.shape)
        curvature = _compute_blur_derivative(image, 1).flatten() / self.bins.column_bin**2
        # `spread` is ∇mask · ∇scene: the blur of the product less that of the mask. The scene absorbs its own.
        others = torch.stack([curvature, curvature - projections[:, -1], torch.ones_like(curvature)], 1)
        return torch.cat([projections[:, 1:-1], others], 1)

    def _evaluate_polynomial(self, vector: Tensor) -> Tensor:
        return self._bin_terms @ (vector[SHAPE].float()[:, None] * self._depth_terms.T[_EXPONENTS[:, 2]])

    def _get_edge_distances(self, vector: Tensor) -> Tensor:
        """Return (2, n, N): how far each sample lies inside the rise and the fall, in their widths."""
        (start, end), (rise_width, fall_width) = (
            vector[EDGES].tolist(),
            vector[WIDTHS].clamp(*_LOG_WIDTH_RANGE).exp().tolist(),
        )
        distances = [(self.deflections - start) / rise_width, (end - self.deflections) / fall_width]
        return torch.stack(distances).clamp(_LOG_RANGE[0], -_LOG_RANGE[0])

    def _sample_masks(self, geometry: SweepGeometry, columns: Tensor, field_rows: Tensor) -> Tensor:
        """Return (n, 6, N): the table of `_tabulate_masks` at the samples, each times the rows that it stands for."""
        swept, margin = self.bins.swept, STENCIL_RADIUS + self.bins.column_bin  # zeros stand for all that lies outside
        transform = FieldTransform.from_geometry(geometry, swept.mask.shape)
        mask = blur_images(transform.resample_mask(swept.mask, swept.blur), geometry.defocus**2)
        table = _tabulate_masks(F.pad(mask, (margin,) * 4), self._step, self.bins.column_bin)
        height, width, _ = table.shape
        rows = (field_rows + transform.padding[0] + margin).clamp(0, height - 1.001)
        indices = rows.long() * width + (columns + transform.padding[1] + margin).clamp(0, width - 1)[:, None]
        above, below = (F.embedding(each, table.flatten(0, 1)) for each in (indices, indices + width))
        masks = above.lerp_(below, rows.frac()[..., None]).mT.contiguous()
        masks[:, 2] *= math.radians(1) * (self.deflections - swept.origin[0])  # a tilt is an offset that grows in time
        return masks * self._step


def _tabulate_masks(mask: Tensor, row_step: float, column_bin: int) -> Tensor:
    """Return (h, w, 6): the binned mask, its derivatives by offset (twice), rotation, magnification and blur."""
    height, width = mask.shape
    rows, columns = torch.arange(height), torch.arange(width)
    if row_step > 1:  # against aliasing; the scene absorbs the smoothing
        mask = F.normalize(compute_gaussian_kernel(rows, row_step / 2), p=1) @ mask
    padded = F.pad(mask, (STENCIL_RADIUS, STENCIL_RADIUS))
    changes = differentiate_mask(padded, rows[:, None] - (height - 1) / 2, columns - (width - 1) / 2)
    binned, _, by_offset, by_rotation, by_magnification, _ = changes.unfold(2, column_bin, 1).mean(-1)
    by_blur = _compute_blur_derivative(binned, column_bin) / column_bin**2
    return torch.stack([binned, by_offset, by_offset, by_rotation, by_magnification, by_blur], -1)


def _compute_blur_derivative(image: Tensor, spacing: int) -> Tensor:
    """Return half the second derivative across the columns, in steps of `spacing`; 0 in the outermost of them."""
    far_left, left, center, right, far_right = image.unfold(1, image.shape[1] - 4 * spacing, spacing).unbind(1)
    return F.pad((16 * (left + right) - far_left - far_right - 30 * center) / 24, (2 * spacing, 2 * spacing))


def _evaluate_hermite(values: Tensor) -> Tensor:
    """Return (..., degree + 1): the Hermite polynomials that are orthonormal under a standard normal weight."""
    terms = [torch.ones_like(values), values]
    for degree in range(1, _DEGREE):
        terms.append((values * terms[-1] - math.sqrt(degree) * terms[-2]) / math.sqrt(degree + 1))
    return torch.stack(terms, -1)
