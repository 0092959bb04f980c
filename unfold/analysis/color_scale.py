"""Color scales that a few artifacts cannot set."""

from typing import NamedTuple

import numpy as np

from unfold.analysis.maps import TimeMaps
from unfold.analysis.traces import estimate_bright_level
from unfold.errors import InputError
from unfold.io.units import choose_unit

MAP_TITLES = {
    "arrival": "Arrival time",
    "lifetime": "Lifetime",
    "peak": "Peak",
    "arrival_error": "Error of the arrival time",
    "lifetime_error": "Error of the lifetime",
}
_SIGNAL_FRACTION = 0.2  # of the bright level; fainter pixels have the least reliable times
_LOW_PERCENTILE, _HIGH_PERCENTILE = 1, 99


class ScaledImage(NamedTuple):
    """An image (H, W) in display units, and how to color it."""

    values: np.ndarray
    title: str
    unit: str
    colormap: str
    low: float
    high: float


def choose_display_unit(values: np.ndarray, unit: str) -> tuple[str, float]:
    """Return a prefixed unit that suits `values` in seconds or meters, and its size. Other units are kept."""
    return choose_unit(float(np.abs(values).max(initial=0)) or 1.0, unit) if unit in ("s", "m") else (unit, 1.0)


def scale_map(maps: TimeMaps, name: str) -> ScaledImage:
    """Return the map `name`, with a color range that spans the values of the bright pixels."""
    if name not in MAP_TITLES:
        raise InputError(f"unknown map {name!r}; choose from {', '.join(MAP_TITLES)}")
    values, level = getattr(maps, name), estimate_bright_level(maps.peak)
    if name == "peak":
        return ScaledImage(values, MAP_TITLES[name], "counts", "inferno", 0.0, level)
    reliable = values[np.isfinite(values) & (maps.peak > _SIGNAL_FRACTION * level)]
    limits = np.percentile(reliable, [_LOW_PERCENTILE, _HIGH_PERCENTILE]) if reliable.size else np.array([0.0, 1.0])
    unit, size = choose_display_unit(limits, maps.unit)
    is_error = name.endswith("_error")
    low, high = (0.0 if is_error else limits[0] / size), limits[1] / size
    colormap = "cividis" if is_error else "viridis"
    return ScaledImage(values / size, MAP_TITLES[name], unit, colormap, low, high if high > low else low + 1)


def scale_fit_images(measured: np.ndarray, predicted: np.ndarray) -> list[ScaledImage]:
    """Return a streak image (NaN where invalid), its prediction, and their difference."""
    residual, level = measured - predicted, estimate_bright_level(np.nan_to_num(measured))
    spread = float(np.nanpercentile(np.abs(residual), _HIGH_PERCENTILE)) or 1.0
    return [
        ScaledImage(measured, "Streak image", "counts", "gray", 0.0, level),
        ScaledImage(predicted, "Prediction", "counts", "gray", 0.0, level),
        ScaledImage(residual, "Residual", "counts", "RdBu_r", -spread, spread),
    ]
