"""Callbacks that choose the weights of the saved model: a moving average, and the best at validation."""

import math
from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
import scipy.stats
import torch
from torch import Tensor

Weights = dict[str, Tensor]


def copy_weights(weights: Weights) -> Weights:
    """Return a copy that later steps do not change."""
    return {name: tensor.detach().clone() for name, tensor in weights.items()}


def is_significant(gains: Tensor, confidence: float) -> bool:
    """Return whether a one-sided t-test finds the mean of `gains` above 0."""
    if len(gains) < 2:
        return False
    standard_error = float(gains.std()) / len(gains) ** 0.5
    return bool(float(gains.mean()) > scipy.stats.t.ppf(confidence, len(gains) - 1) * standard_error)


class MovingAverage(pl.Callback):
    """An exponential moving average of the weights, which validation and checkpoints use in their place.

    Lightning's `WeightAveraging` waits for the GPU at every step, and ends a run with the optimizer's weights replaced,
    so that it cannot be resumed exactly.
    """

    def __init__(self, decay: float) -> None:
        self.weights: Weights = {}
        self._decay = decay
        self._optimizer_weights: Weights = {}
        self._last_step = 0

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Start from the current weights, unless an average was restored."""
        weights = self.weights or copy_weights(_get_float_weights(module))
        self.weights = {name: tensor.to(module.device) for name, tensor in weights.items()}
        self._last_step = trainer.global_step

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, *arguments: Any) -> None:
        """Update the average. The first steps count equally, so that the initial weights leave no trace."""
        if trainer.global_step > self._last_step:
            self._last_step = trainer.global_step
            update_weight = max(1 - self._decay, 1 / trainer.global_step)
            torch._foreach_lerp_(list(self.weights.values()), list(_get_float_weights(module).values()), update_weight)

    def on_validation_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Load the average into the module."""
        self._optimizer_weights = copy_weights(module.state_dict())
        module.load_state_dict(self._optimizer_weights | self.weights)

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Load the optimizer's weights again."""
        module.load_state_dict(self._optimizer_weights)

    def on_save_checkpoint(self, trainer: pl.Trainer, module: pl.LightningModule, checkpoint: dict[str, Any]) -> None:
        """Store the average as the checkpoint's model, under the keys that `WeightAveraging` uses."""
        checkpoint["current_model_state"] = checkpoint["state_dict"]
        checkpoint["state_dict"] = checkpoint["state_dict"] | self.weights

    def on_load_checkpoint(self, trainer: pl.Trainer, module: pl.LightningModule, checkpoint: dict[str, Any]) -> None:
        """Restore both sets of weights."""
        self.weights = copy_weights(_get_float_weights(module))
        module.load_state_dict(checkpoint["current_model_state"])


def _get_float_weights(module: pl.LightningModule) -> Weights:
    return {name: tensor for name, tensor in module.state_dict().items() if tensor.is_floating_point()}


class BestWeights(pl.Callback):
    """Track the weights with the best validation scores, the initial ones included, and stop early.

    Args:
        get_weights: Returns the weights that validation has used.
        confidence: If given, weights count only if their gain over the initial ones is significant at this level.
        max_failures: Validations in a row without improvement after which training stops.
    """

    _STATE = ("weights", "step", "score", "_initial_scores", "_failure_count")

    def __init__(self, get_weights: Callable[[], Weights], confidence: float | None, max_failures: int | None) -> None:
        self.weights: Weights = {}
        self.step = 0
        self.score = -math.inf
        self._initial_scores = torch.empty(0)
        self._get_weights, self._confidence, self._max_failures = get_weights, confidence, max_failures
        self._new_scores: list[Tensor] = []
        self._failure_count = 0

    @property
    def has_stopped_early(self) -> bool:
        """Whether `max_failures` validations in a row brought no improvement."""
        return self._max_failures is not None and self._failure_count >= self._max_failures

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Do not continue a run that has stopped early."""
        trainer.should_stop |= self.has_stopped_early

    def on_train_batch_end(self, trainer: pl.Trainer, *arguments: Any) -> None:
        """Have the last step validated too: Lightning validates whenever it is asked to stop."""
        trainer.should_stop |= trainer.global_step == trainer.max_steps

    def on_validation_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, outputs: Any, *_: Any) -> None:
        """Collect the scores that `validation_step` returns."""
        self._new_scores.append(outputs)

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Compare the scores with the best ones."""
        scores = torch.cat(self._new_scores).to(module.device)
        scores = trainer.strategy.reduce(scores, reduce_op="mean").cpu()
        self._new_scores.clear()
        if not self.weights:
            self._initial_scores = scores
        if not self.weights or self._is_improvement(scores):
            self.weights, self.step = copy_weights(self._get_weights()), trainer.global_step
            self.score, self._failure_count = float(scores.mean()), 0
        elif not trainer.should_stop:  # the extra validation at a time limit does not count
            self._failure_count += 1
            trainer.should_stop = self.has_stopped_early

    def state_dict(self) -> dict[str, Any]:
        """Return the state for a checkpoint."""
        return {name: getattr(self, name) for name in self._STATE}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        vars(self).update({name: state_dict[name] for name in self._STATE})

    def _is_improvement(self, scores: Tensor) -> bool:
        is_certain = self._confidence is None or is_significant(scores - self._initial_scores, self._confidence)
        return is_certain and float(scores.mean()) > self.score
