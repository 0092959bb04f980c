"""Denoisers that need no training: Tikhonov smoothing, SURE wavelet shrinkage and BM3D."""

import math
from typing import Literal

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from unfold.errors import InputError

_TIKHONOV_STRENGTHS = np.geomspace(3, 3000, 16)  # the candidates, for images on a scale of 0..1
_BM3D_MIN_SIZE = 16  # two of its 8 × 8 blocks


class ArrayDenoiser:
    """A `Denoiser` from a NumPy function of one frame."""

    def __call__(self, video: Tensor, sigma: Tensor) -> Tensor:
        """Denoise `video` (B, T, H, W); see `Denoiser`."""
        frames = video.detach().flatten(0, 1).cpu().numpy()
        sigmas = sigma.expand(*video.shape[:2], 1, 1).flatten().tolist()
        denoised = [self.denoise_frame(frame, level) for frame, level in zip(frames, sigmas, strict=True)]
        return torch.from_numpy(np.stack(denoised)).to(video).view(video.shape)

    def denoise_frame(self, frame: np.ndarray, sigma: float) -> np.ndarray:
        """Denoise `frame` (H, W), whose noise has the standard deviation `sigma`."""
        raise NotImplementedError


class Tikhonov(ArrayDenoiser):
    """argmin ‖x - w‖² + strength · σ² ‖∇x‖², solved exactly: the DCT diagonalizes ∇ᵀ∇.

    Without a `strength`, Stein's unbiased risk estimate selects one for each frame.
    """

    def __init__(self, strength: PositiveFloat | None = None) -> None:
        self.strength = strength

    def denoise_frame(self, frame: np.ndarray, sigma: float) -> np.ndarray:
        """Attenuate each DCT coefficient of `frame` by its frequency."""
        from scipy.fft import dctn, idctn

        rows, columns = (2 - 2 * np.cos(np.pi * np.arange(length) / length) for length in frame.shape)
        roughness, spectrum = sigma**2 * (rows[:, None] + columns), dctn(frame, norm="ortho")

        def estimate_risk(strength: float) -> float:
            gain = 1 / (1 + strength * roughness)
            return float(np.sum(((1 - gain) * spectrum) ** 2 + 2 * sigma**2 * gain))

        strength = self.strength or min(_TIKHONOV_STRENGTHS, key=estimate_risk)
        return idctn(spectrum / (1 + strength * roughness), norm="ortho")


class SureShrink(ArrayDenoiser):
    """Soft thresholds on an undecimated wavelet transform, chosen per band by Stein's unbiased risk estimate."""

    def __init__(self, wavelet: str = "sym4", levels: PositiveInt = 4) -> None:
        self.wavelet, self.levels = wavelet, levels

    def denoise_frame(self, frame: np.ndarray, sigma: float) -> np.ndarray:
        """Shrink each wavelet band of `frame` by its own threshold."""
        import pywt

        margin = 2**self.levels
        padded = np.pad(frame, [(margin, margin + -length % margin) for length in frame.shape], mode="symmetric")
        coarsest, *levels = pywt.swt2(padded, self.wavelet, self.levels, trim_approx=True)
        shrunk = [
            [pywt.threshold(band, sigma * compute_sure_threshold(band / sigma)) for band in bands] for bands in levels
        ]
        denoised = pywt.iswt2([coarsest, *shrunk], self.wavelet)
        return denoised[margin : margin + frame.shape[0], margin : margin + frame.shape[1]]


def compute_sure_threshold(coefficients: np.ndarray) -> float:
    """Return the threshold t for noise of unit variance that minimizes n - 2·#{|c| ≤ t} + Σ min(c², t²)."""
    squares = np.sort(np.square(coefficients, dtype=np.float64), axis=None)
    ranks = np.arange(1, squares.size + 1)
    risk = squares.cumsum() + (squares.size - ranks) * squares - 2 * ranks
    return max(math.sqrt(squares[risk.argmin()]), 1e-6)


class BM3D(ArrayDenoiser):
    """The authors' own package, whose licence is non-commercial. `stages=1` stops after hard thresholding."""

    def __init__(self, stages: Literal[1, 2] = 2) -> None:
        try:
            import bm3d
        except ImportError:
            raise InputError('BM3D is an extra, for non-commercial use: pip install "bm3d>=4"') from None
        self.stages = bm3d.BM3DStages.ALL_STAGES if stages == 2 else bm3d.BM3DStages.HARD_THRESHOLDING

    def denoise_frame(self, frame: np.ndarray, sigma: float) -> np.ndarray:
        """Call the `bm3d` package on `frame`."""
        import bm3d

        padded = np.pad(frame, [(0, max(0, _BM3D_MIN_SIZE - length)) for length in frame.shape], mode="symmetric")
        return bm3d.bm3d(padded, sigma, stage_arg=self.stages)[: frame.shape[0], : frame.shape[1]]
