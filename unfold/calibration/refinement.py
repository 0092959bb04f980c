"""Gauss-Newton steps from a coarse geometry to the most likely one."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unfold.calibration.geometry import SweepGeometry
from unfold.calibration.scene_prior import ScenePrior
from unfold.calibration.swept_image import SweptImage
from unfold.calibration.tiles import FINE_BINS_PER_DEPTH, TileLayout

# The parameter vector is a `SweepGeometry` with the square of the defocus, then `spread`, then the background over the
# peak. The optics blur mask · scene, which differs from blurred mask · scene by spread · ∇mask · ∇scene, where `spread`
# is the blur's variance. Left out, that term makes the code under a small spot look demagnified.
PARAMETER_NAMES = (*SweepGeometry._fields, "spread", "background")
PRIOR_WIDTHS = np.array([20, 3.0, 0.6, 0.012, 1.4, 8.0, 1.4])  # the standard deviations of the parameters among rigs
# The scene is not the Gaussian process that it is fitted as, so estimates scatter more than the likelihood says.
VARIANCE_INFLATION = 2.0
_TILE_SHAPE, _TILE_COUNT = (20, 18), 6
_MAX_STEPS = 12
_MAX_STEP_LENGTH = 0.7  # pixels
_CONVERGED_STEP_LENGTH = 0.015  # pixels
# Unbounded, the error term can explain a small signal before the envelope has found its time, and the mask drops out.
_MAX_SMALL_ERROR_WEIGHT = 3e-3
STENCIL_RADIUS = 2  # columns


class GeometryFit(NamedTuple):
    """The most likely parameters of one shot."""

    parameters: np.ndarray  # in the order of `PARAMETER_NAMES`
    information: np.ndarray  # the inverse covariance of `parameters`, from the data alone
    peak: float  # the counts that a background of 1 stands for
    strictness: float = 1.0  # the factor on the evidence that a deviation from the nominal geometry needs


def to_parameters(geometry: SweepGeometry) -> np.ndarray:
    """Return the parameter vector of `geometry`, without spread and background."""
    return np.array([*geometry._replace(defocus=geometry.defocus**2), 0.0, 0.0])


def to_geometry(parameters: np.ndarray) -> SweepGeometry:
    """Invert `to_parameters`."""
    geometry = SweepGeometry(*parameters[:-2].tolist())
    return geometry._replace(defocus=math.sqrt(max(geometry.defocus, 0)))


def create_layout(swept: SweptImage, geometry: SweepGeometry) -> TileLayout:
    """Return the tiles on which a geometry is refined."""
    layout = TileLayout(swept, geometry, _TILE_SHAPE, _TILE_COUNT)
    if not layout.is_small:
        return layout
    return TileLayout(swept, geometry, _TILE_SHAPE, _TILE_COUNT, refines_small=True, bins_per_depth=FINE_BINS_PER_DEPTH)


def refine_geometry(
    layout: TileLayout, start: SweepGeometry, nominal: SweepGeometry, free: Collection[str]
) -> GeometryFit:
    """Fit the `free` parameters, the scene's envelope and its covariance in turn, from `start`."""
    prior, parameters = ScenePrior(layout, start), to_parameters(start)
    if layout.is_small and not layout.swept.is_cropped:  # a crop is rarely displaced, so it takes no such risk
        prior.max_error_weight = _MAX_SMALL_ERROR_WEIGHT
    is_free = np.isin(PARAMETER_NAMES, [*free, "spread"])
    precision = VARIANCE_INFLATION * np.diag(PRIOR_WIDTHS**-2.0)
    is_variance = np.isin(PARAMETER_NAMES, ["defocus", "spread"])
    for index in range(_MAX_STEPS):
        gradient, information = _linearize(layout, prior, parameters)
        gradient -= precision @ (parameters - to_parameters(nominal))
        step = solve_subset(information + precision, gradient, is_free)
        is_held = np.zeros_like(is_free)
        while (is_negative := is_variance & (parameters + step < 0)).any():
            is_held |= is_negative
            step = solve_subset(information + precision, gradient, is_free & ~is_held)
            step[is_held] = -parameters[is_held]
        # The length of a step is the offset that would change the prediction as much.
        length = math.sqrt(max(step @ information @ step, 0) / (information[0, 0] + 1e-9))
        parameters = parameters + step * min(1, _MAX_STEP_LENGTH / (length + 1e-9))
        if length < _CONVERGED_STEP_LENGTH and (index >= 3 or information[0, 0] > _CONVERGED_STEP_LENGTH**-2):
            break
    return GeometryFit(parameters, information, layout.peak)


