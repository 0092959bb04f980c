"""What the convolutional networks share: their precision, and the layers of a frame denoiser."""

from typing import Annotated, Protocol, cast

import torch
from pydantic import Field
from torch import Tensor, nn

from unfold.numerics.convolution import Conv2d

# On a CPU, a network processes a few frames at a time, so that its features stay in the cache.
PIXELS_PER_PASS = 2**16
_CUDA_PIXELS_PER_PASS = 2**24
_RANDOM_KERNEL_GAIN = 0.1  # of the random part of an initial kernel, beside its identity part

# Upper bounds on `width` and `depth` limit the allocation that an untrusted config can cause.
Width = Annotated[int, Field(ge=1, le=1024)]
Depth = Annotated[int, Field(ge=2, le=128)]


class Denoiser(Protocol):
    """Any function or module `denoiser(video, sigma)` that removes white Gaussian noise."""

    def __call__(self, video: Tensor, sigma: Tensor, /) -> Tensor:
        """Return the denoised video, with the shape and scale of `video`.

        Args:
            video: (B, T, H, W), on a scale of 0..1.
            sigma: The standard deviation of the noise, on that scale; it broadcasts against (B, T, 1, 1).
        """


class Network(nn.Module):
    """Weights, input and output are float32; only the hidden features have the dtype `precision`."""

    precision = torch.float32


class FrameNetwork(Network):
    """A `Denoiser` that processes each frame independently."""

    def forward(self, video: Tensor, sigma: Tensor) -> Tensor:
        """Denoise `video` (B, T, H, W); see `Denoiser`."""
        frames = video.flatten(0, 1)[:, None]
        sigmas = sigma.expand(*video.shape[:2], 1, 1).reshape(-1, 1, 1, 1)
        frame_count = max(1, (_CUDA_PIXELS_PER_PASS if video.is_cuda else PIXELS_PER_PASS) // frames[0].numel())
        passes = zip(frames.split(frame_count), sigmas.split(frame_count), strict=True)
        return torch.cat([self.denoise_frames(*arguments) for arguments in passes]).view(video.shape)

    def denoise_frames(self, frames: Tensor, sigma: Tensor) -> Tensor:
        """Denoise `frames` (N, 1, H, W), whose noise levels are `sigma` (N, 1, 1, 1)."""
        raise NotImplementedError


class ConvStack(nn.ModuleList):
    """Convolutions with ReLUs in between. The last is initialized to zero, so an untrained stack outputs zero."""

    def __init__(self, inputs: int, width: int, outputs: int, dilations: list[int]) -> None:
        inner = [Conv2d(width, width, dilation) for dilation in dilations[1:-1]]
        super().__init__([Conv2d(inputs, width, dilations[0]), *inner, Conv2d(width, outputs, dilations[-1], gain=0)])
        self._initialize_linear(image_channels=outputs)

    @torch.no_grad()
    def _initialize_linear(self, image_channels: int) -> None:
        """Pair each channel with its negative, so that the stack is initially linear (Balduzzi and others, 2017).

        With random kernels, most ReLUs saturate in training, which costs about 1 dB.
        """
        first, *inner, _ = (cast(Conv2d, conv).weight for conv in self)
        pairs = len(first) // 2
        # Zero-mean kernels, since the mean intensity would dominate the high frequencies.
        first[:, :image_channels] -= first[:, :image_channels].mean((1, 2, 3), keepdim=True)
        for kernel in inner:
            kernel *= _RANDOM_KERNEL_GAIN
            kernel[:pairs, :pairs, 1, 1] += torch.eye(pairs)
            kernel[:pairs, pairs : 2 * pairs] = -kernel[:pairs, :pairs]
        for kernel in (first, *inner):
            kernel[pairs : 2 * pairs] = -kernel[:pairs]

    def forward(self, features: Tensor) -> Tensor:
        """Apply the layers to `features` (N, C, H, W), in their dtype."""
        *hidden, last = self
        features = features.contiguous(memory_format=torch.channels_last)
        for conv in hidden:
            features = conv(features).relu_()
        return last(features)


def set_precision(model: nn.Module, precision: torch.dtype) -> None:
    """Set the dtype in which each `Network` of `model` computes."""
    for module in model.modules():
        if isinstance(module, Network):
            module.precision = precision
