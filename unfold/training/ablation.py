"""A grid of training runs, summarized in tables and a plot."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from unfold.config.experiment import Study
from unfold.config.loading import find_config, read_config_chain
from unfold.config.schema import Config
from unfold.errors import InputError, wrap_read_errors
from unfold.evaluation.plots import plot_seed_scores
from unfold.evaluation.tables import TABLE_FILES, Bold, Table, write_tables
from unfold.inference.ranks import shard_for_rank
from unfold.io.atomic import lock_directory, staging_directory, write_text
from unfold.io.overwrite import check_outputs
from unfold.training.initial_model import load_training_config
from unfold.training.run import train

MAX_RUNS = 10_000
_PLOT_FILE = "scores.png"


class _Metric(NamedTuple):
    key: str  # in score.json and scores.csv
    logged_name: str
    heading: str
    decimals: int


_METRICS = (
    _Metric("psnr", "val/psnr", "validation PSNR (dB)", 2),
    _Metric("ssim", "val/ssim", "validation SSIM", 3),
    _Metric("test_psnr", "test/psnr", "test PSNR (dB)", 2),
    _Metric("test_ssim", "test/ssim", "test SSIM", 3),
    _Metric("held_out", "val/held_out", "validation held-out score (dB)", 2),
    _Metric("test_held_out", "test/held_out", "test held-out score (dB)", 2),
)


class Run(NamedTuple):
    """One point of the grid, given by the `labels` of its values, with one seed."""

    labels: tuple[str, ...]
    seed: int
    config: Config
    directory: Path

    @property
    def score_file(self) -> Path:
        """Written when the run has finished."""
        return self.directory / "score.json"

    def read_scores(self) -> dict[str, float]:
        """Return the scores by the keys of `_METRICS`."""
        with wrap_read_errors(self.score_file):
            return json.loads(self.score_file.read_bytes())


def run_study(study: Study, study_path: Path, directory: Path) -> str:
    """Train the runs that have not finished, and return the summary as Markdown or say why there is none yet.

    Of several ranks, the last to finish writes the tables.
    """
    base_path = find_config(study.base, study_path.parent)
    runs = plan_runs(study, study_path, directory)
    config_files = [*read_config_chain(study_path), *read_config_chain(base_path)]
    check_outputs([directory / name for name in (*TABLE_FILES, _PLOT_FILE)], config_files, overwrite=True)
    for run in tqdm(shard_for_rank(runs), desc="runs", disable=None):
        if run.score_file.exists():
            continue
        result = train(run.config, run.directory, False, config_files=config_files, single_process=True, test=True)
        if result.steps_left:
            return "train.minutes have passed; the same command resumes"
        scores = {metric.key: result.scores.get(metric.logged_name) for metric in _METRICS}
        write_text(run.score_file, json.dumps({"format": 1} | {k: v for k, v in scores.items() if v is not None}))
    if not all(run.score_file.exists() for run in runs):
        return "this rank's runs are done; the last rank to finish writes the table"
    with lock_directory(directory):
        return _write_summary(study, runs, directory)


def plan_runs(study: Study, study_path: Path, directory: Path) -> list[Run]:
    """Load all configs before any run starts. A run's directory is named after its config, so a grid can grow."""
    if math.prod([len(study.seeds), *map(len, study.grid.values())]) > MAX_RUNS:
        raise InputError(f"the grid is past the limit of {MAX_RUNS:,} runs")
    for key in ("train.seed", "train.output"):
        if key in study.settings or key in study.grid:
            raise InputError(f"{key} has no effect in a study; use `seeds` and --output")
    base_path, runs = find_config(study.base, study_path.parent), []
    for point, seed in product(product(*study.grid.values()), dict.fromkeys(study.seeds)):
        overrides = study.settings | dict(zip(study.grid, point, strict=True)) | {"train.seed": seed}
        config = load_training_config(base_path, overrides)
        runs.append(Run(tuple(map(_format_value, point)), seed, config, directory / "runs" / config.digest()))
    return runs


def _write_summary(study: Study, runs: Sequence[Run], directory: Path) -> str:
    scores = [run.read_scores() for run in runs]
    metrics = [metric for metric in _METRICS if any(metric.key in each for each in scores)]
    rows, points = [], defaultdict(list)
    for run, each in zip(runs, scores, strict=True):
        values = [round(each[m.key], m.decimals + 1) if m.key in each else "" for m in metrics]
        rows.append([*run.labels, run.seed, *values, run.directory.relative_to(directory).as_posix()])
        points[run.labels].append(each)
    table = Table("", [*study.grid, "seed", *(metric.key for metric in metrics), "run"], rows)
    columns = [_format_column(list(points.values()), metric) for metric in metrics]
    summary = Table(
        f"Mean and standard deviation over {len(set(study.seeds))} seeds",
        [*study.grid, *(metric.heading for metric in metrics)],
        [[*labels, *cells] for labels, *cells in zip(points, *columns, strict=True)],
    )
    first = metrics[0].key
    plotted = {", ".join(labels): [each.get(first, math.nan) for each in seeds] for labels, seeds in points.items()}
    with staging_directory(directory) as staging:
        plot_seed_scores(staging / _PLOT_FILE, plotted, ", ".join(study.grid))
        return write_tables(staging, table, [summary])


def _format_column(points: Sequence[Sequence[dict[str, float]]], metric: _Metric) -> list[str]:
    """Return `mean ± standard deviation` for each point, with the best mean in bold."""
    samples = [[each[metric.key] for each in seeds if metric.key in each] for seeds in points]
    best = max(np.mean(values) for values in samples if values)
    cells = []
    for values in samples:
        text = f"{np.mean(values):.{metric.decimals}f}" if values else ""
        if len(values) > 1:
            text += f" ± {np.std(values, ddof=1):.{metric.decimals}f}"
        cells.append(Bold(text) if values and np.mean(values) == best else text)
    return cells


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value).replace('"', "")
