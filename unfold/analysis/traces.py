"""Arrival time and lifetime from each pixel's trace in a video."""

from typing import NamedTuple

import numpy as np

FAINT_FRACTION = 0.05  # of the video's bright level; dimmer pixels get no times
_FIT_FROM, _FIT_TO = 0.85, 0.1  # of a pixel's peak: the part of its decay that is clear of both the rise and the noise
# A pixel decays if it ends below this fraction of its peak, or if its whole trace after the peak is one exponential.
_MAX_FINAL_LEVEL = 0.35
_FINAL_FRACTION = 0.1  # of the frames
_MAX_UNEXPLAINED_VARIANCE = 1e-3
_MEDIAN_SIZE = 5  # an artifact narrower than half of this does not survive the median filter
_SIGNAL_FRACTION, _BRIGHT_PERCENTILE = 0.2, 99  # the bright level is this percentile of the pixels with signal
_VOXELS_PER_CHUNK = 2**19


class TraceMaps(NamedTuple):
    """Maps (H, W). Times are in the units of the time axis, and NaN where they are undefined."""

    arrival: np.ndarray
    lifetime: np.ndarray
    peak: np.ndarray
    final: np.ndarray  # the mean of the last frames


def measure_traces(video: np.ndarray, axis: np.ndarray) -> TraceMaps:
    """Return the maps of `video` (T, H, W), whose frames are at the times `axis` (T,)."""
    peak, final = video.max(0), video[-max(1, round(_FINAL_FRACTION * len(video))) :].mean(0)
    arrival, lifetime = np.full((2, *peak.shape), np.nan)
    rows, columns = np.nonzero(peak > FAINT_FRACTION * estimate_bright_level(peak))
    chunk_size = max(1, _VOXELS_PER_CHUNK // len(video))
    for start in range(0, len(rows), chunk_size):
        pixels = rows[start : start + chunk_size], columns[start : start + chunk_size]
        traces = np.ascontiguousarray(video[:, *pixels].T / peak[pixels][:, None], np.float32)
        arrival[pixels] = np.interp(_find_first_crossing(traces, 0.5), np.arange(len(axis)), axis)
        lifetime[pixels] = _fit_lifetimes(traces, axis, ends_low=final[pixels] < _MAX_FINAL_LEVEL * peak[pixels])
    return TraceMaps(arrival, lifetime, peak, final)


def estimate_bright_level(image: np.ndarray) -> float:
    """Return a positive value near the maximum of `image` (H, W), which a few artifacts do not raise."""
    if min(image.shape) > 2 * _MEDIAN_SIZE:
        filtered = np.median(np.lib.stride_tricks.sliding_window_view(image, (_MEDIAN_SIZE,) * 2), (2, 3))
        if filtered.max() > 0:
            return float(np.percentile(filtered[filtered > _SIGNAL_FRACTION * filtered.max()], _BRIGHT_PERCENTILE))
    return float(image.max()) if image.max() > 0 else 1.0


def _find_first_crossing(traces: np.ndarray, level: float) -> np.ndarray:
    """Return the fractional index at which each row first reaches `level`."""
    after, row = (traces >= level).argmax(1), np.arange(len(traces))
    high, low = traces[row, after], traces[row, np.maximum(after - 1, 0)]
    return after - np.divide(high - level, high - low, out=np.zeros(len(traces)), where=high > low)


def _fit_lifetimes(traces: np.ndarray, axis: np.ndarray, ends_low: np.ndarray) -> np.ndarray:
    """Fit a line to the logarithm of each row, weighted by the signal as photon noise demands."""
    index = np.arange(traces.shape[1])
    is_past_peak = index > traces.argmax(1)[:, None]
    start, stop = (_find_first(is_past_peak & (traces < level))[:, None] for level in (_FIT_FROM, _FIT_TO))
    weights = np.where((index >= start) & (index < stop), traces, 0)
    log_values, span = np.log(traces.clip(1e-6)), (axis[-1] - axis[0]) or 1
    powers = ((axis - axis[0]) / span)[:, None] ** np.arange(3)
    total, time_sum, time_square_sum = (weights @ powers).T
    log_sum, product_sum, _ = ((weights * log_values) @ powers).T
    time_variance = total * time_square_sum - time_sum**2
    log_variance = total * (weights * log_values**2).sum(1, np.float64) - log_sum**2
    covariance = total * product_sum - time_sum * log_sum

    sample_count = (stop - start)[:, 0]
    is_exponential = covariance**2 > (1 - _MAX_UNEXPLAINED_VARIANCE) * time_variance * log_variance
    decays = (sample_count >= 2) & (covariance < 0) & (ends_low | (is_exponential & (sample_count > len(axis) / 3)))
    return np.divide(-span * time_variance, covariance, out=np.full(len(traces), np.nan), where=decays)


def _find_first(condition: np.ndarray) -> np.ndarray:
    """Return the index of the first True in each row, or the row's length."""
    return np.where(condition.any(1), condition.argmax(1), condition.shape[1])
