"""An endless, seeded sequence of simulated shots."""

import math
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset

from unfold.config.data import DataConfig, NoiseConfig
from unfold.data.batch import Batch, Calibration, apply_mask
from unfold.data.canvas import RandomSampler
from unfold.data.clips import generate_clips, load_directory_clips
from unfold.data.masks import crop_mask, misalign_mask, sample_mask, sample_valid_pixels
from unfold.data.scenes import sample_scene
from unfold.data.splits import SPLITS, Split
from unfold.data.whole_sensor import BORDER_ERROR_WEIGHT, sample_dark_margins, sample_field_stop, skew_images
from unfold.errors import InputError
from unfold.numerics.filters import gaussian_blur
from unfold.physics.detector import Detector
from unfold.physics.operator import View
from unfold.physics.shear import count_streak_rows
from unfold.physics.simulation import Exposure

Shape = tuple[int, int, int]

_UNALIGNED_PROBABILITY = 0.15  # other sizes are multiples of `size_step`, which need no padding and train faster
_NOISE_ESTIMATE_RATIOS = (0.8, 1.3)  # of the noise that calibration reports to the true noise
_SATURATION_FRACTIONS = (0.7, 1.0)  # of the peak
# Of the mask's mean transmission. A shot is scaled by its streak image, so a hidden scene would overflow the stages.
_MIN_TRANSMITTED_FRACTION, _MAX_MASK_ATTEMPTS = 0.01, 8
_MAX_BATCH_SIZE = 256  # bounds the time to sample a batch of tiny shots


