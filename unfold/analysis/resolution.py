"""The blur, along each axis, between a known video and its reconstruction."""

import math

import torch
from torch import Tensor

_LINES_PER_SIDE = 32
_RISE_PER_SIGMA = 2.563  # the 10 to 90 % width of an edge that a Gaussian has blurred
_SAMPLED_RISE = 0.8  # the same width for a perfect edge between two samples
_MIN_CONTRAST = 0.01  # of the energy; lines that are flatter reveal no blur
_CANDIDATE_COUNT = 200


def sample_lines(video: Tensor) -> list[Tensor]:
    """Return evenly spaced lines (N, length) of `video` (T, H, W) along each of its axes."""
    samples = []
    for axis in range(3):
        lines = video.movedim(axis, -1)
        first_step, second_step = (math.ceil(length / _LINES_PER_SIDE) for length in lines.shape[:2])
        samples.append(lines[::first_step, ::second_step].flatten(0, 1).double())
    return samples


def estimate_edge_widths(true_lines: list[Tensor], recovered_lines: list[Tensor]) -> list[float]:
    """Return, for each axis, the 10 to 90 % width of an edge under the Gaussian blur that fits best."""
    return [_estimate_edge_width(*pair) for pair in zip(true_lines, recovered_lines, strict=True)]


def _estimate_edge_width(true: Tensor, recovered: Tensor) -> float:
    length = true.shape[1]
    true, recovered = (torch.fft.rfft(torch.cat([lines, lines.flip(1)], 1)) for lines in (true, recovered))
    power, cross_power = true.abs().square().sum(0), (true.conj() * recovered).real.sum(0)
    if not power[1:].sum() > _MIN_CONTRAST * power.sum():
        return math.nan
    sigmas = torch.linspace(0, 1, _CANDIDATE_COUNT, dtype=torch.float64).square() * length / 2
    transfer = (-(sigmas[:, None] * math.pi * torch.arange(length + 1) / length).square() / 2).exp()
    correlation = (transfer @ cross_power) / (transfer.square() @ power).sqrt()
    return math.hypot(_RISE_PER_SIGMA * float(sigmas[correlation.argmax()]), _SAMPLED_RISE)
