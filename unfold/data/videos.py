"""Simulated shots of a user's videos."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unfold.config.data import DataConfig
from unfold.data.batch import Batch
from unfold.data.canvas import RandomSampler
from unfold.data.files import FileCache, list_sources
from unfold.data.shots import Shape, SimulatedShots
from unfold.data.splits import compute_digest
from unfold.errors import InputError
from unfold.io.codecs import VIDEO_SUFFIXES
from unfold.io.read import as_array, read_video

SUFFIXES = {".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", ".tif", ".tiff", *VIDEO_SUFFIXES}
# A crop is scaled to a peak of 1. Below this fraction of the video's peak, it would show little but the noise floor.
_MIN_CROP_PEAK = 0.05
_CROP_ATTEMPTS = 4
_GAMMA_RANGE = (0.7, 1.5)


@dataclass
class VideoFile:
    """A video with its `shape` and `peak` value. `read` returns it, rotated so that the sweep runs down."""

    name: str
    digest: bytes
    shape: Shape
    peak: float
    quarter_turns: int
    cache: FileCache[np.ndarray]

    @property
    def sources(self) -> list[str]:
        """The paths that the video is read from."""
        return [self.name]

    def read(self) -> np.ndarray:
        """Return (T, H, W), in the stored type."""
        return np.rot90(self.cache.get(self.name), self.quarter_turns, (1, 2))


def index_videos(paths: Iterable[str], key: str, quarter_turns: int = 0) -> list[VideoFile]:
    """Read each video once, so that one that cannot be used raises `InputError` now and not hours into a run."""
    cache, files = FileCache(read_video), []
    for name in list_sources(paths, key, SUFFIXES, frame_directories=True):
        video = np.rot90(as_array(cache.get(name), f"{key}: {name}"), quarter_turns, (1, 2))
        if video.max() <= 0:
            raise InputError(f"{key}: {name} is blank: it has no value above 0")
        files.append(VideoFile(name, compute_digest(video), video.shape, float(video.max()), quarter_turns, cache))
    return files


class VideoShots(SimulatedShots):
    """Shots of crops from `files`, whose values are only scaled. Outside training, item i shows file i alone."""

    def __init__(self, config: DataConfig, seed: int, files: Sequence[VideoFile], **options: Any) -> None:
        super().__init__(config, seed, **options)
        self.files = self._candidates = files
        self._frame_range = config.frames
        # The base class draws the size of the crop; `sample_shape` sets the number of frames.
        changes: dict[str, Any] = {"frames": config.frames or (1, 1)}
        if self.split != "train":
            changes |= {"batch": 1, "batch_voxels": None, "augment": []}
        self.config = config.model_copy(update=changes)

    def __getitem__(self, step: int) -> Batch:
        self._candidates = self.files if self.split == "train" else [self.files[step % len(self.files)]]
        return super().__getitem__(step)

    def sample_shape(self, sampler: RandomSampler) -> Shape:
        """Return the configured shape, reduced to that of a random file."""
        frame_count, height, width = super().sample_shape(sampler)
        file_frames, file_height, file_width = sampler.choice(self._candidates).shape
        if self._frame_range is None:
            frame_count = file_frames
        elif self.config.shapes:
            frame_count = round(sampler.sample_log_uniform(*self._frame_range))
        return min(frame_count, file_frames), min(height, file_height), min(width, file_width)

    def sample_video(self, sampler: RandomSampler, shape: Shape, seed: tuple[int, ...]) -> Tensor:
        """Return a crop, with a peak of 1, of a random file that is large enough."""
        file = sampler.choice([file for file in self._candidates if self._fits(file.shape, shape)])
        video, augment = file.read(), self.config.augment
        transposed = video.transpose(0, 2, 1)
        if "transpose" in augment and sampler.sample_bernoulli(0.5) and self._fits(transposed.shape, shape):
            video = transposed
        crop = torch.from_numpy(np.array(_sample_crop(sampler, video, shape, file.peak), np.float32, order="C"))
        crop = (crop / crop.max()).clamp_min_(0)
        axes = [axis for axis, name in enumerate(("reverse", "flip", "flip")) if name in augment]
        crop = crop.flip([axis for axis in axes if sampler.sample_bernoulli(0.5)])
        return crop ** sampler.sample_log_uniform(*_GAMMA_RANGE) if "gamma" in augment else crop

    def _prepare_scenes(self) -> None:
        """No scenes are generated."""

    def _fits(self, file_shape: Sequence[int], shape: Shape) -> bool:
        keeps_frames = self._frame_range is not None or file_shape[0] == shape[0]
        return keeps_frames and all(available >= needed for available, needed in zip(file_shape, shape, strict=True))


def _sample_crop(sampler: RandomSampler, video: np.ndarray, shape: Shape, peak: float) -> np.ndarray:
    """Return a random crop that holds signal; after a few attempts, one around the brightest voxel."""

    def cut_crop(starts: Iterable[int]) -> np.ndarray:
        return video[tuple(slice(start, start + length) for start, length in zip(starts, shape, strict=True))]

    last_starts = [whole - part for whole, part in zip(video.shape, shape, strict=True)]
    for _ in range(_CROP_ATTEMPTS):
        crop = cut_crop(sampler.sample_integer(0, last) for last in last_starts)
        if crop.max() >= _MIN_CROP_PEAK * peak:
            return crop
    brightest = map(int, np.unravel_index(video.argmax(), video.shape))
    ranges = zip(brightest, shape, last_starts, strict=True)
    return cut_crop(sampler.sample_integer(max(0, at - length + 1), min(at, last)) for at, length, last in ranges)
