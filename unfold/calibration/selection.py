"""Which parameters of a fitted geometry the data determine. The others keep their nominal values."""

import itertools
import math
from collections.abc import Collection, Sequence

import numpy as np

from unfold.calibration.geometry import SweepGeometry
from unfold.calibration.refinement import (
    PARAMETER_NAMES,
    PRIOR_WIDTHS,
    VARIANCE_INFLATION,
    GeometryFit,
    solve_subset,
    to_parameters,
)

_SYSTEMATIC_DISPLACEMENT = 0.02  # pixels: no estimate is taken to be more accurate
# The χ² by which a deviation must improve the fit. Imperfections come together: after one, the next is no surprise.
_FIRST_PENALTY, _FURTHER_PENALTY, _WHOLE_OFFSET_PENALTY = 6.5, 1.0, 4.0
_DEFOCUS_SIGNIFICANCE, _MIN_DEFOCUS = 3.0, 0.5  # standard errors, and pixels; a smaller estimate is not trusted
_BACKGROUND_SIGNIFICANCE, _MIN_BACKGROUND = 3.0, 0.005  # standard errors, and a fraction of the peak
_TILT = PARAMETER_NAMES.index("tilt")
_DECIMALS = {"offset": 2, "tilt": 3, "rotation": 3, "magnification": 4}


def select_geometry(
    fits: Sequence[GeometryFit], nominal: SweepGeometry, free: Collection[str]
) -> tuple[SweepGeometry, dict[str, float]]:
    """Return the simplest geometry that fits all shots, and the standard errors of the `free` parameters."""
    names = [name for name in SweepGeometry._fields if name in free]
    indices = [PARAMETER_NAMES.index(name) for name in names]
    origin = to_parameters(nominal)
    information, moment = np.diag(PRIOR_WIDTHS[indices] ** -2.0), np.zeros(len(indices))
    for fit in fits:
        precision = np.linalg.inv(_get_covariance(fit, free)[np.ix_(indices, indices)])
        information += precision - np.diag(PRIOR_WIDTHS[indices] ** -2.0)
        moment += precision @ (fit.parameters - origin)[indices]
    covariance = np.linalg.inv(information)
    deviations = dict(zip(names, covariance @ moment, strict=True))
    errors = dict(zip(names, np.sqrt(np.diag(covariance)).tolist(), strict=True))
    defocus = nominal.defocus
    if "defocus" in free:  # the last parameter, which is fitted as its square
        square, covariance = deviations.pop("defocus"), covariance[:-1, :-1]
        defocus = math.sqrt(square) if square > max(_MIN_DEFOCUS**2, _DEFOCUS_SIGNIFICANCE * errors["defocus"]) else 0.0
        errors["defocus"] = math.sqrt(defocus**2 + errors["defocus"]) - defocus
    selected = _select_deviations(deviations, np.linalg.inv(covariance), min(fit.strictness for fit in fits))
    values = {name: round(getattr(nominal, name) + value, _DECIMALS[name]) + 0.0 for name, value in selected.items()}
    return nominal._replace(**values, defocus=round(defocus, 2) if "defocus" in free else defocus), errors


def select_background(fit: GeometryFit, free: Collection[str]) -> float:
    """Return the fitted background level in counts, or 0 if it is not significant."""
    level, error = fit.parameters[-1], np.sqrt(_get_covariance(fit, free)[-1, -1])
    return float(level * fit.peak) if abs(level) > max(_BACKGROUND_SIGNIFICANCE * error, _MIN_BACKGROUND) else 0.0


def get_tilt_error(fit: GeometryFit, free: Collection[str]) -> float:
    """Return the standard error of the tilt, which is 0 unless it is `free`."""
    return math.sqrt(_get_covariance(fit, free)[_TILT, _TILT])


def replace_tilt(fit: GeometryFit, free: Collection[str], tilt: float, error: float) -> GeometryFit:
    """Return `fit` with a better estimate of the tilt. The parameters that are correlated with it follow."""
    covariance, information = _get_covariance(fit, free)[_TILT], fit.information.copy()
    information[_TILT, _TILT] += _get_variance_factor(fit) / error**2
    parameters = fit.parameters + covariance / covariance[_TILT] * (tilt - fit.parameters[_TILT])
    return fit._replace(parameters=parameters, information=information)


def _get_variance_factor(fit: GeometryFit) -> float:
    return VARIANCE_INFLATION + fit.information[0, 0] * _SYSTEMATIC_DISPLACEMENT**2


def _get_covariance(fit: GeometryFit, free: Collection[str]) -> np.ndarray:
    """Return the covariance of all parameters; it is 0 for those that were held."""
    information = fit.information / _get_variance_factor(fit)
    varied = np.ix_(*[np.isin(PARAMETER_NAMES, [*free, "spread"])] * 2)
    covariance = np.zeros_like(information)
    covariance[varied] = np.linalg.inv((information + np.diag(PRIOR_WIDTHS**-2.0))[varied])
    return covariance


def _select_deviations(estimates: dict[str, float], information: np.ndarray, strictness: float) -> dict[str, float]:
    """Return the deviations from the nominal values that have the least penalized χ² against `estimates`."""
    estimate = np.array(list(estimates.values()))
    # Each parameter is held at 0, or is free (None). The offset may also be held at whole pixels.
    options = [[0, None, round(value)] if name == "offset" else [0, None] for name, value in estimates.items()]
    best_cost, best = np.inf, estimate
    for choice in itertools.product(*options):
        is_free, deviations = (
            np.array([value is None for value in choice], bool),
            np.array([value or 0.0 for value in choice], float),
        )
        deviations += solve_subset(information, information @ (estimate - deviations), is_free)
        cost = (deviations - estimate) @ information @ (deviations - estimate) + _WHOLE_OFFSET_PENALTY * any(choice)
        if is_free.any():
            cost += strictness * _FIRST_PENALTY + _FURTHER_PENALTY * (is_free.sum() - 1)
        if cost < best_cost:
            best_cost, best = cost, deviations
    return dict(zip(estimates, best.tolist(), strict=True))
