"""Maps of arrival time, lifetime and peak, with their errors."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unfold.analysis.bootstrap import run_bootstrap
from unfold.analysis.decay_fit import find_decay_model
from unfold.analysis.decay_model import DecayModel
from unfold.analysis.time_axis import TimeAxis
from unfold.analysis.traces import FAINT_FRACTION, TraceMaps, estimate_bright_level, measure_traces
from unfold.calibration.measurement import Measurement
from unfold.errors import InputError
from unfold.inference.result import Result
from unfold.io.limits import validate_shape
from unfold.io.read import as_array
from unfold.numerics.filters import divide_and_fill, gaussian_blur
from unfold.numerics.tensors import to_tensor

Z_90 = 1.645  # standard deviations in the half-width of a 90 % interval
_POOLING_SIGMA = 4.0  # pixels; one simulation gives one deviation per pixel, so neighbors are pooled
_MIN_VARIANCE_FRACTION = 0.5  # of the mean over the field
_EDGE_SIGMA = 1.0  # pixels by which an edge of the fitted lifetime map is uncertain
_MIN_LOG_LIFETIME_ERROR = 0.01  # what a simulation through the fit's own forward model cannot show
_MAX_LIFETIME_POSITION = 0.95  # in the range of the decay fit; a pixel at its upper bound does not decay
_NEIGHBORHOOD_SIGMA, _MAX_NEIGHBORHOOD_LEVEL = 2.0, 0.5  # a pixel that fades amid steady ones is an artifact


class TimeMaps(NamedTuple):
    """What `time_maps` returns. Maps are (H, W). Times are NaN where a pixel is too faint.

    Attributes:
        arrival: When a pixel first reaches half of its peak, in `unit`.
        lifetime: The 1/e time of its decay, in `unit`. NaN where it does not decay.
        peak: Its highest value in any frame, in counts.
        unit: "s", or "frames" without a time axis.
        arrival_error: The half-width of the 90 % interval of `arrival`. NaN without the shot's streak image.
        lifetime_error: The same for `lifetime`.
        estimator: What `lifetime` was fitted to: "streak" for the streak image, or "video" for each pixel's trace.
    """

    arrival: np.ndarray
    lifetime: np.ndarray
    peak: np.ndarray
    unit: str
    arrival_error: np.ndarray
    lifetime_error: np.ndarray
    estimator: str


class ShotAnalysis(NamedTuple):
    """The maps of a result, and the resolution that their bootstrap measured: frames, rows and columns."""

    maps: TimeMaps
    edge_widths: list[float] | None = None


def time_maps(source: Result | np.ndarray, times: np.ndarray | None = None) -> TimeMaps:
    """Compute the maps of arrival time, lifetime and peak.

    For a result of `reconstruct`, a simulation of the shot gives the errors. If all pixels decay after one flash, their
    lifetimes are fitted to the streak image itself.

    Args:
        source: A result, or a video (T, H, W).
        times: (T,), the time of each frame in seconds. It overrides the result's own time axis.

    Returns:
        The maps and their errors.

    Raises:
        InputError: The video is not three-dimensional, or `times` does not have one increasing value per frame.
    """
    if not isinstance(source, Result):
        video = as_array(source, "the video")
        source = Result(video.reshape(validate_shape(video.shape, "video", "the video")), None, {})
    return analyze_shot(source, times).maps


@torch.no_grad()
def analyze_shot(result: Result, times: np.ndarray | None = None) -> ShotAnalysis:
    """Return the maps of `result`, with errors and resolution if it still has its measurement and solver."""
    axis = TimeAxis.from_times(result.times if times is None else times, len(result.video))
    traces, measurement = measure_traces(result.video, axis.positions), result.measurement
    unknown = np.full(traces.peak.shape, np.nan)
    lifetime, arrival_error, relative_error, decay, edge_widths = traces.lifetime, unknown, unknown, None, None
    if measurement is not None and result.solver is not None and np.isfinite(traces.arrival).any():
        video = measurement.to_solver_grid(torch.from_numpy(np.ascontiguousarray(result.video)))
        decay = find_decay_model(measurement, video, to_tensor(axis.positions))
        lifetime = _remove_isolated_decays(traces) if decay is None else _get_lifetimes(measurement, decay, traces)
        with suppress(InputError):  # a solver that diverges on the simulation leaves the errors unknown
            deviations = run_bootstrap(measurement, result.solver, video, axis.positions, decay)
            variance = _pool_variance(deviations.log_lifetime)
            if decay is not None:
                # Neighbors share one draw of the noise, which may be small by chance.
                variance = variance.clamp_min(_MIN_VARIANCE_FRACTION * deviations.log_lifetime.square().nanmean())
                variance += _compute_edge_variance(decay) + _MIN_LOG_LIFETIME_ERROR**2
            arrival_error = _to_half_width(measurement, _pool_variance(deviations.arrival))
            relative_error, edge_widths = _to_half_width(measurement, variance), deviations.edge_widths
    maps = TimeMaps(
        arrival=axis.origin + axis.interval * traces.arrival,
        lifetime=axis.interval * lifetime,
        peak=traces.peak,
        unit=axis.unit,
        arrival_error=np.where(np.isfinite(traces.arrival), axis.interval * arrival_error, np.nan),
        lifetime_error=axis.interval * lifetime * relative_error,
        estimator="video" if decay is None else "streak",
    )
    return ShotAnalysis(maps, edge_widths)


def _remove_isolated_decays(traces: TraceMaps) -> np.ndarray:
    peak, final = gaussian_blur(to_tensor(np.stack([traces.peak, traces.final])), _NEIGHBORHOOD_SIGMA).numpy()
    return np.where(final < _MAX_NEIGHBORHOOD_LEVEL * peak, traces.lifetime, np.nan)


def _get_lifetimes(measurement: Measurement, decay: DecayModel, traces: TraceMaps) -> np.ndarray:
    """Return the fitted lifetimes in the static image's pixels, and NaN where a pixel is faint or does not decay."""
    amplitude, log_lifetime = measurement.to_static_grid(torch.stack([decay.amplitude, decay.log_lifetime])).numpy()
    decays = log_lifetime < decay.basis.log_center + _MAX_LIFETIME_POSITION * decay.basis.log_half_range
    is_bright = amplitude > FAINT_FRACTION * estimate_bright_level(amplitude)
    return np.where(decays & is_bright & np.isfinite(traces.arrival), np.exp(log_lifetime, dtype=np.float64), np.nan)


def _pool_variance(deviation: Tensor) -> Tensor:
    """Return the local mean square of `deviation` (h, w). Where it is NaN, ever wider surroundings stand in."""
    is_known = deviation.isfinite()
    if not is_known.any():
        return deviation
    sums, counts = gaussian_blur(torch.stack([deviation.nan_to_num(0).square(), is_known.float()]), _POOLING_SIGMA)
    return divide_and_fill(sums[None], counts[None], prior=0.01)[0]


def _compute_edge_variance(decay: DecayModel) -> Tensor:
    """Return the mean squared difference between each pixel's log lifetime and those of its bright neighbors."""
    values = decay.log_lifetime - decay.basis.log_center
    weights = decay.amplitude.clamp_min(0) / decay.amplitude.max() + 1e-6
    total, first, second = gaussian_blur(weights * torch.stack([values**0, values, values**2]), _EDGE_SIGMA)
    return ((second - 2 * values * first) / total + values.square()).clamp_min(0)


def _to_half_width(measurement: Measurement, variance: Tensor) -> np.ndarray:
    # Interpolating the logarithm keeps the result positive.
    return Z_90 * measurement.to_static_grid(variance.clamp_min(1e-12).log()).div(2).exp().double().numpy()
