"""The noise of a streak camera."""

from typing import NamedTuple

import torch
from torch import Tensor

from unfold.numerics.backend import sample_gamma
from unfold.numerics.filters import gaussian_blur

EXCESS_NOISE = 2.0  # the microchannel plate doubles the variance of the photon noise


class Detector(NamedTuple):
    """The noise model variance = gain · signal + read_noise².

    Attributes:
        gain: Counts per photon times the excess noise factor. A number, or a tensor that broadcasts against the image.
        read_noise: Standard deviation in counts, likewise.
    """

    gain: Tensor | float = 0.0
    read_noise: Tensor | float = 0.0

    def variance(self, signal: Tensor) -> Tensor:
        """Return the variance of each pixel, in counts².

        Args:
            signal: The noise-free image, in counts.
        """
        return self.gain * signal.clamp_min(0) + self.read_noise**2

    def add_noise(self, signal: Tensor, generator: torch.Generator, correlation: float = 0.0) -> Tensor:
        """Return a noisy exposure. Gradients pass as if the noise were additive. The parameters must be numbers.

        Args:
            signal: The noise-free image (..., L, W), in counts.
            generator: The source of randomness, on the device of `signal`.
            correlation: σ in pixels of the spot over which the amplifier spreads the photon noise.
        """
        clean = signal.detach().double()
        noise = torch.zeros_like(clean)
        if self.gain:
            counts_per_photon = self.gain / EXCESS_NOISE
            photons = torch.poisson(clean.clamp_min(0) / counts_per_photon, generator)
            # The amplification of each photon is exponentially distributed, so their sum has a gamma distribution.
            noise = counts_per_photon * sample_gamma(photons, generator) - clean
        read_noise = self.read_noise * torch.randn(clean.shape, generator=generator, device=clean.device)
        return signal + (gaussian_blur(noise.to(signal), correlation) + read_noise)
