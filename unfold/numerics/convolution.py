"""Channels-last convolutions that keep the size of their input and compute in its type."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unfold.numerics.backend import add_convolution, convolve


class Conv2d(nn.Conv2d):
    """A 3 × 3 convolution. The initial weights multiply the input's standard deviation by `gain`."""

    def __init__(self, inputs: int, outputs: int, dilation: int = 1, gain: float = 2**0.5) -> None:
        super().__init__(inputs, outputs, 3, padding=dilation, dilation=dilation)
        _initialize_weights(self, gain, torch.channels_last)

    def forward(self, features: Tensor) -> Tensor:
        """Convolve (B, C, H, W)."""
        return convolve(features, self.weight, self.bias, cast(tuple[int, ...], self.padding), self.dilation)


class Conv3d(nn.Conv3d):
    """A convolution over frames, rows and columns. `gain` is as in `Conv2d`."""

    def __init__(
        self, inputs: int, outputs: int, kernel: tuple[int, int, int], gain: float = 1.0, bias: bool = True
    ) -> None:
        super().__init__(inputs, outputs, kernel, padding=(kernel[0] // 2, kernel[1] // 2, kernel[2] // 2), bias=bias)
        _initialize_weights(self, gain, torch.channels_last_3d)

    def forward(self, features: Tensor) -> Tensor:
        """Convolve (B, C, T, H, W)."""
        return convolve(features, self.weight, self.bias, cast(tuple[int, ...], self.padding), self.dilation)

    def add_output(self, target: Tensor, features: Tensor) -> Tensor:
        """Return `target` plus the output for `features`. Without gradients, `target` may be overwritten."""
        if torch.is_grad_enabled():  # through `__call__`, which runs the module's hooks
            return self(features).add_(target)
        return self.apply_weight(features, self.weight, self.bias, target)

    def compute_row_pairs(self, features: Tensor) -> Tensor:
        """Return (B, 2 · outputs, T, H / 2, W): the output of the even rows, then that of the odd ones."""
        weight = torch.cat([F.pad(self.weight, (0, 0, offset, 1 - offset)) for offset in (0, 1)])
        weight, padding = weight.contiguous(memory_format=torch.channels_last_3d), cast(tuple[int, ...], self.padding)
        bias = None if self.bias is None else self.bias.repeat(2)
        return convolve(features, weight, bias, padding, self.dilation, stride=(1, 2, 1))

    def apply_weight(
        self, features: Tensor, weight: Tensor, bias: Tensor | None = None, target: Tensor | None = None
    ) -> Tensor:
        """Convolve with another `weight` of the same kernel size, and add any `target` as `add_output` does."""
        weight, padding = weight.contiguous(memory_format=torch.channels_last_3d), cast(tuple[int, ...], self.padding)
        if target is None:
            return convolve(features, weight, bias, padding, self.dilation)
        return add_convolution(target, features, weight, bias, padding)


def _initialize_weights(conv: nn.Conv2d | nn.Conv3d, gain: float, layout: torch.memory_format) -> None:
    if conv.bias is not None:
        nn.init.zeros_(conv.bias)
    conv.weight.data = (torch.randn_like(conv.weight) * gain / conv.weight[0].numel() ** 0.5).to(memory_format=layout)
