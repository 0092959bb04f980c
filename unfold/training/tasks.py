"""What each `train.job` computes from a batch."""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from unfold.config.train import TrainConfig
from unfold.data.batch import Batch
from unfold.data.canvas import RandomSampler
from unfold.data.measured import MeasuredShot
from unfold.initializers.base import InitialEstimate
from unfold.physics.shot import Shot
from unfold.solvers.base import Solver
from unfold.solvers.step import State
from unfold.stages.denoiser import DenoiserStage

_INTENSITY_RANGE = (0.4, 1.1)  # for denoisers: a scene's peak is 1, but a crop of an image is often dimmer


class Prediction(NamedTuple):
    """The `estimates` of successive iterations, of which the last is the result, on the scale of `shot`."""

    estimates: list[Tensor]
    truth: Tensor
    shot: Shot | None


class Task(NamedTuple):
    """Normalized shots with their `truth`, and the `error_weights` of a `Batch`."""

    shot: Shot
    truth: Tensor
    error_weights: Tensor | None
    seed: int

    @classmethod
    def from_batch(cls, batch: Batch | MeasuredShot) -> "Task":
        """Simulate or normalize `batch`, which has a truth."""
        shot, truth = prepare_shot(batch)
        assert truth is not None
        if isinstance(batch, Batch):
            return cls(shot, truth, batch.error_weights, batch.exposures[0].seed)
        return cls(shot, truth, None, batch.seed)

    def crop(self, columns: slice) -> "Task":
        """Return the strip `columns`."""
        weights = None if self.error_weights is None else self.error_weights[..., columns]
        return Task(self.shot.crop(columns), self.truth[..., columns], weights, self.seed)

    def create_prediction(self, states: Iterable[State]) -> Prediction:
        """Return the videos of `states`, with their errors scaled by `error_weights`."""
        truth, weights = self.truth, self.error_weights
        videos = [state.v if weights is None else truth.lerp(state.v, weights[:, None]) for state in states]
        return Prediction(videos, truth, self.shot)


def predict_unrolled(model: Solver, batch: Batch | MeasuredShot, config: TrainConfig) -> Prediction:
    """Run the whole loop."""
    task = Task.from_batch(batch)
    return predict_from_initial(model, task, model.initialize(task.shot), config)


def predict_from_initial(model: Solver, task: Task, initial: InitialEstimate, config: TrainConfig) -> Prediction:
    """Run the whole loop from `initial`."""
    if config.strip and model.training:  # as in inference, the initializer sees more of the shot than the stages do
        left = RandomSampler(task.seed).sample_integer(0, max(0, task.truth.shape[-1] - config.strip))
        columns = slice(left, left + config.strip)
        task, initial = task.crop(columns), initial.crop(columns)
    return task.create_prediction(deque(model.iterate(task.shot, initial), maxlen=None if config.loss.stages else 1))


def predict_matched(model: Solver, batch: Batch | MeasuredShot, config: TrainConfig) -> Prediction:
    """Run `config.window` iterations from a random point of a reconstruction, on the inputs that inference has."""
    task = Task.from_batch(batch)
    states, last_start = model.iterate(task.shot), max(0, model.config.iterations - config.window)
    # The range exceeds both ends, so that the first and last iterations are not rare.
    start = RandomSampler(task.seed).sample_integer(-config.window // 2, last_start + config.window // 2)
    with torch.no_grad():
        deque(islice(states, min(max(start, 0), last_start)), maxlen=0)
    return task.create_prediction(islice(states, config.window))


def predict_denoised(model: Solver, batch: Batch | MeasuredShot, config: TrainConfig) -> Prediction:
    """Denoise the videos under white Gaussian noise, without the camera. √σ is uniformly distributed."""
    stage = model.stages[0]
    assert isinstance(batch, Batch)
    assert isinstance(stage, DenoiserStage)
    samplers = [RandomSampler(exposure.seed) for exposure in batch.exposures]
    low, high = (end**0.5 for end in config.sigma)
    truth = batch.truth * batch.to_per_shot_tensor([each.uniform(*_INTENSITY_RANGE) for each in samplers])[:, None]
    sigma = batch.to_per_shot_tensor([each.uniform(low, high) ** 2 / 255 for each in samplers])[:, None]
    generators = (torch.Generator(truth.device).manual_seed(exposure.seed) for exposure in batch.exposures)
    noise = torch.stack([torch.empty_like(truth[0]).normal_(generator=generator) for generator in generators])
    return Prediction([stage.denoiser(truth + sigma * noise, sigma)], truth, None)


TASKS: dict[str, Callable[[Solver, Batch | MeasuredShot, TrainConfig], Prediction]] = {
    "unrolled": predict_unrolled,
    "matched": predict_matched,
    "denoiser": predict_denoised,
}


def prepare_shot(batch: Batch | MeasuredShot) -> tuple[Shot, Tensor | None]:
    """Return the normalized shots, and their truth on that scale."""
    return batch.simulate() if isinstance(batch, Batch) else batch.normalize()
