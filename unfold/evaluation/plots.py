"""Figures for comparisons."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import matplotlib
import numpy as np
from matplotlib.figure import Figure

Curve = tuple[Sequence[float], Sequence[float]]  # x and y
_disable_math_text = matplotlib.rc_context({"text.parse_math": False})  # a $ in a name stays a $
_SHOWN_FRAME_COUNT = 4
_PANEL_INCHES = 1.7


@_disable_math_text
def plot_frames(
    file: Path | BinaryIO, videos: Mapping[str, np.ndarray], peak: float, streak: np.ndarray | None = None
) -> None:
    """Write a PNG with a row of frames for each titled video, all on the scale 0..peak, beside the streak image."""
    frame_count, height, width = next(iter(videos.values())).shape
    indices = np.unique(((np.arange(_SHOWN_FRAME_COUNT) + 0.5) * frame_count / _SHOWN_FRAME_COUNT).astype(int))
    streak_columns = 0 if streak is None else 2
    column_count = len(indices) + streak_columns
    row_inches = _PANEL_INCHES * min(height / width, 2) + 0.3
    figure = Figure((_PANEL_INCHES * column_count, len(videos) * row_inches), layout="constrained")
    grid = figure.add_gridspec(len(videos), column_count)
    panels = [
        (grid[row, streak_columns:], np.hstack(list(video[indices])), title, peak)
        for row, (title, video) in enumerate(videos.items())
    ]
    if streak is not None:
        panels.append((grid[:, :streak_columns], streak, "streak image", streak.max()))
    for position, image, title, maximum in panels:
        axes = figure.add_subplot(position)
        axes.imshow(image, cmap="gray", vmin=0, vmax=maximum)
        axes.set_title(title, fontsize=10, loc="left")
        axes.set_axis_off()
    figure.savefig(file, format="png", dpi=110)


def plot_curves(
    path: Path, panels: Mapping[str, Mapping[str, Curve]], x_label: str, logarithmic: Sequence[str] = ()
) -> None:
    """Write a PNG with a panel for each quantity and a line for each model. `logarithmic` names quantities."""
    figure = Figure((3.8 * len(panels), 3.3), layout="constrained")
    for axes, (quantity, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for name, (x, y) in lines.items():
            axes.plot(x, y, marker=".", label=name.replace("$", r"\$"))  # logarithmic ticks need math text
        axes.set(xlabel=x_label, ylabel=quantity, yscale="log" if quantity in logarithmic else "linear")
    figure.axes[0].legend(frameon=False, fontsize=8)
    figure.savefig(path, format="png", dpi=100)


@_disable_math_text
def plot_seed_scores(path: Path, scores: Mapping[str, Sequence[float]], title: str) -> None:
    """Write a PNG with each setting's scores as dots, one per seed, and their mean as a bar."""
    figure = Figure((6, 1.1 + 0.4 * len(scores)), layout="constrained")
    axes = figure.subplots()
    for row, values in enumerate(scores.values()):
        axes.plot(values, [row] * len(values), "o", color="C0", alpha=0.6)
        axes.plot(np.mean(values), row, "|", color="black", markersize=16)
    axes.set_yticks(range(len(scores)), list(scores))
    axes.set(xlabel="validation PSNR (dB)", ylim=(len(scores) - 0.5, -0.5))
    axes.set_title(title, fontsize=10)
    figure.savefig(path, format="png", dpi=100)
