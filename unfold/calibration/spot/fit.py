"""The most likely spot and geometry near one path."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unfold.calibration.geometry import SweepGeometry
from unfold.calibration.mask_statistics import estimate_edge_blur
from unfold.calibration.refinement import PARAMETER_NAMES, PRIOR_WIDTHS, GeometryFit, to_parameters
from unfold.calibration.spot.bins import LEVEL_SIGMA, SpotBins
from unfold.calibration.spot.model import (
    EDGES,
    IS_HIGH_ORDER,
    PARAMETER_COUNT,
    RIG,
    SHAPE,
    WIDTHS,
    SpotModel,
    SpotVoxels,
)
from unfold.calibration.spot.search import SpotPath
from unfold.calibration.tiles import compute_bin_variance
from unfold.numerics.filters import gaussian_blur
from unfold.numerics.levenberg_marquardt import Minimum, StoppingRule, minimize_cost
from unfold.physics.detector import Detector

_MODEL_ERROR, _ERROR_FLOOR = 0.02, 0.003  # of a bin's level, and of the peak
_RULE = StoppingRule(max_iterations=5, min_gain=1.0, min_relative_gain=0.002)
_MIN_ROUNDS, _MAX_ROUNDS = 3, 8
_INITIAL_CUT_FRACTION = 0.08  # of the light; an edge that starts further out is not drawn to a step
_MIN_ROUND_GAIN = 0.02  # of the misfit
_MAX_EARLY_MISFIT = 6.0  # after `_MIN_ROUNDS`; a fit that is worse does not recover
_INITIAL_MISFIT, _INITIAL_EDGE_WIDTH = 4.0, 1.5  # the latter in rows
_EDGE_PRIOR, _LOG_WIDTH_PRIOR, _LOW_ORDER_PRIOR, _HELD_PRIOR = 10.0, 0.4, 10.0, 1e-4  # standard deviations
_SPREAD_ERROR = 0.1  # pixels², of the blur that the mask's edges show
_INITIAL_HIGH_ORDER_PRECISION, _HIGH_ORDER_PRECISION_RANGE = 50.0, (1.0, 1e5)
# On the terms of high order when a spot moves to new voxels. Without it they may diverge there.
_EXACT_RIDGE, _PATH_RIDGE, _GAUSSIAN_RIDGE = 1e-5, 10.0, 1e4
_DEFOCUS, _SPREAD = PARAMETER_NAMES.index("defocus"), PARAMETER_NAMES.index("spread")
_MAX_STEP_WIDTH = 1.8  # of the narrowest edge that the samples resolve
_OUTER_FRACTION, _MIN_STEP_LEVEL = 0.1, 0.6  # of the light beside a step, and its level over that of the middle half
_MAX_STRAY_LEVEL = 0.012  # of the peak, where the spot has less
# Of the terms of high order. A spot that needs larger ones may use them to imitate a faint tail at the wrong time.
_MIN_GAUSSIAN_PRECISION = 500.0
_STEP_ROUNDING = 0.35  # frames; a frame in which a step lies is kept unless it is lit for less of its duration
_CUT_FRACTION, _FADE_MARGIN = 3e-4, 1.0  # of the light that may lie beyond a fading end, and rows that are added there
_EXTRAPOLATED_FRACTION = 3e-3  # the same, for a spot that is continued beyond a dim step


class SpotFit(NamedTuple):
    """A fitted spot.

    Attributes:
        misfit: The mean square of the residual over its expected standard deviation.
        window: The first frame and the stop of the event. They may lie beyond the frames of the image. None if
            the image holds faint light whose time the spot does not tell.
    """

    misfit: float
    geometry_fit: GeometryFit
    window: tuple[int, int] | None


def fit_spot(
    bins: SpotBins, path: SpotPath, nominal: SweepGeometry, free: Collection[str], detector: Detector
) -> SpotFit:
    """Fit a spot and the `free` parameters, from `path`. The voxels follow the spot from round to round."""
    problem = _SpotProblem(bins, path, nominal, free, detector)
    fits = [problem.improve() for _ in range(_MIN_ROUNDS)]
    while len(fits) < _MAX_ROUNDS and fits[-1].misfit < _MAX_EARLY_MISFIT:
        if abs(fits[-2].misfit - fits[-1].misfit) < _MIN_ROUND_GAIN * fits[-1].misfit:
            break
        fits.append(problem.improve())
    return min(fits[1:], key=lambda fit: fit.misfit)


class _SpotProblem:
    """The posterior of the parameter vector of `SpotModel`. `vector` and `voxels` hold the current estimate."""

    def __init__(
        self, bins: SpotBins, path: SpotPath, nominal: SweepGeometry, free: Collection[str], detector: Detector
    ) -> None:
        self.bins, self.free, self.voxels = bins, free, _render_path(bins, path)
        self.round_count, self.misfit = 0, _INITIAL_MISFIT
        variance = compute_bin_variance(detector, bins.level, bins.peak, bins.row_bin * bins.column_bin)
        self.weights = (variance + (_MODEL_ERROR * bins.level).square() + _ERROR_FLOOR**2).rsqrt().flatten()
        self.mean = torch.zeros(PARAMETER_COUNT, dtype=torch.float64)
        self.mean[RIG] = torch.from_numpy(to_parameters(nominal))
        # Under a spot, the blur after the mask looks like a magnification. So it is taken from the mask's edges.
        swept = bins.swept
        self.mean[_SPREAD] = estimate_edge_blur(swept.mask.numpy()) ** 2 + swept.blur**2 + (bins.column_bin**2 - 1) / 12
        self.mean[EDGES], self.mean[WIDTHS] = (
            self.voxels.find_quantiles(_INITIAL_CUT_FRACTION),
            math.log(_INITIAL_EDGE_WIDTH),
        )
        self.vector = self.mean.clone()
        self.vector[:_DEFOCUS] = torch.tensor(path.geometry[:_DEFOCUS])
        self.precision = torch.full_like(self.mean, _LOW_ORDER_PRIOR**-2)
        is_free = np.isin(PARAMETER_NAMES, list(set(free) - {"defocus"}))
        self.precision[RIG] = torch.from_numpy(np.where(is_free, PRIOR_WIDTHS, _HELD_PRIOR) ** -2.0)
        self.precision[EDGES], self.precision[WIDTHS] = _EDGE_PRIOR**-2, _LOG_WIDTH_PRIOR**-2
        self.precision[SHAPE][IS_HIGH_ORDER] = _INITIAL_HIGH_ORDER_PRECISION

    def improve(self) -> SpotFit:
        """Linearize the geometry anew, lower the cost, and fit the prior of the terms of high order."""
        model = SpotModel(self.bins, self.vector[RIG], self.voxels)
        self.mean[WIDTHS] = math.log(model.min_width)
        if "defocus" in self.free and self.round_count == _MIN_ROUNDS - 1:  # earlier, it could hide a misplaced spot
            self.precision[_DEFOCUS] = PRIOR_WIDTHS[_DEFOCUS] ** -2
        minimum = self._minimize(model)
        self.vector, self.voxels = minimum.vector, model.get_voxels(minimum.vector)
        prediction = model.predict(self.vector, minimum.state)
        residual = (model.values - prediction) * model.valid
        self.round_count, self.misfit = self.round_count + 1, float((residual * self.weights).square().mean())
        covariance = torch.linalg.inv(minimum.precision)
        # The evidence is highest at the number of terms that the data determine, over their sum of squares.
        determined = (1 - self.precision * covariance.diag())[SHAPE][IS_HIGH_ORDER].sum()
        high_order_precision = determined / self.vector[SHAPE][IS_HIGH_ORDER].square().sum()
        self.precision[SHAPE][IS_HIGH_ORDER] = high_order_precision.nan_to_num(1).clamp(*_HIGH_ORDER_PRECISION_RANGE)
        information = torch.linalg.inv(covariance[RIG, RIG]) - self.precision[RIG].diag()
        information[_SPREAD, _SPREAD] += _SPREAD_ERROR**-2
        geometry_fit = GeometryFit(self.vector[RIG].numpy(), information.numpy(), self.bins.peak)
        level, excess = gaussian_blur(torch.stack([prediction, residual]).view(2, *self.bins.level.shape), LEVEL_SIGMA)
        has_stray_light = (excess > level.clamp_min(_MAX_STRAY_LEVEL)).any()
        return SpotFit(self.misfit, geometry_fit, None if has_stray_light else self._find_window(model.min_width))

    def _minimize(self, model: SpotModel) -> Minimum:
        weights = self.weights * model.valid / math.sqrt(max(self.misfit, 1))

        def compute_residual(vector: Tensor, intensity: Tensor) -> Tensor:
            return ((model.predict(vector, intensity) - model.values) * weights).double()

        def evaluate(vector: Tensor) -> tuple[float, Tensor]:
            intensity = model.render(vector)
            cost = compute_residual(vector, intensity).square().sum() + self.precision @ (vector - self.mean).square()
            return float(cost.nan_to_num(math.inf)), intensity

        def linearize(vector: Tensor, intensity: Tensor) -> tuple[Tensor, Tensor]:
            jacobian = (model.compute_jacobian(vector, intensity) * weights[:, None]).double()
            gradient = compute_residual(vector, intensity) @ jacobian + self.precision * (vector - self.mean)
            return jacobian.T @ jacobian + self.precision.diag(), gradient

        ridges = _EXACT_RIDGE if self.round_count else _PATH_RIDGE, _GAUSSIAN_RIDGE
        starts = model.adopt_spot(self.vector, self.voxels, ridges)
        return minimize_cost(min(starts, key=lambda start: evaluate(start)[0]), evaluate, linearize, _RULE)

    def _find_window(self, min_width: float) -> tuple[int, int] | None:
        shear, edges = self.bins.swept.shear, self.vector[EDGES]
        is_step = self.vector[WIDTHS].exp() < _MAX_STEP_WIDTH * min_width
        # The ends of a spot that fades are hidden under its middle, so a step can cut them at little cost.
        outer, inner = (self.voxels.find_quantiles(fraction) for fraction in (_OUTER_FRACTION, 0.25))
        is_dim = _OUTER_FRACTION / (outer - edges).abs() < _MIN_STEP_LEVEL * 0.5 / inner.diff()
        if (is_dim | ~is_step).any() and self.precision[SHAPE][IS_HIGH_ORDER].max() < _MIN_GAUSSIAN_PRECISION:
            return None
        ends = self.voxels.find_quantiles(_CUT_FRACTION)
        uncut = self.voxels._replace(weights=self.voxels.log_intensity.clamp(max=0).exp())
        start, end = torch.cat([ends, uncut.find_quantiles(_EXTRAPOLATED_FRACTION)[is_dim]]).aminmax()
        first, last = math.floor((start - _FADE_MARGIN) / shear), math.ceil((end + _FADE_MARGIN) / shear)
        (rise, fall), (has_rise, has_fall) = edges.tolist(), is_step & ~is_dim
        if has_rise:
            first = max(first, math.floor(rise / shear + 0.5 + _STEP_ROUNDING))
        if has_fall:
            last = min(last, math.ceil(fall / shear - 0.5 - _STEP_ROUNDING))
        return first, last + 1


def _render_path(bins: SpotBins, path: SpotPath) -> SpotVoxels:
    """Return a spot with the level of the image, at the rows of `path`."""
    columns = bins.sample_image(path.geometry)[2] + (bins.column_bin - 1) / 2
    depths = torch.linspace(-3, 3, 13)
    axes = bins.rows[..., None], columns[..., None], path.centers[..., None] + path.height * depths
    log_intensity = ((bins.level + _ERROR_FLOOR).log()[..., None] - depths.square() / 2).flatten(0, 1)
    return SpotVoxels(torch.stack(torch.broadcast_tensors(*axes), -1).flatten(0, 1), log_intensity, log_intensity.exp())
