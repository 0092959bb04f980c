"""Starting points for a front, from the time at which it passes each pixel of the reconstruction."""

import math

import torch
from torch import Tensor

from unfold.analysis.scenes.base import Grid, Preview
from unfold.analysis.scenes.front import Front, Profile, Trajectory, project_onto
from unfold.analysis.scenes.line_fit import fit_lines
from unfold.numerics.filters import gaussian_blur

_SHADOW_DEPTH = -0.6  # of the backlight, as a starting point
_BACKLIGHT_QUANTILE = 0.8  # of a frame's pixels
_MIN_BACKLIGHT = 0.4  # of its peak; dimmer frames show no shadow
_SAMPLE_COUNT = 500  # pixels in the search
_GRID_SIDE = 11  # centers per axis, in each round of the search
_SEARCH_SPANS = (1.0, 0.2, 0.04)  # the half-width of each round, in sides of the field
_DIRECTION_COUNT = 90
_PLANAR_PREFERENCE = 1.1  # a round front has more freedom, so it must fit better by this factor


def find_fronts(preview: Preview, exponent: float | None) -> list[Front]:
    """Return one front for each kind of profile, the closest to the reconstruction first."""
    video, times = gaussian_blur(preview.video, 1), preview.grid.t.flatten()
    backlight = video.flatten(1).quantile(_BACKLIGHT_QUANTILE, 1)
    is_backlit = backlight >= _MIN_BACKLIGHT * backlight.max()
    shadow = -video[is_backlit] / backlight[is_backlit, None, None].clamp_min(1e-3 * video.max())
    passages = {
        Profile(crest=1): _find_peaks(video, times),
        Profile(wake=1): _find_steps(video, times),
        Profile(backlight=1, crest=_SHADOW_DEPTH): _find_peaks(shadow, times[is_backlit]),
        Profile(backlight=1, wake=_SHADOW_DEPTH): _find_steps(shadow, times[is_backlit]),
    }
    fronts = [
        Front(preview, profile, _fit_trajectory(preview, *passage), exponent) for profile, passage in passages.items()
    ]
    return sorted(fronts, key=lambda front: math.inf if math.isnan(front.initial_error) else front.initial_error)


def _find_peaks(video: Tensor, times: Tensor) -> tuple[Tensor, Tensor]:
    """Return each pixel's time of maximum, and the contrast of that maximum."""
    peak, index = video.max(0)
    return times[index], peak - video.mean(0)


def _find_steps(video: Tensor, times: Tensor) -> tuple[Tensor, Tensor]:
    """Return each pixel's time of the best-fitting upward step, and the contrast of that step."""
    contrast, index = (video.mean(0) - video).cumsum(0).max(0)
    return times[index], contrast


def _fit_trajectory(preview: Preview, passage_times: Tensor, contrast: Tensor) -> Trajectory:
    """Regress the passage times on the distance from many centers and along many directions, and keep the best."""
    cumulative = (contrast.flatten().double().square() + 1e-30).cumsum(0)
    sample = torch.searchsorted(cumulative, (torch.arange(_SAMPLE_COUNT) + 0.5) / _SAMPLE_COUNT * cumulative[-1])
    times, y, x = (image.flatten()[sample] for image in (passage_times, preview.grid.y, preview.grid.x))

    def select_best(distances: Tensor) -> tuple[int, float, Trajectory]:
        intercepts, slownesses, errors = fit_lines(distances, times, torch.ones(_SAMPLE_COUNT))
        best = int(errors.argmin())
        distance, slowness = float(distances[best].mean()), float(slownesses[best]) or 1e-3
        return (
            best,
            float(errors[best]),
            Trajectory(float(intercepts[best]) + slowness * distance, distance, 1 / slowness),
        )

    center, steps = torch.tensor(preview.field_shape) / 2, torch.linspace(-1, 1, _GRID_SIDE)
    for span in _SEARCH_SPANS:
        centers = center + span * max(preview.field_shape) * torch.cartesian_prod(steps, steps)
        best, round_error, trajectory = select_best(torch.hypot(y - centers[:, :1], x - centers[:, 1:]))
        center = centers[best]

    directions = torch.arange(_DIRECTION_COUNT) * math.pi / _DIRECTION_COUNT
    best, planar_error, planar = select_best(project_onto(Grid(times, y, x), preview.field_shape, directions[:, None]))
    if planar_error > _PLANAR_PREFERENCE * round_error:
        return trajectory._replace(center=center)
    if planar.speed < 0:
        return Trajectory(planar.time, -planar.distance, -planar.speed, direction=float(directions[best]) - math.pi)
    return planar._replace(direction=float(directions[best]))
