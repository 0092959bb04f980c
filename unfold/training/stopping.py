"""Callbacks that end a run: its time limit, and divergence."""

import math
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from unfold.errors import InputError

# Steps between the checks that make the host wait for a GPU, or the ranks for each other.
SYNC_INTERVAL = 10
# A weight beyond this, or a loss this many times the first one, means divergence. Normal values are about 1 or less.
_DIVERGENCE_LIMIT = 1e3


def is_decision_step(trainer: pl.Trainer) -> bool:
    """Return whether a run may save or stop after the current batch: no gradients are pending, and ranks agree."""
    is_optimizer_step = (trainer.fit_loop.total_batch_idx + 1) % trainer.accumulate_grad_batches == 0
    return is_optimizer_step and (trainer.world_size == 1 or trainer.global_step % SYNC_INTERVAL == 0)


class TimeLimit(pl.Callback):
    """Stop `minutes` after this invocation began. Lightning's `Timer` would count the earlier invocations too."""

    def __init__(self, minutes: float) -> None:
        self._deadline = time.monotonic() + 60 * minutes

    def on_train_batch_end(self, trainer: pl.Trainer, *arguments: Any) -> None:
        """Request the stop once the deadline has passed."""
        if is_decision_step(trainer) and trainer.strategy.broadcast(time.monotonic() > self._deadline):
            trainer.should_stop = True


class DivergenceCheck(pl.Callback):
    """Raise `InputError` if the loss or the weights explode, before they replace the model at `model_path`."""

    def __init__(self, model_path: Path) -> None:
        self._model_path = model_path
        self._losses: list[Tensor] = []
        self._loss_unit: Tensor | None = None

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, outputs: Any, *_: Any) -> None:
        """Record the loss, and check at intervals."""
        loss = outputs["loss"].detach()
        if self._loss_unit is None:
            self._loss_unit = loss.abs().clamp_min(1)
        self._losses.append(loss / self._loss_unit)
        if trainer.global_step % SYNC_INTERVAL == 0 and is_decision_step(trainer):
            self.check_state(trainer)

    def check_state(self, trainer: pl.Trainer) -> None:
        """Check the weights, and the losses since the last check."""
        largest_weight = get_total_norm(trainer.lightning_module.parameters(), math.inf)
        is_bounded = bool((torch.stack([*self._losses, largest_weight]) < _DIVERGENCE_LIMIT).all())
        self._losses.clear()
        if not trainer.strategy.reduce_boolean_decision(is_bounded):
            advice = f"; the last good model is {self._model_path}" if self._model_path.exists() else ""
            raise InputError(f"training diverged by step {trainer.global_step}: lower train.learning_rate{advice}")
