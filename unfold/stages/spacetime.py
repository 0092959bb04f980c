"""An FFDNet block that also convolves along time."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple, Self, cast

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from unfold.config.model import ModelConfig
from unfold.denoisers.network import Network, Width
from unfold.denoisers.registry import construct
from unfold.initializers.base import VideoEstimate
from unfold.numerics.backend import VECTOR_CHANNELS
from unfold.numerics.checkpoint_keys import set_checkpoint_keys
from unfold.numerics.convolution import Conv3d
from unfold.physics.shot import Shot
from unfold.stages.base import Stage, StageInput, StageOutput
from unfold.stages.patches import PatchSize, depth_to_space, space_to_depth
from unfold.stages.prior_fusion import PriorFusion

VOXELS_PER_CHUNK = 2**20  # fits a CPU's cache
_CUDA_CHUNK_FACTOR = 64
SPATIAL_KERNEL, TEMPORAL_KERNELS, POINT_KERNEL = (1, 3, 3), ((3, 3, 1), (3, 1, 3)), (1, 1, 1)

# Gains that bring each input to about unit size. Changing one invalidates the trained weights.
_VIDEO_GAIN, _UPDATE_GAIN, _HIGHPASS_GAIN, _DEVIATION_GAIN, _SIGMA_GAIN, _NOISE_GAIN = 2, 3, 6, 4, 10, 20
_UPDATE_WEIGHT_GAIN = 4
_CENTER = 0.5  # the intensity that the network sees as 0
_HIGHPASS_SIZE = 8  # pixels; the elements of a code are smaller
_MAX_VOXELS_PER_PIXEL = 28  # the gains grow with this count, and diverge far beyond that of training shots
_MAX_PEAK = 1.5  # with `normalize_peak`; a short flash is several times as bright as the scale of its shot


class _State(NamedTuple):
    shot: Shot
    coverage: Tensor  # (B, 1, H, W)
    voxels_per_pixel: Tensor  # (B, 1, 1, 1)
    unit: Tensor  # (B, 1, 1, 1): the intensity that the network sees as 1
    initial: VideoEstimate | None  # only for `PriorFusion`
    features: Tensor | None = None  # of the stage before


class _Videos(NamedTuple):
    """The inputs that have a time axis."""

    video: Tensor  # w
    update: Tensor  # x - z
    highpass_residual: Tensor | None
    initial: Tensor | None

    def select_frames(self, frames: slice) -> "_Videos":
        highpass_residual = None if self.highpass_residual is None else self.highpass_residual[:, frames]
        initial = None if self.initial is None else self.initial[:, frames]
        return _Videos(self.video[:, frames], self.update[:, frames], highpass_residual, initial)


class SpaceTimeBlock(Stage, Network):
    """Move patches of voxels into channels, convolve, and add the result to w.

    Every kernel is a 3 × 3 plane, in space or across time, so the time axis adds no cost. The arguments are the keys of
    `model.options`, which docs/configs.md describes.
    """

    supports_cuda_graph = True

    def __init__(
        self,
        width: Width = 32,
        blocks: PositiveInt = 2,
        cell: PatchSize = (1, 2, 2),
        head: PositiveInt = 3,
        time_mean: bool = True,
        detail: bool = False,
        step: PositiveFloat = 0.03,
        carry: float = 0.4,
        follow: float = 1.0,
        leak: float = 1.0,
        normalize_peak: bool = False,
        guided: bool = False,
    ) -> None:
        super().__init__()
        self.patch_size, self.alignment, self.uses_highpass, self.uses_noise = cell, cell[2], detail, True
        self.output_scale, self.feature_skip_scale, self.negative_slope = step, carry, leak
        self.normalize_peak, voxel_count = normalize_peak, math.prod(cell)
        self.head = Conv3d((2 + time_mean + detail) * voxel_count, width, (1, head, head))
        self.conditioning = Conv3d(cell[1] * cell[2] + 3, width, SPATIAL_KERNEL, gain=0.5)
        self.time_mean = Conv3d(width, width, POINT_KERNEL, gain=0.3) if time_mean else None
        self.across_space = nn.ModuleList(Conv3d(width, width, SPATIAL_KERNEL) for _ in range(blocks))
        self.across_time = nn.ModuleList(
            Conv3d(width, width, TEMPORAL_KERNELS[index % 2], gain=0.2) for index in range(blocks)
        )
        self.tail = Conv3d(width, voxel_count, SPATIAL_KERNEL, gain=0)
        self.update_weight = nn.Parameter(torch.tensor((follow - 1) / _UPDATE_WEIGHT_GAIN))
        self.fusion = PriorFusion(cell, width) if guided else None
        set_checkpoint_keys(self, {"conditioning": "rig", "update_weight": "overshoot", "fusion": "guide"})

    @classmethod
    def from_config(cls, config: ModelConfig) -> Self:
        """Create a block that fuses the spline estimate if `config.sketch` is set."""
        stage = construct(cls, config.options | {"guided": config.sketch})
        stage.uses_noise = any(config.noise_weight)  # models with `noise_weight == 0` train with a noise input of 0
        return stage

    def prepare(self, shot: Shot, initial: VideoEstimate) -> _State:
        """Compute the coverage, the voxels per pixel and the unit of intensity."""
        voxels_per_pixel = shot.voxels_per_pixel.clamp(max=_MAX_VOXELS_PER_PIXEL)[:, None]
        coverage = shot.operator.compute_coverage()[:, None]
        unit = torch.ones_like(voxels_per_pixel)
        if self.normalize_peak:
            unit = unit.maximum(initial.video.amax((1, 2, 3), keepdim=True) / _MAX_PEAK)
        return _State(shot, coverage, voxels_per_pixel, unit, None if self.fusion is None else initial)

    def forward(self, inputs: StageInput, state: _State) -> StageOutput:
        """Return v, and the features for the next stage."""
        video = inputs.video
        highpass_residual = _compute_highpass_residual(inputs, state.shot) if self.uses_highpass else None
        initial = None if state.initial is None else state.initial.video
        videos = _Videos(video, video - inputs.previous, highpass_residual, initial)
        # The head is linear, so it takes the mean over time once, and of each frame only the deviation from it.
        level = _CENTER * state.unit if self.time_mean is None else video.mean(1, keepdim=True)
        encoded = (self._encode(*chunk, state, level).movedim(1, -1) for chunk in self._split(videos, state.features))
        features = _concatenate_frames(encoded, math.ceil(video.shape[1] / self.patch_size[0])).movedim(-1, 1)
        features = self._apply_blocks(features, self._compute_static_features(features, level, inputs.sigma, state))
        decoded = (self._decode(*chunk, state) for chunk in self._split(videos, features))
        return StageOutput(_concatenate_frames(decoded, video.shape[1]), state._replace(features=features))

    def _apply_blocks(self, features: Tensor, offset: Tensor) -> Tensor:
        """Return `features` + `offset` after the residual blocks, possibly in place, without their pruned channels."""
        pending: Tensor | None = offset  # collects the biases of blocks without channels, to add them in one pass
        for first, second in zip(self.across_space, self.across_time, strict=True):
            assert isinstance(first, Conv3d)
            assert isinstance(second, Conv3d)
            is_used = second.weight.movedim(1, -1).flatten(0, -2).any(0) if self._is_cpu_inference(features) else None
            if is_used is not None and not is_used.any():
                bias = cast(Tensor, second.bias).to(features).view(-1, 1, 1, 1)
                pending = bias if pending is None else pending + bias
                continue
            features, pending = features if pending is None else features.add_(pending), None
            if is_used is None or is_used.all():
                features = second.add_output(features, first(features).relu_())
            else:
                hidden = first.apply_weight(features, first.weight[is_used], cast(Tensor, first.bias)[is_used]).relu_()
                features = second.apply_weight(hidden, second.weight[:, is_used], second.bias, features)
        return features if pending is None else features.add_(pending)

    def _is_cpu_inference(self, features: Tensor) -> bool:
        return features.is_cpu and not self.training and not torch.compiler.is_compiling()

    def _split(self, videos: _Videos, features: Tensor | None) -> Iterator[tuple[_Videos, Tensor | None]]:
        """Head and tail see one patch of frames, so they take a long sequence in chunks that stay in the cache."""
        video, depth = videos.video, self.patch_size[0]
        budget = VOXELS_PER_CHUNK * (_CUDA_CHUNK_FACTOR if video.is_cuda else 1)
        count = max(1, budget // (video[:, 0].numel() * depth))
        if count * depth >= video.shape[1]:
            yield videos, features
            return
        for first in range(0, math.ceil(video.shape[1] / depth), count):
            chunk = videos.select_frames(slice(first * depth, (first + count) * depth))
            yield chunk, None if features is None else features[:, :, first : first + count]

    def _encode(self, videos: _Videos, previous: Tensor | None, state: _State, level: Tensor) -> Tensor:
        # The more voxels share a pixel, the smaller the update of each: the square root restores its size.
        root = state.voxels_per_pixel.sqrt()
        parts: list[tuple[Tensor, Tensor | float]] = [(videos.video - level, _VIDEO_GAIN)]
        parts.append((videos.update, _UPDATE_GAIN * root))
        if videos.highpass_residual is not None:
            parts.append((videos.highpass_residual, _HIGHPASS_GAIN * root + state.voxels_per_pixel))
        patches = torch.cat([self._to_patches(*part, state).movedim(1, -1) for part in parts], -1).movedim(-1, 1)
        weights = list(self.head.weight.split(math.prod(self.patch_size), 1))
        if self.time_mean is not None:  # the last inputs are the deviation
            weights[0] = weights[0].add(weights.pop(), alpha=_DEVIATION_GAIN / _VIDEO_GAIN)
        if previous is not None:
            scale = self.feature_skip_scale
            previous = previous * scale if torch.is_grad_enabled() else previous.mul_(scale)
        features = self.head.apply_weight(patches, torch.cat(weights, 1), self.head.bias, previous)
        if self.fusion is not None:
            features = features.add_(self.fusion.embed_difference(self._compute_difference(videos, state)))
        return features

    def _to_patches(self, video: Tensor, gain: Tensor | float, state: _State) -> Tensor:
        return space_to_depth((video * (gain / state.unit)).to(self.precision), self.patch_size)

    def _compute_static_features(self, features: Tensor, level: Tensor, sigma: Tensor, state: _State) -> Tensor:
        """From the coverage, σ, the noise, the voxels per pixel, and the means of video and `features` over time."""
        coverage = space_to_depth((2 * state.coverage - 1).to(self.precision), (1, *self.patch_size[1:]))
        noise = state.shot.noise[:, None] * (_NOISE_GAIN if self.uses_noise else 0)
        levels = torch.broadcast_tensors(_SIGMA_GAIN * sigma - 1, noise.log1p(), state.voxels_per_pixel.log1p() - 2)
        maps = torch.stack(levels, -1).to(coverage).expand(-1, *coverage.shape[2:], -1)
        channels = torch.cat([coverage.movedim(1, -1).expand(len(maps), -1, -1, -1, -1), maps], -1)
        static_features = self.conditioning(channels.movedim(-1, 1))
        if self.time_mean is not None:
            patches = self._to_patches(level - _CENTER * state.unit, _VIDEO_GAIN, state)
            encoded = self.head.apply_weight(patches, self.head.weight[:, : patches.shape[1]])
            mean = features.movedim(1, -1).mean(1, keepdim=True).movedim(-1, 1)
            static_features = static_features + encoded + self.time_mean(mean + encoded)
        if self.fusion is not None:
            static_features = static_features + self.fusion.embed_uncertainty(_get_uncertainty(state)).to(features)
        return static_features

    def _decode(self, videos: _Videos, features: Tensor | None, state: _State) -> Tensor:
        assert features is not None
        patches, patch_size = self._apply_tail(features)
        patches = patches * self.output_scale
        if self.fusion is not None:
            difference = self._compute_difference(videos, state)
            patches = patches + self.fusion.compute_correction(difference, features, _get_uncertainty(state))
        correction = depth_to_space(patches, patch_size, videos.video.shape)
        video = videos.video.addcmul(_UPDATE_WEIGHT_GAIN * self.update_weight, videos.update)
        video = video.addcmul_(correction, state.unit)
        return video if self.negative_slope == 1 else F.leaky_relu_(video, self.negative_slope)

    def _apply_tail(self, features: Tensor) -> tuple[Tensor, PatchSize]:
        """Return patches and their size: twice as tall where one patch would fill only half of a CPU's vector unit."""
        depth, height, width = self.patch_size
        is_narrow = depth == 1 and 2 * height * width <= VECTOR_CHANNELS and self.fusion is None
        if is_narrow and self._is_cpu_inference(features) and features.shape[3] % 2 == 0:
            return self.tail.compute_row_pairs(features), (1, 2 * height, width)
        return self.tail(features), self.patch_size

    def _compute_difference(self, videos: _Videos, state: _State) -> Tensor:
        assert videos.initial is not None
        return self._to_patches(videos.initial - videos.video, 1, state)


def _get_uncertainty(state: _State) -> Tensor:
    """An initializer without an uncertainty counts as exact."""
    assert state.initial is not None
    uncertainty = state.initial.uncertainty
    return state.coverage.new_zeros(1, 2) if uncertainty is None else uncertainty / state.unit.flatten(1)


def _compute_highpass_residual(inputs: StageInput, shot: Shot) -> Tensor:
    """Hᵀ of the high frequencies of the weighted residual, where the code encodes the arrival time."""
    residual = shot.operator.compute_weighted_residual(inputs.previous - inputs.dual, shot.streak, inputs.rho)
    return shot.operator.adjoint(residual - shot.smooth_streak(residual, _HIGHPASS_SIZE))


def _concatenate_frames(chunks: Iterator[Tensor], frame_count: int) -> Tensor:
    """`torch.cat` along axis 1, without holding all chunks at once."""
    first = next(chunks)
    if first.shape[1] == frame_count:
        return first
    result = first.new_empty(len(first), frame_count, *first.shape[2:])
    for index, chunk in enumerate(chain([first], chunks)):
        result[:, index * first.shape[1] :][:, : chunk.shape[1]] = chunk
    return result
