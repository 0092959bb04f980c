"""Regions that decay with one or two lifetimes each, after one flash."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.analysis.decay_fit import fit_decay_model
from unfold.analysis.decay_model import DecayModel
from unfold.analysis.decay_projection import compute_decay
from unfold.analysis.regions import Region
from unfold.analysis.scenes.base import (
    Grid,
    Parameter,
    Quantity,
    Scene,
    Values,
)
from unfold.analysis.traces import estimate_bright_level
from unfold.calibration.measurement import Measurement
from unfold.errors import InputError
from unfold.numerics.filters import gaussian_blur
from unfold.numerics.tensors import to_tensor

_HAZE_LEVEL = 0.02  # of the bright level; fainter areas hold rectified noise, which would bias the tails
_REGION_THRESHOLD = 0.25  # of the bright level; pixels above it form the default regions
_MIN_REGION_FRACTION = 0.02  # of the largest region's area
_MAX_REGION_COUNT = 16
_INITIAL_SLOW_FRACTION = 0.4
# The pattern is itself an estimate, and along the sweep it trades off against the lifetime. So the fit may correct its
# brightness and position, smoothly between these (rows, columns) of knots on the solver grid.
_GAIN_KNOTS, _GAIN_PRIOR = (12, 2), 0.3
_SHIFT_KNOTS, _SHIFT_PRIOR = (4, 2), 1.0  # pixels along the sweep
_GATE_SHARPNESS = 4.0  # per frame, at the end of the signal
_LOG_PRIOR = 2.0  # keeps a lifetime or a response width finite where the data do not determine it


class Decay(Scene):
    """Σ over regions of pattern(y, x) · Σ over components of amplitude · decay(t - onset; lifetime).

    The brightness patterns come from the fit of the lifetime map, and so do the pixels outside all regions.
    """

    def __init__(
        self,
        measurement: Measurement,
        video: np.ndarray,
        positions: np.ndarray,
        regions: Sequence[Sequence[int]] | None,
        component_count: int,
    ) -> None:
        start = DecayModel.from_video(measurement.to_solver_grid(to_tensor(video)), to_tensor(positions))
        if component_count == 2:
            start = start._replace(slow_fraction=_INITIAL_SLOW_FRACTION, log_lifetime=start.log_lifetime - np.log(2))
        model = self.model = fit_decay_model(measurement, start)
        amplitude, log_lifetime = measurement.to_static_grid(torch.stack([model.amplitude, model.log_lifetime]))
        amplitude *= gaussian_blur(amplitude, 1) > _HAZE_LEVEL * estimate_bright_level(amplitude.numpy())
        members = _mark_rectangles(regions, video) if regions else _segment_regions(amplitude)
        patterns = members * amplitude
        if not (patterns.sum((1, 2)) > 0).all():
            raise InputError("a region is dark, so it has no lifetime")
        weights = patterns.square() / patterns.square().sum((1, 2), keepdim=True)
        self.levels, log_lifetimes = (weights * amplitude).sum((1, 2)), (weights * log_lifetime).sum((1, 2))
        self.centers = (
            weights.sum(2) @ torch.arange(float(video.shape[1])),
            weights.sum(1) @ torch.arange(float(video.shape[2])),
        )
        outside = ~members.any(0) * amplitude * model.basis.compute_powers(log_lifetime)
        self.images = torch.cat([patterns, outside])

        log_ratios = torch.tensor([1, model.slow_ratio]).log()[:component_count]
        fractions = torch.tensor([1 - model.slow_fraction, model.slow_fraction])[:component_count]
        self.parameters = {
            "log_lifetime": Parameter(log_lifetimes[:, None] + log_ratios, prior=_LOG_PRIOR),
            "amplitude": Parameter(fractions.repeat(len(members), 1)),
            "onset": Parameter(model.onset, prior=len(video)),
            "end_time": Parameter(model.end_frame - 0.5, prior=len(video)),
            "log_response_width": Parameter(float(np.log(model.response_width)), prior=_LOG_PRIOR),
            "pattern_gain": Parameter(torch.zeros(_GAIN_KNOTS), prior=_GAIN_PRIOR),
            "pattern_shift": Parameter(torch.zeros(_SHIFT_KNOTS), prior=_SHIFT_PRIOR),
        }

    def render(self, grid: Grid, values: Values) -> Tensor:
        """Return the sum of the regions' patterns times their decays."""
        times, width = grid.t.flatten(), float(values["log_response_width"].exp())
        decays = compute_decay(times - values["onset"], values["log_lifetime"].exp()[..., None], width)
        model = self.model._replace(onset=float(values["onset"]), response_width=width)
        curves = torch.cat([(values["amplitude"][..., None] * decays).sum(1), model.evaluate_curves(times)])
        curves *= (_GATE_SHARPNESS * (values["end_time"] - times)).sigmoid()
        field_shape = self.images.shape[1:]
        gain, shift = (
            F.interpolate(values[name][None, None], grid.y.shape, mode="bilinear", align_corners=True)[0, 0]
            for name in ("pattern_gain", "pattern_shift")
        )
        points = torch.stack([grid.x, grid.y], -1)
        points = points + shift[..., None] * (points[1, 0] - points[0, 0])
        coordinates = (2 * points + 1) / torch.tensor(field_shape[::-1]) - 1
        images = F.grid_sample(self.images[None], coordinates[None], padding_mode="border", align_corners=False)[0]
        return torch.tensordot(curves.T, images * gain.exp(), 1)

    def report(self, values: Values) -> dict[str, Quantity]:
        """Return one value per region, and the onset and response width that they share."""
        log_lifetimes, order = values["log_lifetime"].sort(1)
        amplitudes = values["amplitude"].gather(1, order)
        quantities = {"lifetime": Quantity(log_lifetimes[:, 0].exp(), "duration")}
        if amplitudes.shape[1] == 2:
            quantities["slow_lifetime"] = Quantity(log_lifetimes[:, 1].exp(), "duration")
            quantities["slow_fraction"] = Quantity(amplitudes[:, 1] / amplitudes.sum(1))
        return quantities | {
            "amplitude": Quantity(self.levels * amplitudes.sum(1), "counts"),
            "y": Quantity(self.centers[0], "length"),
            "x": Quantity(self.centers[1], "length"),
            "onset": Quantity(values["onset"], "time"),
            "response_width": Quantity(values["log_response_width"].exp(), "duration"),
        }


