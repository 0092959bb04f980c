"""A description of the machine, by which to compare the times of two runs."""

import timeit

import torch

from unfold.numerics.backend import get_fastest_precision


def measure_convolution_rate() -> float:
    """Return the GFLOP/s of a 3 × 3 convolution of 64 channels in float32."""
    convolution = torch.nn.Conv2d(64, 64, 3, padding=1).requires_grad_(False).to(memory_format=torch.channels_last)
    features = torch.randn(8, 64, 128, 128).to(memory_format=torch.channels_last)
    seconds = min(timeit.repeat(lambda: convolution(features), number=1, repeat=5))
    return 2 * 9 * 64 * features.numel() / 1e9 / seconds


def describe_machine() -> str:
    precision = str(get_fastest_precision(torch.device("cpu"))).removeprefix("torch.")
    return f"{torch.get_num_threads()} threads, {measure_convolution_rate():.0f} GFLOP/s, fastest in {precision}"
