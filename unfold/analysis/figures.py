"""Figures for a paper. Each function returns a Matplotlib figure, and needs no display."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from unfold.analysis.color_scale import (
    ScaledImage,
    choose_display_unit,
    scale_fit_images,
    scale_map,
)
from unfold.analysis.fit_result import SceneFit, is_per_frame
from unfold.analysis.maps import TimeMaps, time_maps
from unfold.analysis.time_axis import TimeAxis
from unfold.analysis.traces import estimate_bright_level
from unfold.errors import InputError
from unfold.inference.result import Result
from unfold.io.atomic import atomic_write
from unfold.io.limits import format_shape
from unfold.io.units import format_quantity

_COLUMN_WIDTH, _PAGE_WIDTH = 3.5, 7.2  # inches, as journals set one and two columns
_DOTS_PER_INCH = 300
_MONTAGE_COUNT, _MONTAGE_COLUMNS, _MAX_MONTAGE_COUNT = 8, 4, 64
_ACTIVE_FRACTION = 0.1  # of the brightest frame's sum; the default montage spans the frames above it
_MAX_BAR_FRACTION = 0.35  # of the image's width
_OUTLINE = [patheffects.withStroke(linewidth=1.5, foreground="black")]  # legible on any color


def plot_montage(result: Result, frames: Sequence[int] | None = None) -> Figure:
    """Draw frames side by side on one color scale, with time stamps and a scale bar.

    Args:
        result: A reconstruction. With a pixel size, the scale bar is a physical length.
        frames: The indices of up to 64 frames. By default, eight that span the event evenly.

    Returns:
        The figure. Its `savefig` writes PDF, SVG or PNG.

    Raises:
        InputError: A frame is not in the video.
    """
    video, axis = result.video, TimeAxis.from_times(result.times, len(result.video))
    if frames is None:
        sums = video.sum((1, 2))
        first, last = np.flatnonzero(sums >= min(_ACTIVE_FRACTION * sums.max(), sums.max()))[[0, -1]]
        frames = np.unique(np.linspace(first, last, _MONTAGE_COUNT).round().astype(int)).tolist()
    if not 0 < len(frames) <= _MAX_MONTAGE_COUNT or not all(0 <= index < len(video) for index in frames):
        raise InputError(f"frames must be 1 to {_MAX_MONTAGE_COUNT} indices from 0 to {len(video) - 1}")
    column_count = min(len(frames), max(_MONTAGE_COLUMNS, math.ceil(len(frames) ** 0.5)))
    row_count = math.ceil(len(frames) / column_count)
    aspect = np.clip(video.shape[1] / video.shape[2] * row_count / column_count, 0.2, 1.3)
    figure = Figure((_PAGE_WIDTH, 0.88 * _PAGE_WIDTH * aspect), _DOTS_PER_INCH, layout="compressed")
    panels = figure.subplots(row_count, column_count, squeeze=False).flatten()
    unit, size = choose_display_unit(axis.times, axis.unit)
    scale = ScaledImage(video[0], "", "counts", "inferno", 0.0, estimate_bright_level(video.max(0)))
    for panel, index in zip(panels, frames, strict=False):
        image = _draw_image(panel, scale._replace(values=video[index]))
        stamp = f"frame {index}" if result.times is None else f"{axis.times[index] / size:.4g} {unit}"
        panel.text(0.04, 0.96, stamp, color="white", va="top", transform=panel.transAxes, path_effects=_OUTLINE)
    for panel in panels[len(frames) :]:
        panel.set_axis_off()
    _draw_scale_bar(panels[0], result)
    figure.colorbar(image, ax=panels.tolist(), label="Intensity (counts)", aspect=15 * row_count)
    return figure


def plot_space_time(result: Result, line: Sequence[float] | None = None) -> Figure:
    """Draw an x–t diagram: the intensity along a line, against time.

    Args:
        result: A reconstruction. With a pixel size, distances are physical lengths.
        line: (row, column) of the start, then of the end, in pixels. By default, the row with the most signal.

    Returns:
        The figure. Its `savefig` writes PDF, SVG or PNG.

    Raises:
        InputError: The line has no length, or leaves the field.
    """
    from scipy.interpolate import interpn

    video, axis = result.video, TimeAxis.from_times(result.times, len(result.video))
    if line is None:
        row = int(video.sum((0, 2)).argmax())
        line = row, 0, row, video.shape[2] - 1
    ends = np.array(line, float).reshape(2, 2) if np.size(line) == 4 else np.zeros((2, 2))
    length = math.dist(*ends)
    if not (length > 0 and ends.min() >= 0 and np.all(ends <= np.subtract(video.shape[1:], 1))):
        raise InputError(
            f"line must be two different (row, column) points in the field of {format_shape(video.shape[1:])}"
        )
    points = np.linspace(ends[0], ends[1], math.ceil(length) + 1)
    diagram = interpn([np.arange(size) for size in video.shape[1:]], np.moveaxis(video, 0, 2), points).T

    pixel_size = _get_pixel_size(result)
    distances = np.linspace(0, length * (pixel_size or 1), len(points))
    length_unit, length_size = choose_display_unit(distances, "m" if pixel_size else "pixels")
    time_unit, time_size = choose_display_unit(axis.times, axis.unit)
    figure = Figure((_COLUMN_WIDTH, 0.8 * _COLUMN_WIDTH), _DOTS_PER_INCH, layout="constrained")
    panel = figure.subplots()
    limits = {"vmin": 0, "vmax": estimate_bright_level(video.max(0))}
    mesh = panel.pcolormesh(distances / length_size, axis.times / time_size, diagram, cmap="inferno", rasterized=True)
    mesh.set_clim(**limits)
    panel.set(xlabel=f"Distance ({length_unit})", ylabel=f"Time ({time_unit})")
    figure.colorbar(mesh, label="Intensity (counts)")
    return figure


def plot_map(result: Result, name: str, maps: TimeMaps | None = None) -> Figure:
    """Draw one map with a color bar and a scale bar. Gray pixels have no value.

    Args:
        result: A reconstruction. With a pixel size, the scale bar is a physical length.
        name: "arrival", "lifetime", "peak", "arrival_error" or "lifetime_error".
        maps: The result's `time_maps`, to save computing them again.

    Returns:
        The figure. Its `savefig` writes PDF, SVG or PNG.

    Raises:
        InputError: There is no such map.
    """
    scaled = scale_map(maps or time_maps(result), name)
    aspect = np.clip(scaled.values.shape[0] / scaled.values.shape[1], 0.5, 2)
    figure = Figure((_COLUMN_WIDTH, 0.78 * _COLUMN_WIDTH * aspect), _DOTS_PER_INCH, layout="compressed")
    panel = figure.subplots()
    figure.colorbar(_draw_image(panel, scaled), label=f"{scaled.title} ({scaled.unit})")
    _draw_scale_bar(panel, result)
    return figure


def plot_fit(fit: SceneFit) -> Figure:
    """Draw the streak image, the model's prediction, the residual, and each function of time with ±1 standard error.

    Args:
        fit: A result of `fit_scene`.

    Returns:
        The figure. Its `savefig` writes PDF, SVG or PNG.
    """
    names = [name for name in fit.parameters if is_per_frame(fit, name)]
    figure = Figure((_PAGE_WIDTH, _PAGE_WIDTH * (0.7 if names else 0.42)), _DOTS_PER_INCH, layout="constrained")
    top, *bottom = figure.subfigures(2 if names else 1, squeeze=False, height_ratios=[3, 2] if names else None)[:, 0]
    for panel, scaled in zip(top.subplots(1, 3), scale_fit_images(fit.measured, fit.predicted), strict=True):
        top.colorbar(_draw_image(panel, scaled), shrink=0.8)
        panel.set_title(f"{scaled.title} ({scaled.unit})", fontsize="medium")
    unit, size = choose_display_unit(fit.times, fit.time_unit)
    for index, name in enumerate(names, 1):
        panel, values, errors = bottom[0].add_subplot(1, len(names), index), fit.parameters[name], fit.errors[name]
        panel.plot(fit.times / size, values)
        panel.fill_between(fit.times / size, values - errors, values + errors, alpha=0.3, linewidth=0)
        panel.set(xlabel=f"Time ({unit})", ylabel=f"{name} ({fit.units[name]})".removesuffix(" ()").capitalize())
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` atomically, with text that stays editable in PDF and SVG."""
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"}), atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix.lower()[1:])


