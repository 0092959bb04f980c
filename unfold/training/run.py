"""One training run, from a config to a `.safetensors` file."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import pytorch_lightning as pl

from unfold.config.schema import Config
from unfold.config.train import TrainConfig
from unfold.errors import InputError
from unfold.io.atomic import lock_directory
from unfold.io.write_image import write_image
from unfold.solvers.base import Solver
from unfold.training import run_directory
from unfold.training.checkpointing import CheckpointCallback
from unfold.training.datamodule import ShotDataModule
from unfold.training.initial_model import build_model, get_initial_weights
from unfold.training.module import UnfoldingModule
from unfold.training.pruning import ChannelPruning
from unfold.training.run_directory import MASK_FILE, MODEL_FILE, STATE_FILE
from unfold.training.selection import BestWeights, MovingAverage, Weights
from unfold.training.signals import SignalHandler, ignore_signals
from unfold.training.stopping import DivergenceCheck, TimeLimit
from unfold.training.trainer import build_trainer
from unfold.weights.checkpoint import Header
from unfold.weights.restoring import build_untrained
from unfold.weights.saving import write_model

Scores = Mapping[str, float]
# Held-out pixels measure the error of a video only roughly, so a gain in them must be significant at this level.
_HELD_OUT_CONFIDENCE = 0.9


class TrainingResult(NamedTuple):
    """The outcome of one call of `train`. Scores have the names under which `UnfoldingModule` logs them.

    Attributes:
        checkpoint: The model file.
        initial_scores: Of the initial weights, on the validation shots. Empty if the run was resumed.
        scores: Of `checkpoint`, such as `val/psnr` and `test/psnr` in dB.
        checkpoint_step: The step whose weights `checkpoint` holds; 0 if none was better than the initial weights.
        steps_left: Above 0 if `train.minutes` ended the call.
    """

    checkpoint: Path
    initial_scores: Scores
    scores: Scores
    checkpoint_step: int
    steps_left: int


def train(
    config: Config,
    directory: str | PathLike[str],
    progress: bool = True,
    *,
    config_files: Sequence[Path] = (),
    single_process: bool = False,
    test: bool = False,
) -> TrainingResult:
    """Train in `directory`, or resume the run that is there, as `train.py` does.

    Args:
        config: A config with a `train` section.
        directory: Where the run's files are written, in place of `train.output`.
        progress: Whether to show a progress bar.
        config_files: The files that `config` was read from. Like those that it names, they are never replaced.
        single_process: Whether to use only this process's device, although `torchrun` has started others.
        test: Whether to score the test shots even if they are generated. Those from files are always scored.

    Returns:
        The model file and its scores.

    Raises:
        InputError: The config or the directory cannot be used, or training diverged.
        SystemExit: SIGTERM was received; the state is saved.
    """
    if config.train is None:
        raise InputError("this config has no `train` section")
    directory = Path(directory)
    settings = config.train.model_copy(update={"init": get_initial_weights(config)})
    pl.seed_everything(settings.seed, verbose=False)
    run = _Run(config.model_copy(update={"train": settings}), settings, directory)
    trainer = build_trainer(settings, directory, run.list_callbacks(), progress, single_process)
    split = run.data.list_files()  # reads the data, and so checks it before the directory is created
    lock = lock_directory(directory, wait=False) if trainer.is_global_zero else nullcontext()
    with lock, run.signal_handler.handle_signals():
        initial_scores = run.fit(trainer, split, config_files)
        return run.finish(trainer, initial_scores, bool(split.get("test", test)))


def _build_run_model(config: Config, directory: Path) -> Solver:
    stored = run_directory.read_resumable_config(directory)
    if stored is not None and not run_directory.describe_differences(stored, config):
        model = build_untrained(stored.model)  # the state replaces all weights, so `train.init` need not exist
    else:
        model = build_model(config)
    model.config = model.config.model_copy(update={"weights": MODEL_FILE})
    return model


class _Run:
    """The module, the data and the callbacks of one invocation."""

    def __init__(self, config: Config, settings: TrainConfig, directory: Path) -> None:
        self.settings, self.directory = settings, directory
        self.module = UnfoldingModule(_build_run_model(config, directory), config)
        self.module.check_trainable()
        self.config = self.module.config
        self.data = ShotDataModule(self.config, worker_init_fn=ignore_signals)
        self.divergence_check = DivergenceCheck(directory / MODEL_FILE)
        self.average = MovingAverage(settings.ema) if settings.ema else None
        confidence = _HELD_OUT_CONFIDENCE if settings.job == "self-supervised" else None
        best = BestWeights(self._get_latest_weights, confidence, settings.early_stopping)
        self.best = best if settings.tracks_best else None
        self.checkpoint_callback = CheckpointCallback(self._save_checkpoint)
        self.signal_handler = SignalHandler(self._save_checkpoint)

    def list_callbacks(self) -> list[pl.Callback]:
        """Return the callbacks; those that save come after those whose state they save."""
        time_limit = TimeLimit(self.settings.minutes) if self.settings.minutes else None
        pruning = ChannelPruning(self.module.model, self.settings.prune) if self.settings.prune else None
        callbacks = (pruning, self.divergence_check, self.average, self.best, time_limit)
        return [*filter(None, callbacks), self.checkpoint_callback, self.signal_handler]

    def fit(self, trainer: pl.Trainer, split: dict[str, list[str]], config_files: Sequence[Path]) -> Scores:
        """Train, and return the validation scores of the initial weights."""
        inputs = [*config_files, self.settings.init, *self.data.sources.list_inputs()]
        run_directory.check_directory(self.directory, self.config, inputs)
        state_path = self.directory / STATE_FILE
        is_resuming = state_path.exists()
        if is_resuming:
            run_directory.check_split(self.directory, split)
        if trainer.is_global_zero:
            run_directory.start_invocation(self.directory, self.config, split, config_files)
        initial_scores = {} if is_resuming else trainer.validate(self.module, self.data, verbose=False)[0]
        trainer.fit(self.module, self.data, ckpt_path=state_path if is_resuming else None)
        return initial_scores

    def finish(self, trainer: pl.Trainer, initial_scores: Scores, test: bool) -> TrainingResult:
        """Score the selected weights, and write them again: a kill may have come between the state and the model."""
        weights, step = self._select_weights(trainer)
        # Nothing may swap or select weights from here on.
        trainer.callbacks.clear()  # type: ignore[attr-defined]
        self.module.load_state_dict(weights)
        scores = dict(trainer.validate(self.module, self.data, verbose=False)[0])
        self._write_model(trainer, weights, step, scores.get("val/psnr"))
        if self.module.mask is not None and trainer.is_global_zero:
            write_image(self.directory / MASK_FILE, self.module.mask.render_image())
        has_stopped_early = self.best is not None and self.best.has_stopped_early
        steps_left = 0 if has_stopped_early else max(0, self.settings.steps - trainer.global_step)
        if test and not steps_left:
            scores |= trainer.test(self.module, self.data, verbose=False)[0]
        return TrainingResult(self.directory / MODEL_FILE, initial_scores, scores, step, steps_left)

    def _save_checkpoint(self, trainer: pl.Trainer) -> None:
        self.divergence_check.check_state(trainer)
        trainer.save_checkpoint(self.directory / STATE_FILE, weights_only=False)
        psnr = None
        if "val/psnr" in trainer.callback_metrics:
            psnr = self.best.score if self.best else float(trainer.callback_metrics["val/psnr"])
        self._write_model(trainer, *self._select_weights(trainer), psnr)

    def _get_latest_weights(self) -> Weights:
        return self.module.state_dict() | (self.average.weights if self.average else {})

    def _select_weights(self, trainer: pl.Trainer) -> tuple[Weights, int]:
        """Return the module's weights for the model file, and the step at which it had them."""
        return (self.best.weights, self.best.step) if self.best else (self._get_latest_weights(), trainer.global_step)

    def _write_model(self, trainer: pl.Trainer, weights: Weights, step: int, psnr: float | None) -> None:
        if not trainer.is_global_zero:
            return
        header = Header(
            config=self.config,
            steps=step,
            processor_minutes=round(self.checkpoint_callback.get_cpu_seconds() * trainer.world_size / 60, 1),
            validation_psnr=None if psnr is None else round(psnr, 2),
        )
        model = build_untrained(self.config.model)
        model.load_state_dict({key.removeprefix("model."): t for key, t in weights.items() if key.startswith("model.")})
        write_model(model, self.directory / MODEL_FILE, header)
