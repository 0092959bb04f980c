"""The `train` and `ablate` commands."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from unfold.cli import options
from unfold.cli.plugins import ImportFiles, import_files

if TYPE_CHECKING:
    from unfold.training.run import TrainingResult

# Parts of Lightning's warnings that do not apply: shots are cheap to sample, and the step alone restores the data.
_IRRELEVANT_WARNINGS = ("many workers", "across ranks is zero", "before the epoch", "logging interval", "LeafSpec")
_SCORE_LABELS = {"psnr": "PSNR", "held_out": "held-out score"}


def train(
    config: Annotated[str, Argument(help="A config file, or the name of a shipped one.")],
    settings: options.Settings = None,
    files: ImportFiles = None,
) -> None:
    """Train a model. The same command resumes a run that was stopped."""
    from unfold.config.loading import find_config, parse_assignments, read_config_chain
    from unfold.training import run
    from unfold.training.initial_model import load_training_config

    import_files(files)
    loaded = load_training_config(config, parse_assignments(settings or []))
    directory = Path(loaded.train.output if loaded.train and loaded.train.output else f"runs/{Path(config).stem}")
    with _configure_messages():
        result = run.train(loaded, directory, config_files=list(read_config_chain(find_config(config))))
    typer.echo("\n".join(_describe_result(result)))


def ablate(
    study: Annotated[str, Argument(help="A study's YAML file, or a shipped one such as studies/stages.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The directory for the runs, the tables and the plot.")
    ] = None,
    settings: options.Settings = None,
    files: ImportFiles = None,
) -> None:
    """Train a grid of settings and seeds. The same command resumes a grid that was stopped."""
    from unfold.config.experiment import Study
    from unfold.config.loading import apply_overrides, find_config, parse_assignments, read_settings, validate_config
    from unfold.training.ablation import run_study

    import_files(files)
    path, directory = find_config(study), output or Path("results", Path(study).stem)
    loaded = validate_config(Study, apply_overrides(read_settings(path), parse_assignments(settings or [])), study)
    with _configure_messages():
        typer.echo(run_study(loaded, path, directory))
    typer.echo(f"wrote {directory}")


def _describe_result(result: "TrainingResult") -> Iterator[str]:
    for name, label in _SCORE_LABELS.items():
        if f"val/{name}" in result.scores:
            initial = f"{result.initial_scores[f'val/{name}']:.2f} dB before, " if result.initial_scores else ""
            yield f"validation {label}: {initial}{result.scores[f'val/{name}']:.2f} dB after"
        if f"test/{name}" in result.scores:
            yield f"test {label}: {result.scores[f'test/{name}']:.2f} dB"
    if result.checkpoint_step == 0:
        yield "validation did not improve, so the model keeps its initial weights"
    yield f"wrote {result.checkpoint}"
    if result.steps_left:
        yield f"train.minutes have passed with {result.steps_left} steps to go; the same command resumes"


@contextmanager
def _configure_messages() -> Iterator[None]:
    """Hide Lightning's advice, and say what SIGTERM did."""
    from unfold.training.signals import Terminated

    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with warnings.catch_warnings():
        for text in _IRRELEVANT_WARNINGS:
            warnings.filterwarnings("ignore", f".*{text}")
        try:
            yield
        except Terminated:
            typer.echo("stopped by SIGTERM; the same command resumes", err=True)
            raise
