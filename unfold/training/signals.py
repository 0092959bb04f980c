"""Saving a run when a job scheduler signals it."""

import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.utilities.exceptions import SIGTERMException

from unfold.training.stopping import is_decision_step

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]  # Windows has no SIGUSR1


class Terminated(SystemExit):
    """SIGTERM ended the run. The exit status is the one that a shell reports for that signal."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


class SignalHandler(pl.Callback):
    """After the current step: on SIGTERM, save and exit; on SIGUSR1, save, ask SLURM to requeue, and continue.

    Lightning's own handlers exit with status 0 without saving, or save in the middle of a step to the working
    directory, from where every later run under SLURM loads the file.
    """

    def __init__(self, save_checkpoint: Callable[[pl.Trainer], None]) -> None:
        self._save_checkpoint = save_checkpoint
        self._received: set[int] = set()

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """Handle the signals within the block, and raise `Terminated` at its end if SIGTERM was received."""
        previous_handlers = self._install_handlers()
        try:
            yield
        except SIGTERMException:  # Lightning's, from a validation outside `fit`: there is nothing to save
            raise Terminated from None
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)
        if signal.SIGTERM in self._received:
            raise Terminated

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Replace the handler that Lightning has just installed."""
        self._install_handlers()

    def on_train_batch_end(self, trainer: pl.Trainer, *arguments: Any) -> None:
        """Act on the signals that any rank has received."""
        if not is_decision_step(trainer):
            return
        for number in _SIGNALS:
            if trainer.strategy.reduce_boolean_decision(number in self._received, all=False):
                self._received.discard(number)
                self._save_checkpoint(trainer)
                if number == signal.SIGTERM:
                    raise Terminated
                if trainer.is_global_zero:
                    _requeue_slurm_job()

    def _install_handlers(self) -> dict[int, Any]:
        if threading.current_thread() is not threading.main_thread():
            return {}
        return {number: signal.signal(number, lambda received, _: self._received.add(received)) for number in _SIGNALS}


def ignore_signals(worker_index: int) -> None:
    """Keep a data worker alive while the run saves: schedulers signal all processes of a job."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _requeue_slurm_job() -> None:
    job_id = os.environ.get("SLURM_JOB_ID")
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        job_id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    if job_id and shutil.which("scontrol"):
        subprocess.run(["scontrol", "requeue", job_id], check=False)