def _get_pixel_size(result: Result) -> float | None:
    return result.record.get("geometry", {}).get("pixel_size")


def _draw_image(panel: Axes, scaled: ScaledImage) -> AxesImage:
    panel.set(xticks=[], yticks=[])
    colormap = matplotlib.colormaps[scaled.colormap].with_extremes(bad="0.85")
    return panel.imshow(scaled.values, colormap, vmin=scaled.low, vmax=scaled.high, interpolation="nearest")


def _draw_scale_bar(panel: Axes, result: Result) -> None:
    """Add a bar whose length is 1, 2 or 5 times a power of ten."""
    pixel_size = _get_pixel_size(result)
    limit = _MAX_BAR_FRACTION * result.video.shape[2] * (pixel_size or 1)
    decade = 10.0 ** math.floor(math.log10(limit))
    length = max(factor * decade for factor in (1, 2, 5) if factor == 1 or factor * decade <= limit)
    label = format_quantity(length, "m") if pixel_size else f"{length:g} pixels"
    thickness = result.video.shape[1] / 60
    bar = AnchoredSizeBar(
        panel.transData,
        length / (pixel_size or 1),
        label,
        "lower right",
        pad=0.3,
        color="white",
        frameon=False,
        size_vertical=thickness,
        label_top=True,
    )
    for artist in (*bar.size_bar.get_children(), *bar.txt_label.get_children()):
        artist.set_path_effects(_OUTLINE)
    panel.add_artist(bar)
