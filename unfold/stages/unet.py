"""A U-Net stage that also predicts how uncertain each voxel is, for the next x-step."""

import math
from typing import Annotated, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from unfold.config.base import Fraction
from unfold.denoisers.network import Network, Width
from unfold.errors import InputError
from unfold.initializers.base import VideoEstimate
from unfold.numerics.convolution import Conv3d
from unfold.physics.shot import Shot
from unfold.stages.base import Stage, StageInput, StageOutput
from unfold.stages.patches import PatchSize, depth_to_space, space_to_depth
from unfold.stages.spacetime import POINT_KERNEL, SPATIAL_KERNEL
from unfold.stages.unet_layers import RecurrentUNet

_BlockCount = Annotated[int, Field(ge=0, le=16)]

# Gains that bring each input and output to about unit size. Changing a constant invalidates the trained weights.
_CONTRAST_GAIN, _MEAN_GAIN, _UPDATE_GAIN, _RESIDUAL_GAIN = 4, 2, 6, 16
_CORRECTION_SCALE, _GATE_SCALE = 0.04, 0.25
_HIGHPASS_COLUMNS = 17  # wider than two elements of a code
_MAX_VOXELS_PER_PIXEL = 64  # the largest count in training; conditioning does not extrapolate beyond it
_MIN_CODE_CONTRAST = 0.05  # a mask with less contrast, such as a uniform one, is not amplified further
_NEGATIVE_SLOPE = 0.1  # intensities are not negative, but a hard limit would block the gradient
_EMBEDDING_WIDTH, _SCALAR_COUNT = 64, 8


class _State(NamedTuple):
    shot: Shot
    codes: list[Tensor]  # per swept view: the mask without its local mean, at unit RMS, (B, 1, H, W)
    residual_gain: Tensor  # (B, L, W)
    coverage: Tensor  # in patches
    scalars: Tensor  # (B, _SCALAR_COUNT - 1), which describe the geometry
    update_gain: Tensor  # (B, 1, 1, 1, 1)
    features: list[Tensor]  # of the iteration before


