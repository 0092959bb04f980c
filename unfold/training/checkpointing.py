"""Saving a run's state."""

import io
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from unfold.errors import wrap_read_errors
from unfold.io.atomic import atomic_write
from unfold.training.stopping import is_decision_step

_SAVE_INTERVAL_SECONDS = 120


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes with `atomic_write`, which syncs to disk and names a failure's cause, and reads without running code."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """Write `checkpoint` to `path`."""
        contents = io.BytesIO()  # torch reports a full disk as a RuntimeError without the cause
        torch.save(checkpoint, contents)
        with atomic_write(Path(path)) as temporary_path:
            temporary_path.write_bytes(contents.getbuffer())

    def load_checkpoint(self, path: Any, *arguments: Any, **keywords: Any) -> dict[str, Any]:
        """Read the checkpoint at `path` to the CPU."""
        with wrap_read_errors(path):
            return torch.load(path, map_location="cpu", weights_only=True)


class CheckpointCallback(pl.Callback):
    """Call `save_checkpoint` after each validation, at the end of training, and every two minutes.

    Lightning's `ModelCheckpoint` writes one file only, and cannot check for divergence first.
    """

    state_key = "KeepProgress"  # the key in stored checkpoints

    def __init__(self, save_checkpoint: Callable[[pl.Trainer], None]) -> None:
        self._save_checkpoint = save_checkpoint
        self._last_save_time = time.monotonic()
        self._cpu_clock_offset = -time.process_time()

    def get_cpu_seconds(self) -> float:
        """Return the CPU time of this process in the run, its earlier invocations included."""
        return self._cpu_clock_offset + time.process_time()

    def on_train_batch_end(self, trainer: pl.Trainer, *arguments: Any) -> None:
        """Save if the interval has passed."""
        is_due = time.monotonic() - self._last_save_time > _SAVE_INTERVAL_SECONDS
        if is_decision_step(trainer) and trainer.strategy.broadcast(is_due):
            self._save(trainer)

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Save, unless training has not begun."""
        if trainer.state.fn == "fit":
            self._save(trainer)

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Save the last state."""
        self._save(trainer)

    def state_dict(self) -> dict[str, Any]:
        """Return the state for a checkpoint."""
        return {"processor_seconds": self.get_cpu_seconds()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        self._cpu_clock_offset = state_dict["processor_seconds"] - time.process_time()

    def _save(self, trainer: pl.Trainer) -> None:
        self._save_checkpoint(trainer)
        self._last_save_time = time.monotonic()
