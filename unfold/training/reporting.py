"""The progress bar, the CSV log and the logged images of a run."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import TQDMProgressBar
from pytorch_lightning.loggers import Logger, TensorBoardLogger
from pytorch_lightning.utilities import rank_zero_only
from torch import Tensor
from torchvision.utils import make_grid

_LOGGED_FRAME_COUNT = 8


class ProgressBar(TQDMProgressBar):
    """One bar for the whole run. Lightning's counts within an epoch, and a resumed run starts a new one."""

    def on_train_start(self, *arguments: Any) -> None:
        """Set the length and the position, in batches."""
        super().on_train_start(*arguments)
        bar, trainer = self.train_progress_bar, self.trainer
        bar.total = trainer.max_steps * trainer.accumulate_grad_batches
        bar.n = bar.initial = trainer.global_step * trainer.accumulate_grad_batches

    def on_train_epoch_start(self, *arguments: Any) -> None:
        """Keep the bar as it is."""

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, *arguments: Any) -> None:
        """Advance to the number of batches in the whole run."""
        super().on_train_batch_end(trainer, module, None, None, trainer.fit_loop.total_batch_idx)


class AppendingCSVLogger(Logger):
    """Rows of `step,name,value`. Lightning's `CSVLogger` deletes its file when a run resumes."""

    name = version = ""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Append one row per metric."""
        with self._path.open("a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            if file.tell() == 0:
                writer.writerow(["step", "name", "value"])
            writer.writerows([step, name, f"{value:.6g}"] for name, value in metrics.items() if name != "epoch")

    def log_hyperparams(self, *arguments: Any, **keywords: Any) -> None:
        """Do nothing: config.yaml has the settings."""


def log_frames(logger: TensorBoardLogger, tag: str, truth: Tensor, estimate: Tensor, step: int) -> None:
    """Log evenly spaced frames of two videos (T, H, W), with `truth` above `estimate`."""
    frames = torch.stack([truth, estimate])[:, :: max(1, len(truth) // _LOGGED_FRAME_COUNT)] / truth.max()
    logger.experiment.add_image(tag, make_grid(frames.flatten(0, 1)[:, None].clamp(0, 1), nrow=frames.shape[1]), step)