class UNetStage(Stage, Network):
    """v ← v + gate · (w - v) + correction, where a recurrent U-Net predicts the gate and the correction.

    The network sees v, the update w - v of the x-step, and the correlation of the residual with the code, which tells
    when the missing intensity arrived. It is not told the noise level: it infers it from the residual.

    Args:
        patch_size: The (frames, rows, columns) that form one position of the finest level.
        widths: The channels of each level, the finest first.
        blocks: The residual blocks of each level.
        strides: The factors from each level to the next.
        initial_update_weight: The gate before training: 1 keeps the x-step, and 0 keeps the initial estimate.
    """

    supports_cuda_graph = True

    def __init__(
        self,
        patch_size: PatchSize = (2, 2, 2),
        widths: Annotated[tuple[Width, ...], Field(min_length=1, max_length=6)] = (32, 48),
        blocks: tuple[_BlockCount, ...] = (1, 1),
        strides: tuple[PatchSize, ...] = ((1, 2, 2),),
        initial_update_weight: Fraction = 1.0,
    ) -> None:
        super().__init__()
        if not len(widths) == len(blocks) == len(strides) + 1:
            counts = f"{len(widths)} widths, {len(blocks)} blocks and {len(strides)} strides"
            raise InputError(f"model.options: expected as many blocks as widths, and one stride fewer; got {counts}")
        self.patch_size, self.initial_update_weight = patch_size, initial_update_weight
        self.alignment = patch_size[2] * math.prod(stride[2] for stride in strides)
        width, voxel_count = widths[0], math.prod(patch_size)
        self.head = Conv3d(3 * voxel_count, width, POINT_KERNEL, bias=False)
        self.coverage_embedding = Conv3d(patch_size[1] * patch_size[2], width, SPATIAL_KERNEL, gain=0.5, bias=False)
        self.modulation = nn.Sequential(
            nn.Linear(_SCALAR_COUNT, _EMBEDDING_WIDTH), nn.SiLU(), nn.Linear(_EMBEDDING_WIDTH, 2 * width)
        )
        self.unet = RecurrentUNet(widths, blocks, strides)
        self.tail = Conv3d(width, 3 * voxel_count, POINT_KERNEL, gain=0)

    def prepare(self, shot: Shot, initial: VideoEstimate) -> _State:
        """Compute the inputs that depend on the mask and the geometry alone."""
        operator = shot.operator
        masks = [operator.views[index].mask for index in operator.swept_indices]
        codes = [_remove_row_mean(mask) for mask in masks]
        contrasts = [_compute_rms(code).clamp_min(_MIN_CODE_CONTRAST) for code in codes]
        voxels_per_pixel = shot.voxels_per_pixel.clamp(max=_MAX_VOXELS_PER_PIXEL)
        coverage = (2 * operator.compute_coverage()[:, None] - 1).to(self.precision)
        return _State(
            shot=shot,
            codes=[(code / contrast)[:, None] for code, contrast in zip(codes, contrasts, strict=True)],
            residual_gain=_RESIDUAL_GAIN * _compute_rms(masks[0]) / contrasts[0] * (operator.psi + 0.1).rsqrt(),
            coverage=space_to_depth(coverage, (1, *self.patch_size[1:])),
            scalars=_describe_geometry(shot, voxels_per_pixel, contrasts[0]),
            update_gain=_UPDATE_GAIN * voxels_per_pixel.clamp_min(1).sqrt()[..., None, None],
            features=[],
        )

    def forward(self, inputs: StageInput, state: _State) -> StageOutput:
        """Return v, the features for the next iteration, and the variance of each voxel."""
        video = space_to_depth(inputs.previous, self.patch_size)
        update = space_to_depth(inputs.video - inputs.previous, self.patch_size)
        mean = video.mean(1, keepdim=True)
        # A short flash becomes far brighter than the back-projection that set the shot's scale.
        peak = mean.detach().amax((2, 3, 4), keepdim=True).clamp_min(1)
        channels = [
            # The mean of a patch has the smaller gain: it would otherwise mask the contrast within the patch.
            torch.addcmul(mean * ((_MEAN_GAIN - _CONTRAST_GAIN) / peak) - 0.5, video, _CONTRAST_GAIN / peak),
            update * (state.update_gain / peak),
            space_to_depth(_correlate_residual(inputs.previous, state, peak[..., 0, 0]), self.patch_size),
        ]
        features = self.head(
            torch.cat([part.movedim(1, -1).to(self.precision) for part in channels], -1).movedim(-1, 1)
        )
        levels = self.unet(self._modulate(features, inputs.sigma, state), state.features)
        correction, gate, variance_logit = self.tail(levels[0]).chunk(3, 1)
        video = video.addcmul(update, self.initial_update_weight + _GATE_SCALE * gate.to(video.dtype))
        video = F.leaky_relu(video.addcmul(correction, _CORRECTION_SCALE * peak), _NEGATIVE_SLOPE)
        return StageOutput(
            video=depth_to_space(video, self.patch_size, inputs.video.shape),
            state=state._replace(features=levels),
            voxel_variance=2 * depth_to_space(variance_logit, self.patch_size, inputs.video.shape).float().sigmoid(),
        )

    def _modulate(self, features: Tensor, sigma: Tensor, state: _State) -> Tensor:
        """Scale and shift the channels by the geometry and by σ, which tells a shared stage its iteration."""
        scalars = torch.cat([state.scalars, (10 * sigma).log().expand(len(state.scalars), 1)], 1)
        scale, shift = self.modulation(scalars).to(features.dtype)[..., None, None, None].chunk(2, 1)
        features = features * (1 + scale) if torch.is_grad_enabled() else features.mul_(1 + scale)
        return features.add_(self.coverage_embedding(state.coverage) + shift)


def _correlate_residual(video: Tensor, state: _State, peak: Tensor) -> Tensor:
    """Return code ⊙ Sᵀ(high frequencies of y - H v). Its local mean is the error of v, without that of other frames."""
    operator = state.shot.operator
    residual = _remove_row_mean(state.shot.streak - operator(video))
    # The residual shrinks a hundredfold over the iterations; asinh keeps all of that range visible.
    images = operator.split(torch.asinh(residual * state.residual_gain / peak))
    pairs = zip(operator.swept_indices, state.codes, strict=True)
    first, *others = (code * operator.shears[index].adjoint(images[index]) for index, code in pairs)
    return sum(others, first)


def _describe_geometry(shot: Shot, voxels_per_pixel: Tensor, contrast: Tensor) -> Tensor:
    operator = shot.operator
    constants = [
        math.log(min(operator.frames, 2 * _MAX_VOXELS_PER_PIXEL)) - 2.5,
        2 * math.log(min(max(abs(operator.views[0].shear), 0.5), 2)),
        len(operator.swept_indices) > 1,
        len(operator.views) > len(operator.swept_indices),
    ]
    scalars = [voxels_per_pixel.log1p() - 2, contrast.log() + 1, 4 * _compute_rms(operator.compute_coverage()) - 2]
    scalars += [torch.full_like(voxels_per_pixel, constant) for constant in constants]
    return torch.cat(torch.broadcast_tensors(*scalars), 1)[..., 0]


def _remove_row_mean(images: Tensor) -> Tensor:
    """Subtract from (B, rows, columns) its local mean along each row."""
    return images - F.avg_pool1d(images, _HIGHPASS_COLUMNS, 1, _HIGHPASS_COLUMNS // 2, count_include_pad=False)


def _compute_rms(images: Tensor) -> Tensor:
    return (images.square().mean((1, 2), keepdim=True) + 1e-12).sqrt()
