"""The report's images, as data URLs. Maps are plain PNGs that the page labels, which is far faster than a figure."""

import base64
import io
from collections.abc import Mapping
from functools import cache

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image

from unfold.analysis.color_scale import ScaledImage

_MAX_SIDE = 512
_LEVEL_COUNT = 255  # the last entry of the palette is for NaN
_NAN_COLOR = bytes([217, 217, 217])
_LOG_AXIS_RANGE = 300


def encode_image(scaled: ScaledImage, max_side: int = _MAX_SIDE) -> str:
    """Return the colored image, reduced to at most `max_side` pixels a side."""
    fractions = ((scaled.values - scaled.low) / (scaled.high - scaled.low)).clip(0, 1)
    levels = np.nan_to_num(np.rint(fractions * (_LEVEL_COUNT - 1)), nan=_LEVEL_COUNT)
    image = Image.fromarray(levels.astype(np.uint8))
    image.putpalette(_get_palette(scaled.colormap))
    image.thumbnail((max_side, max_side))
    buffer = io.BytesIO()
    image.save(buffer, "png", compress_level=3)
    return _to_data_url(buffer)


def encode_color_bar(colormap: str) -> str:
    """Return a horizontal ramp through `colormap`."""
    return encode_image(ScaledImage(np.linspace(0, 1, _LEVEL_COUNT)[None], "", "", colormap, 0, 1))


def encode_traces(times: np.ndarray, time_unit: str, traces: Mapping[str, np.ndarray]) -> str:
    """Return a plot of `traces` on a linear and on a logarithmic axis."""
    figure = Figure((11, 3.4))
    linear, logarithmic = figure.subplots(1, 2, gridspec_kw={"left": 0.07, "right": 0.73, "bottom": 0.15, "top": 0.95})
    peak = max(max(trace.max() for trace in traces.values()), 0) or 1
    logarithmic.set(yscale="log", ylim=(peak / _LOG_AXIS_RANGE, 1.5 * peak))
    logarithmic.yaxis.set_major_formatter("{x:g}")  # typesetting powers of ten is slow
    logarithmic.minorticks_off()
    for panel in linear, logarithmic:
        for name, trace in traces.items():
            panel.plot(times, trace, label=name)
        panel.set_xlabel(f"time ({time_unit})")
    linear.set_ylabel("mean counts")
    figure.legend(handles=linear.get_lines(), loc="upper right", frameon=False)
    return _encode_figure(figure)


def encode_curve(times: np.ndarray, time_unit: str, values: np.ndarray, errors: np.ndarray, label: str) -> str:
    """Return a plot of `values` with a band of ± `errors`."""
    figure = Figure((5.3, 3))
    panel = figure.add_axes((0.16, 0.17, 0.81, 0.78), xlabel=f"time ({time_unit})", ylabel=label)
    panel.plot(times, values)
    panel.fill_between(times, values - errors, values + errors, alpha=0.3, linewidth=0)
    return _encode_figure(figure)


@cache
def _get_palette(colormap: str) -> bytes:
    return colormaps[colormap](np.linspace(0, 1, _LEVEL_COUNT), bytes=True)[:, :3].tobytes() + _NAN_COLOR


def _encode_figure(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return _to_data_url(buffer)


def _to_data_url(png: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
