"""The Lightning `Trainer` of a config."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import LearningRateMonitor
from pytorch_lightning.loggers import TensorBoardLogger

from unfold.config.train import TrainConfig
from unfold.errors import InputError
from unfold.inference.ranks import get_local_rank
from unfold.inference.runtime import choose_device
from unfold.training.checkpointing import AtomicCheckpointIO
from unfold.training.reporting import AppendingCSVLogger, ProgressBar
from unfold.training.run_directory import METRICS_FILE
from unfold.training.stopping import SYNC_INTERVAL


def build_trainer(
    settings: TrainConfig, directory: Path, callbacks: Iterable[pl.Callback], progress: bool, single_process: bool
) -> pl.Trainer:
    """Return a `Trainer` that logs to `directory`. It writes nothing until it runs."""
    callbacks = [*callbacks, LearningRateMonitor("step")]
    if progress:
        callbacks.append(ProgressBar())
    return pl.Trainer(
        max_steps=settings.steps,
        accumulate_grad_batches=settings.accumulate,
        val_check_interval=min(settings.validate_every, settings.steps) * settings.accumulate,
        check_val_every_n_epoch=None,
        num_sanity_val_steps=0,
        **_choose_hardware(settings, single_process),
        logger=[
            TensorBoardLogger(directory, name="", version="", default_hp_metric=False),
            AppendingCSVLogger(directory / METRICS_FILE),
        ],
        log_every_n_steps=SYNC_INTERVAL,
        callbacks=callbacks,
        plugins=[AtomicCheckpointIO()],
        # Under SLURM, Lightning loads any hpc_ckpt_*.ckpt in its root directory. This one is never created.
        default_root_dir=directory / "unused",
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=progress,
    )


def _choose_hardware(settings: TrainConfig, single_process: bool) -> dict[str, Any]:
    accelerator = "cuda" if choose_device(None).type == "cuda" else "cpu"
    if single_process:
        return {"accelerator": accelerator, "devices": [get_local_rank()] if accelerator == "cuda" else 1}
    if settings.devices * settings.nodes == 1:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise InputError("under torchrun, set train.devices to the processes per machine, and train.nodes")
        return {"accelerator": accelerator, "devices": 1}
    # The last stage's dual step has no gradient, and IRCNN uses only some of its networks in a step.
    strategy = "ddp_find_unused_parameters_true"
    return {"accelerator": accelerator, "devices": settings.devices, "num_nodes": settings.nodes, "strategy": strategy}
