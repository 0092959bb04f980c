"""Measured shots, with or without their true videos, as training data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from unfold.config.data import DataConfig
from unfold.data.canvas import RandomSampler
from unfold.data.files import FileCache
from unfold.data.splits import SPLITS, Split
from unfold.physics.detector import Detector
from unfold.physics.operator import CUPOperator, View
from unfold.physics.shot import Shot


class MeasuredShot(NamedTuple):
    """One calibrated streak image.

    Attributes:
        streak: (1, L, W), in counts.
        valid: (1, L, W); 0 at the pixels to leave out.
        view: The geometry, with a mask of (1, H, W).
        frame_count: T.
        detector: The noise model.
        noise_correlation: σ of the amplifier's spot, in pixels.
        element_size: The width of a code element, in pixels.
        truth: (1, T, H, W) in counts, if it is known.
        seed: For the random choices that a training step makes.
    """

    streak: Tensor
    valid: Tensor
    view: View
    frame_count: int
    detector: Detector
    noise_correlation: float
    element_size: int
    truth: Tensor | None = None
    seed: int = 0

    @property
    def nbytes(self) -> int:
        """The size of the tensors."""
        tensors = (self.streak, self.valid, self.view.mask, self.truth)
        return sum(tensor.nbytes for tensor in tensors if tensor is not None)

    def crop(self, columns: slice) -> "MeasuredShot":
        """Return a strip of the shot.

        Args:
            columns: The strip's range along W.
        """
        return self._replace(
            streak=self.streak[..., columns].contiguous(),
            valid=self.valid[..., columns].contiguous(),
            view=self.view._replace(mask=self.view.mask[..., columns].contiguous()),
            truth=None if self.truth is None else self.truth[..., columns].contiguous(),
        )

    def normalize(self) -> tuple[Shot, Tensor | None]:
        """Return the shot as a solver takes it, and `truth` on its scale."""
        shot = Shot.of(CUPOperator([self.view], self.frame_count, valid=self.valid), self.streak, self.detector)
        return shot, None if self.truth is None else self.truth / shot.scale.where(shot.scale > 0, 1)[:, None]


@dataclass
class ShotFile:
    """A measured shot, which `cache` reads and calibrates from the files `sources`."""

    name: str
    digest: bytes
    sources: list[str]
    cache: FileCache[MeasuredShot]


class MeasuredShots(Dataset[list[MeasuredShot]]):
    """Item i is the batch of step i: strips of random shots or, outside training, a strip of shot i alone."""

    def __init__(self, config: DataConfig, seed: int, files: Sequence[ShotFile], *, split: Split, rank: int) -> None:
        self.config, self.files, self.split, self.rank = config, files, split, rank
        self.seed = (seed, SPLITS.index(split))

    def __getitem__(self, step: int) -> list[MeasuredShot]:
        if self.split != "train":
            return [self._sample_strip(RandomSampler(*self.seed, step), self.files[step % len(self.files)])]
        first = self.rank * self.config.batch
        samplers = [RandomSampler(*self.seed, step, first + index) for index in range(self.config.batch)]
        return [self._sample_strip(sampler, sampler.choice(self.files)) for sampler in samplers]

    def _sample_strip(self, sampler: RandomSampler, file: ShotFile) -> MeasuredShot:
        """Return a strip around a column that is drawn in proportion to its signal."""
        shot = file.cache.get(file.name)
        signal = (shot.streak * shot.valid).sum((0, 1)).clamp_min(torch.finfo().tiny).double().numpy()
        width = min(len(signal), round(sampler.sample_log_uniform(*self.config.width)))
        center = sampler.rng.choice(len(signal), p=signal / signal.sum())
        left = int(np.clip(center - sampler.sample_integer(0, width - 1), 0, len(signal) - width))
        return shot.crop(slice(left, left + width))._replace(seed=sampler.sample_integer(0, 2**62))
