"""Random samples and random fields, from which the scenes are made."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

Item = TypeVar("Item")


class RandomSampler:
    """Seeded samples, as Python numbers and tensors."""

    def __init__(self, *seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def uniform(self, low: float = 0, high: float = 1) -> float:
        """Sample from low..high."""
        return low + (high - low) * self.rng.random()

    def sample_log_uniform(self, low: float, high: float) -> float:
        """Log-uniform: every order of magnitude is as likely. From 0, uniform."""
        return low * (high / low) ** self.rng.random() if low else self.uniform(0, high)

    def sample_integer(self, low: int, high: int) -> int:
        """Both ends included."""
        return int(self.rng.integers(low, high + 1))

    def sample_bernoulli(self, probability: float) -> bool:
        """Return True with this `probability`."""
        return self.rng.random() < probability

    def choice(self, items: Sequence[Item]) -> Item:
        """Return one of `items`."""
        return items[self.sample_integer(0, len(items) - 1)]

    def sample_sign(self) -> int:
        """Return -1 or 1."""
        return self.choice((-1, 1))

    def sample_normal(self, *shape: int) -> Tensor:
        """Sample a standard normal tensor."""
        return torch.from_numpy(self.rng.standard_normal(shape, dtype=np.float32))

    def sample_uniform_tensor(self, *shape: int) -> Tensor:
        """Uniform in 0..1."""
        return torch.from_numpy(self.rng.random(shape, dtype=np.float32))

    def sample_smooth_fields(self, height: int, width: int, correlation_length: float, count: int = 1) -> Tensor:
        """`count` fields of about unit variance, whose features are `correlation_length` pixels wide."""
        correlation_length = max(correlation_length, 1)
        knots = self.sample_normal(
            count, math.ceil(height / correlation_length) + 4, math.ceil(width / correlation_length) + 4
        )
        rows, columns = (
            compute_interpolation_weights(1 + self.uniform() + torch.arange(length) / correlation_length, knot_count)
            for length, knot_count in zip((height, width), knots.shape[1:], strict=True)
        )
        return rows @ knots @ columns.T


def compute_interpolation_weights(positions: Tensor, knots: int) -> Tensor:
    """The matrix that interpolates smoothly between independent knots, and keeps their variance."""
    return F.normalize(gaussian((positions[:, None] - torch.arange(knots)) / 0.6))


def gaussian(distance: Tensor) -> Tensor:
    """Return exp(-distance² / 2)."""
    return exp_decay(distance.square() / 2)


def exp_decay(exponent: Tensor) -> Tensor:
    """exp(-exponent), kept clear of the subnormal numbers that slow a CPU a hundredfold."""
    return exponent.clamp(0, 16).neg_().exp_()


def sigmoid(distance: Tensor) -> Tensor:
    """A soft edge from 0 to 1."""
    return distance.clamp(-16, 16).sigmoid_()


class Canvas(RandomSampler):
    """The grid of one scene. `x` and `y` are in pixels from its centre; `t` runs from 0 to 1.

    The grid is a window on an event about `size` pixels across, so small crops show what large shots do.
    `clips` are (T, H, W) uint8 videos to take textures and footage from.
    """

    def __init__(self, shape: tuple[int, int, int], clips: Sequence[Tensor], *seed: int) -> None:
        super().__init__(*seed)
        self.shape, self.clips = shape, clips
        self.frames, self.height, self.width = shape
        self.t = torch.linspace(0, 1, self.frames).view(-1, 1, 1)
        self.y = (torch.arange(self.height) - (self.height - 1) / 2).view(-1, 1)
        self.x = (torch.arange(self.width) - (self.width - 1) / 2).view(1, -1)
        self.size = max(self.height, self.width) * self.sample_log_uniform(0.9, 2.5)

    def sample_length(self, low: float, high: float) -> float:
        """A length in pixels, between two fractions of the event's size."""
        return max(0.7, self.size * self.sample_log_uniform(low, high))

    def sample_duration(self, low: float, high: float) -> float:
        """A time between two fractions of the video, and not far below one frame."""
        return max(0.6 / self.frames, self.sample_log_uniform(low, high))

    def sample_point(self) -> tuple[float, float]:
        """Somewhere in the window, or just beside it."""
        return (self.uniform(-0.5, 0.5) * (self.width + self.size / 4), self.uniform(-0.5, 0.5) * self.height)

    def rotate_randomly(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The coordinates along and across a random direction, which is often an axis."""
        angle = self.sample_integer(0, 3) * math.pi / 2 if self.sample_bernoulli(0.25) else self.uniform(0, math.tau)
        return x * math.cos(angle) + y * math.sin(angle), y * math.cos(angle) - x * math.sin(angle)

    def sample_local_coordinates(self) -> tuple[Tensor, Tensor]:
        """Return the coordinates along and across a random direction, from a random point."""
        x, y = self.sample_point()
        return self.rotate_randomly(self.x - x, self.y - y)

    def sample_radius(self) -> Tensor:
        """The distance from a point, sometimes in ellipses."""
        along, across = self.sample_local_coordinates()
        return torch.hypot(along, across * (self.sample_log_uniform(0.5, 2) if self.sample_bernoulli(0.3) else 1))

    def sample_field(self, low: float = 0.05, high: float = 0.5) -> Tensor:
        """Sample a smooth field (H, W) whose features span a fraction `low` to `high` of the event."""
        return self.sample_smooth_fields(self.height, self.width, self.sample_length(low, high))[0]

    def sample_changing_field(self, low: float, high: float, changes: float) -> Tensor:
        """A field that is renewed `changes` times in the course of the video."""
        knots = math.ceil(changes) + 4
        weights = compute_interpolation_weights(1 + self.uniform() + self.t.flatten() * changes, knots)
        return (
            weights
            @ self.sample_smooth_fields(self.height, self.width, self.sample_length(low, high), knots).flatten(1)
        ).view(self.shape)

    def sample_smooth_curve(self, changes: float, count: int = 1) -> Tensor:
        """`count` smooth random curves in time, (T, count)."""
        return self.sample_smooth_fields(self.frames, 1, self.frames / changes, count)[..., 0].T
