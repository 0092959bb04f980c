"""The noise weights and the goodness of fit that all fits to a streak image share."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.calibration.measurement import ViewData
from unfold.numerics.deconvolution import blur_images
from unfold.numerics.filters import gaussian_blur
from unfold.numerics.tensors import to_tensor

# No forward model is exact, so bright or noise-free pixels must not get unbounded weight.
_MODEL_ERROR_OF_SIGNAL = 0.01
_MODEL_ERROR_OF_PEAK = 0.002

_BIN_SIZE = 4  # averages the noise, so that systematic residuals stand out
_BIN_TOLERANCE_OF_SIGNAL = 0.012  # systematic deviations that a real scene may have from a model that describes it
_BIN_TOLERANCE_OF_PEAK = 0.003
_SIGNAL_THRESHOLD = 0.03  # of the peak; fainter bins would only dilute chi-squared
MAX_REDUCED_CHI_SQUARED = 2.0  # allows for an error of the noise estimate


def compute_weights(data: ViewData, read_noise_gain: float = 1.0) -> Tensor:
    """Return 1 / σ for each pixel (L, W), and 0 at invalid ones. `read_noise_gain` scales the read noise's variance."""
    signal = gaussian_blur(to_tensor(data.image), 1).clamp_min(0)
    variance = data.detector.gain * signal + read_noise_gain * data.detector.read_noise**2
    variance += (_MODEL_ERROR_OF_SIGNAL * signal).square() + (_MODEL_ERROR_OF_PEAK * signal.max()).square()
    return variance.rsqrt() * to_tensor(data.valid)


def compute_reduced_chi_squared(data: ViewData, prediction: Tensor) -> float:
    """Return χ² per bin between the image and `prediction` (L, W), over the bins in which either has signal."""
    valid = to_tensor(data.valid)
    images = torch.stack([to_tensor(data.image), prediction, torch.ones_like(valid)]) * valid
    measured, predicted, count = F.avg_pool2d(images, _BIN_SIZE, ceil_mode=True, divisor_override=1).double()
    signal = torch.maximum(measured, predicted).clamp_min(0)
    # The amplifier's blur carries a part of the photon noise out of each bin.
    retained = blur_images(F.pad(torch.ones(_BIN_SIZE, _BIN_SIZE), (8,) * 4), data.noise_correlation**2)
    variance = (
        float(retained.square().sum()) / _BIN_SIZE**2 * data.detector.gain * signal
        + count * data.detector.read_noise**2
    )
    variance += (_BIN_TOLERANCE_OF_SIGNAL * signal).square() + (_BIN_TOLERANCE_OF_PEAK * signal.max()).square()
    return float(((measured - predicted).square() / variance)[signal > _SIGNAL_THRESHOLD * signal.max()].mean())