def _mark_rectangles(regions: Sequence[Sequence[int]], video: np.ndarray) -> Tensor:
    """Return the membership (R, H, W) of the rectangles `regions`."""
    members = torch.zeros(len(regions), *video.shape[1:], dtype=torch.bool)
    for member, region in zip(members, regions, strict=True):
        member[Region(*region).get_slices(video.shape[1:])] = True
    if members.sum(0).max() > 1:
        raise InputError("the regions overlap")
    return members


def _segment_regions(amplitude: Tensor) -> Tensor:
    """Return the membership (R, H, W) of the separate bright areas, in reading order. All pixels join the nearest."""
    from scipy import ndimage

    smoothed = gaussian_blur(amplitude, 1).numpy()
    labels, _ = ndimage.label(smoothed >= _REGION_THRESHOLD * estimate_bright_level(smoothed))
    areas = np.bincount(labels.flatten())[1:]
    largest = np.argsort(-areas)[:_MAX_REGION_COUNT]
    kept = np.sort(largest[areas[largest] >= _MIN_REGION_FRACTION * areas.max()]) + 1
    nearest = ndimage.distance_transform_edt(~np.isin(labels, kept), return_distances=False, return_indices=True)
    return torch.from_numpy(labels[tuple(nearest)] == kept[:, None, None])
