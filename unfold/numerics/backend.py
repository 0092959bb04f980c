"""Hardware capabilities, and workarounds for the kernels of torch, each with its reason (seen in torch 2.14)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

VECTOR_CHANNELS = 8  # a CPU's vector unit computes this many output channels in the time of one
_WORD_TYPES = {2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}  # by size in bytes


def get_fastest_precision(device: torch.device) -> torch.dtype:
    """Return bfloat16 where the hardware computes in it. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # The public `torch.cpu.get_capabilities` is newer than the oldest supported torch.
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def convolve(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: tuple[int, ...],
    dilation: tuple[int, ...],
    stride: tuple[int, ...] | None = None,
) -> Tensor:
    """Apply a 2-D or 3-D convolution to channels-last `features`, in their type. A pointwise one has no `stride`."""
    if _is_eager_cpu(features) and _has_faulty_weight_gradient(features, weight):
        return convolve(features.float(), weight, bias, padding, dilation, stride).bfloat16()
    weight, bias = weight.to(features.dtype), None if bias is None else bias.to(features.dtype)
    if weight.shape[2:].numel() == 1:
        # On one thread, a pointwise convolution is slow and does not return a channels-last tensor.
        return F.linear(features.movedim(1, -1), weight.flatten(1), bias).movedim(-1, 1)
    stride = stride or (1,) * len(padding)
    if _uses_onednn(features):
        # For one sample of few channels, torch selects a native kernel that is five times slower than oneDNN's.
        return torch.mkldnn_convolution(features, weight, bias, padding, stride, dilation, 1)
    return (F.conv3d if weight.ndim == 5 else F.conv2d)(features, weight, bias, stride, padding, dilation)


def add_convolution(
    target: Tensor, features: Tensor, weight: Tensor, bias: Tensor | None, padding: tuple[int, ...]
) -> Tensor:
    """Return `target` plus the 3-D convolution of `features`. Without gradients, `target` may be overwritten."""
    ones = (1,) * len(padding)
    if (
        _uses_onednn(features)
        and not torch.is_grad_enabled()
        and weight.dtype == features.dtype
        and weight.shape[2:].numel() > 1
        and target.is_contiguous(memory_format=torch.channels_last_3d)
    ):
        # The fused kernel of torch's compiler. It saves a pass over memory, and the page faults of a new tensor.
        return torch.ops.mkldnn._convolution_pointwise_.binary(
            target, features, weight, bias, padding, ones, ones, 1, "add", None, None, [], None
        )
    return convolve(features, weight, bias, padding, ones).add_(target)


def _is_eager_cpu(features: Tensor) -> bool:
    return features.is_cpu and not torch.compiler.is_compiling() and not torch.is_autocast_enabled("cpu")


def _uses_onednn(features: Tensor) -> bool:
    return _is_eager_cpu(features) and features.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def _has_faulty_weight_gradient(features: Tensor, weight: Tensor) -> bool:
    """The bfloat16 weight gradient of oneDNN's 3-D convolution is wrong for an input depth of exactly 2."""
    spans_depth_of_two = weight.ndim == 5 and weight.shape[2] > 1 and features.shape[2] == 2
    return spans_depth_of_two and features.dtype == torch.bfloat16 and weight.requires_grad and torch.is_grad_enabled()


def permute_copy(values: Tensor, order: tuple[int, ...]) -> Tensor:
    """Return `values.permute(order).contiguous()`, for an `order` that keeps the last axis last."""
    if values.is_cpu and not torch.compiler.is_compiling():
        return _PermuteWords.apply(values, order)
    return values.permute(order).contiguous()


class _PermuteWords(torch.autograd.Function):
    """The CPU copy kernel is several times faster if a short last axis is moved as one machine word."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, order: tuple[int, ...]) -> Tensor:
        ctx.inverse = tuple(order.index(axis) for axis in range(len(order)))
        word_type = _WORD_TYPES.get(values.shape[-1] * values.element_size(), values.dtype)
        words = values.reshape(-1).contiguous().view(word_type).view(*values.shape[:-1], -1)
        permuted = words.permute(order).flatten().contiguous()
        return permuted.view(values.dtype).view([values.shape[axis] for axis in order])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _PermuteWords.apply(gradient, ctx.inverse), None


def sample_gamma(concentration: Tensor, generator: torch.Generator) -> Tensor:
    """Sample a gamma distribution of scale 1. The public `torch.distributions.Gamma` takes no generator."""
    return torch._standard_gamma(concentration, generator)