def _linearize(layout: TileLayout, prior: ScenePrior, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and the Gauss-Newton Hessian of the log-likelihood, and update `prior`."""
    geometry = to_geometry(parameters)
    values, valid = layout.sample_image(geometry)
    prior.set_data(values - parameters[-1], valid)
    basis, derivatives = _differentiate_basis(layout, geometry, prior.envelope)
    basis = basis + parameters[-2] * derivatives[-1]
    posterior = prior.condition(basis)
    dual = posterior.get_dual()
    field = prior.get_field(posterior, dual)
    derivatives = (derivatives * prior.get_envelope(basis)).flatten(2, 3)
    # The prediction is differentiated, not the data, whose noise would damp every step.
    jacobian = torch.cat([(derivatives * field).sum(-1).permute(1, 2, 0), torch.ones_like(dual)], -1)
    gradient = (jacobian * dual).sum((0, 1))
    # The determinant's part. Without it, the fit favors the smoother code of a magnified mask.
    precision = posterior.compute_precision()
    gradient[:-1] -= (derivatives * ((precision * prior.space_kernel) @ posterior.weighted_features)).sum((1, 2, 3))
    whitened = torch.linalg.solve_triangular(posterior.cholesky, jacobian, upper=False).double()
    prior.update_hyperparameters(posterior, dual, precision)
    prior.update_envelope(basis, field)
    return gradient.double().numpy(), (whitened.mT @ whitened).sum(0).numpy()


def _differentiate_basis(layout: TileLayout, geometry: SweepGeometry, envelope: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the basis (S, R, C, J), and its derivatives by the parameters of the geometry and by `spread`."""
    changes = differentiate_mask(layout.sample_mask(geometry, STENCIL_RADIUS), *layout.get_grid_coordinates(0))
    basis, by_row, by_offset, *others = layout.project(changes)
    logarithm = torch.zeros_like(basis) if envelope is None else (envelope + 1e-12).log()
    by_spread = (
        by_row * _differentiate(logarithm, 1) / layout.row_bin
        - by_offset * _differentiate(logarithm, 2) / layout.column_bin
    )
    by_tilt = by_offset * math.radians(1) * (layout.knot_deflections - layout.swept.origin[0])
    return basis, torch.stack([by_offset, by_tilt, *others, by_spread])


def differentiate_mask(masks: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return (6, ..., h, w): the mask, and its derivatives by row, offset, rotation, magnification and defocus².

    `masks` has `STENCIL_RADIUS` more columns on each side. `rows` and `columns` are relative to the field's center.
    """
    far_left, left, mask, right, far_right = masks.unfold(-1, masks.shape[-1] - 2 * STENCIL_RADIUS, 1).unbind(-2)
    across, along = (8 * (right - left) - (far_right - far_left)) / 12, _differentiate(mask, -2)
    by_rotation, by_magnification = (
        math.radians(1) * (across * rows - along * columns),
        -(across * columns + along * rows),
    )
    return torch.stack([mask, along, -across, by_rotation, by_magnification, (left + right) / 2 - mask])


def _differentiate(values: Tensor, axis: int) -> Tensor:
    return torch.gradient(values, dim=axis)[0] if values.shape[axis] > 1 else torch.zeros_like(values)


def solve_subset(matrix: np.ndarray, target: np.ndarray, subset: np.ndarray) -> np.ndarray:
    """Solve `matrix` x = `target` in the rows and columns of the bool array `subset`; x is 0 elsewhere."""
    solution = np.zeros_like(target)
    solution[subset] = np.linalg.solve(matrix[np.ix_(subset, subset)], target[subset])
    return solution
