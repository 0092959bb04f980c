"""The simulation of a measurement, for training, evaluation and analysis alike."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from unfold.numerics.tensors import copy_to_device
from unfold.physics.detector import Detector
from unfold.physics.operator import CUPOperator


class Exposure(NamedTuple):
    """How one shot is recorded.

    Attributes:
        peak: Counts at the brightest pixel of the first view. None keeps the video's units.
        detectors: One for each view, or one for all.
        seed: Of the noise.
        noise_correlation: σ in pixels of the spot over which the amplifier spreads the photon noise.
    """

    peak: float | None = None
    detectors: Sequence[Detector] = (Detector(),)
    seed: int = 0
    noise_correlation: float = 0.0


def simulate_measurement(operator: CUPOperator, video: Tensor, exposures: Sequence[Exposure]) -> tuple[Tensor, Tensor]:
    """Apply H to each video of a batch (B, T, H, W), scale it to its exposure's peak, and add noise.

    Returns:
        The streak images (B, L, W) in counts, and the factors (B, 1, 1) that convert each video to counts.
    """
    signal = operator(video)
    brightest = operator.split(signal.detach())[0].amax((1, 2))
    peaks = copy_to_device(torch.tensor([exposure.peak or 0.0 for exposure in exposures]), signal)
    factors = torch.where((peaks > 0) & (brightest > 0), peaks / brightest, 1).view(-1, 1, 1)
    pairs = zip(signal * factors, exposures, strict=True)
    return torch.stack([_add_noise(operator, image, exposure) for image, exposure in pairs]), factors


def _add_noise(operator: CUPOperator, streak: Tensor, exposure: Exposure) -> Tensor:
    if not any(any(detector) for detector in exposure.detectors):
        return streak
    images = operator.split(streak)
    detectors = list(exposure.detectors) * (len(images) // len(exposure.detectors))
    generator = torch.Generator(streak.device).manual_seed(exposure.seed)
    pairs = zip(images, detectors, strict=True)
    return torch.cat([detector.add_noise(image, generator, exposure.noise_correlation) for image, detector in pairs])
