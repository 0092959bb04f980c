"""PSNR and SSIM of a video (T, H, W) against its truth."""

import numpy as np
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from unfold.errors import InputError
from unfold.io.limits import format_shape

MAX_PSNR = 300.0  # the score of an exact match, so that a mean over frames stays finite
_SSIM_WINDOW_SIZE = 7


def compute_psnr(estimate: np.ndarray, truth: np.ndarray, peak: float | None = None) -> float:
    """Return the PSNR in dB over the whole video, against `peak`, by default the maximum of `truth`."""
    with np.errstate(divide="ignore"):
        psnr = peak_signal_noise_ratio(truth, estimate, data_range=peak or float(truth.max()))
    return min(float(psnr), MAX_PSNR)


def compute_frame_psnr(estimate: np.ndarray, truth: np.ndarray, peak: float = 1) -> float:
    """Return the mean PSNR of the frames, with `estimate` clipped to 0..peak: the benchmark's convention."""
    pairs = zip(estimate.clip(0, peak), truth, strict=True)
    return float(np.mean([compute_psnr(frame, true_frame, peak) for frame, true_frame in pairs]))


def compute_ssim(estimate: np.ndarray, truth: np.ndarray, peak: float = 1) -> float:
    """Return the mean SSIM of the frames, with `data_range=peak` and a uniform window; NaN if no window fits."""
    largest_odd_size = (min(truth.shape[1:]) - 1) | 1
    if largest_odd_size == 1:
        return float("nan")
    options = {"data_range": peak, "win_size": min(_SSIM_WINDOW_SIZE, largest_odd_size)}
    pairs = zip(estimate.clip(0, peak), truth, strict=True)
    return float(np.mean([structural_similarity(frame, true_frame, **options) for frame, true_frame in pairs]))


def format_scores(video: np.ndarray, truth: np.ndarray) -> str:
    """Return PSNR and SSIM as a line: by the benchmark's convention for a truth in 0..1, else against its peak."""
    if truth.shape != video.shape:
        raise InputError(f"the truth is {format_shape(truth.shape)}, but the video is {format_shape(video.shape)}")
    peak = float(truth.max())
    if peak <= 1:
        psnr, convention = compute_frame_psnr(video, truth), "means over the frames, range 0..1"
    else:
        psnr, convention = compute_psnr(video, truth), "against the truth's peak"
    return f"PSNR {psnr:.2f} dB, SSIM {compute_ssim(video, truth, max(peak, 1)):.3f} ({convention})"
