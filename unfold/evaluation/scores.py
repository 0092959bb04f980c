"""An experiment's scores, and the tables and curves that summarize them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unfold.evaluation.plots import Curve, plot_curves
from unfold.evaluation.tables import Bold, Table

_TITLES = {"psnr": "PSNR (dB)", "ssim": "SSIM", "seconds": "seconds", "megabytes": "peak memory (MB)"}
_DECIMALS = {"psnr": 2, "ssim": 3, "seconds": 2, "megabytes": 0}


class Score(NamedTuple):
    """One reconstruction. The field names are the columns of scores.csv."""

    model: str  # its label
    scene: str
    frames: int
    mask: str
    peak: float | None
    compression: float
    psnr: float
    ssim: float
    seconds: float
    megabytes: float
    ran: str  # the model's name or file; for `auto`, the one that it selected
    weights: str | None  # the file that replaced the model's own weights

    @property
    def label(self) -> str:
        """The model's name in tables and figures."""
        return self.model if self.weights is None else f"{self.model} + {Path(self.weights).name}"

    @property
    def condition(self) -> str:
        """The shot's settings other than its scene."""
        noise = f"{self.peak:g} counts" if self.peak else "clean"
        return f"{self.frames} frames, {self.mask}, {noise}"


def tabulate_scores(scores: Sequence[Score]) -> Table:
    """Return a table with a row for each score."""
    rows = [[round(cell, 4) if isinstance(cell, float) else cell for cell in score] for score in scores]
    return Table("", Score._fields, rows)


def summarize_scores(scores: Sequence[Score]) -> list[Table]:
    """Return a table per quantity: models against scenes or, for several conditions, conditions against models."""
    by_scene = len({score.condition for score in scores}) == 1
    groups = _group_scores(scores, lambda s: (s.label, s.scene) if by_scene else (s.condition, s.label))
    row_names, column_names = (list(dict.fromkeys(names)) for names in zip(*groups, strict=True))
    header = ["model", *column_names, "mean"] if by_scene else ["shot", *column_names]
    tables = []
    for field, title in _TITLES.items():
        means = np.array([[_compute_mean(groups[row, column], field) for column in column_names] for row in row_names])
        if by_scene:
            means = np.column_stack([means, means.mean(1)])
        cells = _format_cells(means, field, model_axis=0 if by_scene else 1)
        tables.append(Table(title, header, [[name, *row] for name, row in zip(row_names, cells, strict=True)]))
    return tables


def _format_cells(values: np.ndarray, field: str, model_axis: int) -> list[list[str]]:
    """Return the values as text. If several models are compared in quality, the best one's is bold."""
    decimals = _DECIMALS[field]
    values = values.round(decimals)
    is_compared = field in ("psnr", "ssim") and values.shape[model_axis] > 1
    is_best = (values == values.max(model_axis, keepdims=True)) & is_compared
    return [
        [(Bold if best else str)(f"{value:.{decimals}f}") for value, best in zip(*rows, strict=True)]
        for rows in zip(values, is_best, strict=True)
    ]


def plot_compression(path: Path, scores: Sequence[Score]) -> None:
    """Write a figure of each model's quality and time against the compression ratio."""
    groups = _group_scores(scores, lambda score: (score.label, score.frames))
    frame_counts = sorted({score.frames for score in scores})

    def compute_curve(label: str, field: str) -> Curve:
        points = [groups[label, frame_count] for frame_count in frame_counts]
        return [_compute_mean(p, "compression") for p in points], [_compute_mean(p, field) for p in points]

    labels = dict.fromkeys(score.label for score in scores)
    panels = {
        _TITLES[field]: {label: compute_curve(label, field) for label in labels}
        for field in ("psnr", "ssim", "seconds")
    }
    plot_curves(path, panels, "compression ratio", logarithmic=["seconds"])


def _group_scores(
    scores: Sequence[Score], get_key: Callable[[Score], tuple[str, Hashable]]
) -> dict[tuple, list[Score]]:
    groups = defaultdict(list)
    for score in scores:
        groups[get_key(score)].append(score)
    return groups


def _compute_mean(scores: Sequence[Score], field: str) -> float:
    return float(np.mean([getattr(score, field) for score in scores]))
