"""The resolution of one shot, and the errors of its lifetimes."""

from typing import NamedTuple

import numpy as np

from unfold.analysis.maps import Z_90, ShotAnalysis, analyze_shot
from unfold.analysis.time_axis import TimeAxis
from unfold.errors import InputError
from unfold.inference.result import Result

_GROUP_COUNT = 3  # short, medium and long lifetimes
_Z_50 = 0.674  # standard deviations in the median absolute error


class LifetimeError(NamedTuple):
    """The relative error of a third of the shot's pixels, grouped by lifetime.

    Attributes:
        lifetime: The group's median lifetime, in frames.
        median: Half of its pixels are expected within this relative error.
        percentile_90: Nine in ten are expected within this one.
    """

    lifetime: float
    median: float
    percentile_90: float


class ResolutionEstimate(NamedTuple):
    """What `assess` returns. A width is that over which a sharp edge rises from 10 to 90 %; a perfect video gives 0.8.

    A width is NaN if the scene has no structure along that axis.

    Attributes:
        frames: The width in time, in frames.
        along_sweep: The width along the sweep, in pixels.
        across_sweep: The width across the sweep, in pixels.
        lifetimes: The errors of short, medium and long lifetimes. Empty if nothing decays.
    """

    frames: float
    along_sweep: float
    across_sweep: float
    lifetimes: list[LifetimeError]


def assess(result: Result) -> ResolutionEstimate:
    """Estimate the resolution of a shot and the errors of its lifetimes, by simulating a scene like its own.

    Args:
        result: A result of `reconstruct`.

    Returns:
        The resolution in time and space, and the lifetime errors.

    Raises:
        InputError: The result was loaded from a file, or its video is dark.
    """
    result.get_measurement()
    estimate = summarize_errors(result, analyze_shot(result))
    if estimate is None:
        raise InputError("the resolution cannot be estimated: the video is dark, or the model diverges on a simulation")
    return estimate


def summarize_errors(result: Result, analysis: ShotAnalysis) -> ResolutionEstimate | None:
    """Return the summary of `analysis`, or None if it has no errors."""
    if analysis.edge_widths is None:
        return None
    is_known = np.isfinite(analysis.maps.lifetime_error)
    lifetimes, errors = analysis.maps.lifetime[is_known], analysis.maps.lifetime_error[is_known]
    interval = TimeAxis.from_times(result.times, len(result.video)).interval
    groups = []
    for group in np.array_split(lifetimes.argsort(), _GROUP_COUNT) if len(lifetimes) >= _GROUP_COUNT else []:
        half_width = float(np.median(errors[group] / lifetimes[group]))
        groups.append(
            LifetimeError(float(np.median(lifetimes[group])) / interval, half_width * _Z_50 / Z_90, half_width)
        )
    frames, along_sweep, across_sweep = analysis.edge_widths
    return ResolutionEstimate(frames, along_sweep, across_sweep, groups)
