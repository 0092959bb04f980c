"""The outcome of `fit_scene`, in physical units."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from unfold.analysis.scenes.base import Quantity
from unfold.analysis.time_axis import TimeAxis
from unfold.io.units import choose_unit

_MAX_LISTED_VALUES = 16  # a longer array is summarized by its range


@dataclass(frozen=True, eq=False)
class SceneFit:
    """What `fit_scene` returns.

    Attributes:
        scene: The name of the model.
        parameters: The fitted values by name: numbers, or arrays with one value per frame or per region.
        errors: Their standard errors, which include the calibration's. A fixed value has an error of 0.
        units: The unit of each, such as "m/s" or "pixels/frame".
        reduced_chi_squared: The goodness of fit. It is about 1 or less if the model describes the shot.
        warnings: Why the parameters are not valid. Empty if they are.
        times: (T,), the time of each frame, in `time_unit`.
        time_unit: "s", or "frames" without a time axis.
        measured: The calibrated streak image in counts, as far as it was fitted. NaN at pixels that were left out.
        predicted: The model's image of the same pixels.
    """

    scene: str
    parameters: dict[str, Any]
    errors: dict[str, Any]
    units: dict[str, str]
    reduced_chi_squared: float
    warnings: list[str]
    times: np.ndarray = field(repr=False)
    time_unit: str = field(repr=False)
    measured: np.ndarray = field(repr=False)
    predicted: np.ndarray = field(repr=False)

    @property
    def describes_shot(self) -> bool:
        """Whether the fit converged and explains the streak image within its noise."""
        return not self.warnings

    def summary(self) -> str:
        """Return one line for the goodness of fit and one for each warning and parameter."""
        lines = [f"{self.scene}: reduced chi-squared {self.reduced_chi_squared:.2f}"]
        lines += [f"warning: {warning}" for warning in self.warnings]
        return "\n".join(lines + [f"{name}: {format_parameter(self, name)}" for name in self.parameters])


def convert_units(
    quantities: Mapping[str, Quantity], errors: Mapping[str, Tensor], axis: TimeAxis, pixel_size: float | None
) -> tuple[dict[str, Any], dict[str, Any], dict[str, str]]:
    """Return values, errors and unit names. A speed is in m/s only with both a pixel size and a time axis."""
    conversions = {
        "length": (pixel_size, "m") if pixel_size else (1.0, "pixels"),
        "time": (axis.interval, axis.unit),
        "duration": (axis.interval, axis.unit),
        "speed": (pixel_size / axis.interval, "m/s") if pixel_size and axis.unit == "s" else (1.0, "pixels/frame"),
    }
    values, converted_errors, units = {}, {}, {}
    for name, (value, dimension, _) in quantities.items():
        factor, units[name] = conversions.get(dimension, (1.0, dimension))
        origin = axis.origin if dimension == "time" else 0.0
        values[name] = _to_python(origin + factor * value.double())
        converted_errors[name] = _to_python(factor * errors[name].double())
    return values, converted_errors, units


def is_per_frame(fit: SceneFit, name: str) -> bool:
    """Return whether the parameter `name` is a function of time."""
    return np.shape(fit.parameters[name]) == fit.times.shape and name in ("intensity", "phase")


def format_parameter(fit: SceneFit, name: str) -> str:
    """Return a parameter as in `2.004 ± 0.012 ps`."""
    values, errors, unit = np.ravel(fit.parameters[name]), np.ravel(fit.errors[name]), fit.units[name]
    if unit in ("s", "m"):
        unit, factor = choose_unit(float(np.abs(values).max()), unit)
        values, errors = values / factor, errors / factor
    if is_per_frame(fit, name) or len(values) > _MAX_LISTED_VALUES:
        return f"{len(values)} values from {values.min():.4g} to {values.max():.4g} {unit}".strip()
    return f"{', '.join(map(_format_value, values, errors))} {unit}".strip()


def _format_value(value: float, error: float) -> str:
    """Round `value` to the second significant digit of `error`."""
    if not 0 < error < math.inf or not math.isfinite(value):
        return f"{value:.4g}"
    magnitude = math.floor(math.log10(max(abs(value), error)))
    power = magnitude if abs(magnitude) > 3 else 0
    decimals = max(0, power + 1 - math.floor(math.log10(error)))
    text = f"{value / 10**power:.{decimals}f} ± {error / 10**power:.{decimals}f}"
    return f"({text})e{power}" if power else text


def _to_python(value: Tensor) -> float | np.ndarray:
    return value.numpy() if value.ndim else float(value)