class SimulatedShots(Dataset[Batch]):
    """Item i is the batch of step i, in any process and order: a run resumes exactly, and workers need no state.

    Each `rank` of a run on several devices takes its own slice of one larger batch. A `mask` replaces random ones.
    """

    def __init__(
        self, config: DataConfig, seed: int, *, split: Split = "train", rank: int = 0, mask: Tensor | None = None
    ) -> None:
        self.config, self.split, self.rank, self.mask = config, split, rank, mask
        self.seed = (seed, SPLITS.index(split))
        self._prepare_scenes()

    def _prepare_scenes(self) -> None:
        config = self.config
        self.clips = load_directory_clips(Path(config.folder)) if config.folder else generate_clips(self.seed[1])
        if not any(config.scenes.values()):
            raise InputError("data.scenes needs a scene type with a weight above 0")
        for scene_type in config.scenes:  # a misspelled rare type must not end a run hours later
            sample_scene(scene_type, (2, 8, 8), 0, clips=self.clips)

    def __getitem__(self, step: int) -> Batch:
        config, sampler = self.config, RandomSampler(*self.seed, step)
        shape = self.sample_shape(sampler)
        views = _sample_views(sampler, config)
        has_optics_blur = sampler.sample_bernoulli(config.optics_blurred)
        optics_blur = sampler.sample_log_uniform(*config.optics_blur) if has_optics_blur else 0.0
        batch_size = config.batch
        if config.batch_voxels:
            batch_size = min(max(1, round(config.batch_voxels / math.prod(shape))), _MAX_BATCH_SIZE)
        seeds = [(*self.seed, step, 1 + self.rank * batch_size + index) for index in range(batch_size)]
        samplers = [RandomSampler(*seed) for seed in seeds]
        sources = zip(samplers, seeds, strict=True)
        skew, error_weights = 0.0, None
        if config.whole_sensor_probability and sampler.sample_bernoulli(config.whole_sensor_probability):
            skew = sampler.sample_sign() * sampler.uniform(*config.skew)
            shots = [self._sample_whole_sensor(each, shape, seed, skew) for each, seed in sources]
            truth, mask, error_weights = (torch.stack(tensors) for tensors in zip(*shots, strict=True))
        else:
            truth = torch.stack([self.sample_video(each, shape, seed) for each, seed in sources])
            mask = torch.stack([self._sample_mask(each, video) for each, video in zip(samplers, truth, strict=True)])
        exposures, calibrations = zip(*(_sample_exposure(each, config) for each in samplers), strict=True)
        assumed_views = apply_mask(views, gaussian_blur(mask, optics_blur))
        batch = Batch(truth, assumed_views, list(exposures), list(calibrations), skew=skew, error_weights=error_weights)
        if optics_blur or config.mask.misalignment[1]:
            masks = zip(samplers, mask, strict=True)
            true_mask = torch.stack([misalign_mask(each, image, config.mask.misalignment) for each, image in masks])
            blurred = [view._replace(blur=math.hypot(view.blur, optics_blur) if view.shear else 0) for view in views]
            batch = batch._replace(true_views=apply_mask(blurred, true_mask))
        if config.noise.defective:
            row_count = sum(count_streak_rows(shape[1], shape[0], view.shear) for view in views)
            valid = [sample_valid_pixels(each, row_count, shape[2], config.noise.defective) for each in samplers]
            batch = batch._replace(valid=torch.stack(valid))
        return batch

    def sample_shape(self, sampler: RandomSampler) -> Shape:
        """Return (T, H, W) of one batch."""
        config = self.config
        if config.shapes:
            return sampler.choice(config.shapes)
        assert config.frames is not None
        max_deficit = 3 if sampler.sample_bernoulli(_UNALIGNED_PROBABILITY) else 0

        def sample_length(low: int, high: int) -> int:
            aligned = config.size_step * round(sampler.sample_log_uniform(low, high) / config.size_step)
            return min(max(aligned - sampler.sample_integer(0, max_deficit), low), high)

        return sample_length(*config.frames), sample_length(*config.height), sample_length(*config.width)

    def sample_video(self, sampler: RandomSampler, shape: Shape, seed: tuple[int, ...]) -> Tensor:
        """Return the truth of one shot."""
        weights = np.array(list(self.config.scenes.values()))
        scene_type = str(sampler.rng.choice(list(self.config.scenes), p=weights / weights.sum()))
        return sample_scene(scene_type, shape, *seed, 1, clips=self.clips)

    def _sample_whole_sensor(
        self, sampler: RandomSampler, shape: Shape, seed: tuple[int, ...], skew: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the truth, the mask and the error weights on the solver grid of a whole-sensor shot."""
        frame_count, height, width = shape
        margins = sample_dark_margins(sampler, frame_count)
        video = skew_images(self.sample_video(sampler, (frame_count - sum(margins), height, width), seed), skew)
        stop = sample_field_stop(sampler, height, width, skew)
        mask = stop * self._sample_mask(sampler, video * stop)
        return F.pad(video, (0, 0, 0, 0, *margins)), mask, stop.clamp_min(BORDER_ERROR_WEIGHT)

    def _sample_mask(self, sampler: RandomSampler, video: Tensor) -> Tensor:
        """Return a mask that does not hide `video`, if one is found."""
        image = video.sum(0)
        for _ in range(_MAX_MASK_ATTEMPTS):
            if self.mask is None:
                mask = sample_mask(sampler, len(image), image.shape[1], self.config.mask)
            else:
                mask = crop_mask(sampler, len(image), image.shape[1], self.mask)
            if (image * mask).sum() >= _MIN_TRANSMITTED_FRACTION * image.sum() * mask.mean():
                break
        return mask


def _sample_views(sampler: RandomSampler, config: DataConfig) -> list[View]:
    """The views of one batch, with masks that `apply_mask` has yet to set."""
    shear = 1.0 if sampler.sample_bernoulli(config.whole_shear) else sampler.sample_log_uniform(*config.shear)
    has_unsheared = sampler.sample_bernoulli(config.unsheared)
    views = [View(torch.empty(0), shear, config.blur)]
    if sampler.sample_bernoulli(config.second_view):
        views.append(View(torch.empty(0), -shear, config.blur))
    if has_unsheared:
        views.append(View(torch.empty(0), shear=0))
    return views


def _sample_exposure(sampler: RandomSampler, config: DataConfig) -> tuple[Exposure, Calibration]:
    noise = config.noise
    gain, read_noise = sampler.sample_log_uniform(*noise.gain), sampler.sample_log_uniform(*noise.read_noise)
    peak = sampler.sample_log_uniform(*noise.peak)
    if not sampler.sample_bernoulli(noise.share):
        gain = read_noise = 0.0
    ratio = sampler.sample_log_uniform(*_NOISE_ESTIMATE_RATIOS)
    is_saturated = sampler.sample_bernoulli(noise.saturated)
    saturation = peak * sampler.uniform(*_SATURATION_FRACTIONS) if is_saturated else math.inf
    seed, scale_factor = sampler.sample_integer(0, 2**62), sampler.sample_log_uniform(*config.headroom)
    exposure = Exposure(peak, (Detector(gain, read_noise),), seed, _sample_correlation(sampler, noise))
    return exposure, Calibration(Detector(gain * ratio**2, read_noise * ratio), saturation, scale_factor)


def _sample_correlation(sampler: RandomSampler, noise: NoiseConfig) -> float:
    return sampler.sample_log_uniform(*noise.correlation) if sampler.sample_bernoulli(noise.correlated) else 0.0
