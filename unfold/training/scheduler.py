"""The learning-rate schedules of `train.scheduler`."""

import math
from typing import Any

import torch
from torch.optim.lr_scheduler import LambdaLR

from unfold.config.train import TrainConfig

_MAX_DEFAULT_WARMUP_STEPS = 40


class ConfigScheduler(LambdaLR):
    """The schedule of `config` over `step_count` optimizer steps.

    Only the step is restored from a checkpoint, so a resumed run follows its current length and learning rate.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, config: TrainConfig, step_count: int) -> None:
        super().__init__(optimizer, lambda step: compute_rate_factor(config, step, step_count))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue at the stored step."""
        self.last_epoch = state_dict["last_epoch"]
        factor = self.lr_lambdas[0](self.last_epoch)
        for group, base_rate in zip(self.optimizer.param_groups, self.base_lrs, strict=True):
            group["lr"] = base_rate * factor


def compute_rate_factor(config: TrainConfig, step: int, step_count: int) -> float:
    """Return the learning rate at `step` of `step_count`, as a fraction of `config.learning_rate`."""
    scheduler = config.scheduler
    progress = min(1, step / step_count)
    interval = scheduler.interval or max(1, step_count // 4)
    factor = {
        "linear": min(1, (1 - progress) / config.decay),
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
        "step": scheduler.factor ** (step // interval),
        "exponential": scheduler.factor ** (step / interval),
        "constant": 1,
    }[scheduler.kind]
    warmup_steps: float | None = scheduler.warmup
    if warmup_steps is None and scheduler.kind == "linear":
        warmup_steps = min(_MAX_DEFAULT_WARMUP_STEPS, 1 + step_count / 10)
    return min(factor, (step + 1) / warmup_steps) if warmup_steps else factor
