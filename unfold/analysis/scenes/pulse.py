"""A Gaussian spot that moves at constant velocity."""

import torch
from torch import Tensor

from unfold.analysis.scenes.base import (
    Grid,
    Parameter,
    Preview,
    Quantity,
    Scene,
    Values,
    compute_gaussian,
    make_intensity,
)
from unfold.analysis.scenes.line_fit import fit_lines
from unfold.numerics.filters import gaussian_blur

_AREA_PER_VARIANCE = 4.355  # the area in which a round Gaussian exceeds half of its peak is 2π ln 2 · σ²


class Pulse(Scene):
    """intensity(t) · Gaussian(position - velocity · t) + backlight."""

    def __init__(self, preview: Preview) -> None:
        t, y, x = preview.grid
        backlight = preview.video.median()
        video = gaussian_blur(preview.video - backlight, 1)
        peaks = video.amax((1, 2)).clamp_min(0)
        cores = (video - peaks[:, None, None] / 2).clamp_min(0)
        centroids = torch.stack([(cores * axis).sum((1, 2)) for axis in (y, x)]) / (cores.sum((1, 2)) + 1e-12)
        weights = peaks.square() / peaks.square().sum()
        self.reference_time = float(weights @ t.flatten())
        (row, column), (row_speed, column_speed), _ = fit_lines(t.flatten() - self.reference_time, centroids, weights)
        area = (cores > 0).float().mean((1, 2)) @ weights * preview.field_shape[0] * preview.field_shape[1]
        sigma = max(float(area / _AREA_PER_VARIANCE) ** 0.5, 1.0)
        speed_scale = sigma / float(t.max() + 1)
        self.parameters = {
            "position": Parameter(torch.stack([row, column]), sigma),
            "velocity": Parameter(torch.stack([row_speed, column_speed]), speed_scale),
            "shape": Parameter(torch.tensor([1, 0, 1]) / sigma, 1 / sigma),  # the inverse covariance's Cholesky factor
            "backlight": Parameter(backlight, float(peaks.max())),
            "intensity": make_intensity(peaks),
        }

    def render(self, grid: Grid, values: Values) -> Tensor:
        """Return the moving spot."""
        row, column = values["position"].view(2, 1, 1, 1) + values["velocity"].view(2, 1, 1, 1) * (
            grid.t - self.reference_time
        )
        a, b, c = values["shape"]
        first = a * grid.y - a * row
        second = (b * grid.y + c * grid.x) - (b * row + c * column)
        spot = compute_gaussian(first.square_().add_(second.square_()))
        return spot.mul_(values["intensity"][:, None, None]).add_(values["backlight"])

    def report(self, values: Values) -> dict[str, Quantity]:
        """Return the trajectory at the reference time, and the σ along and across it."""
        (row, column), (row_speed, column_speed), (a, b, c) = values["position"], values["velocity"], values["shape"]
        angle = torch.atan2(row_speed, column_speed)

        def get_sigma(direction: Tensor) -> Tensor:
            return torch.hypot(a * direction.sin(), b * direction.sin() + c * direction.cos()).reciprocal()

        return {
            "speed": Quantity(torch.hypot(row_speed, column_speed), "speed"),
            "direction": Quantity(angle.rad2deg(), "degrees"),
            "reference_time": Quantity(torch.tensor(self.reference_time), "time"),
            "y": Quantity(row, "length"),
            "x": Quantity(column, "length"),
            "length": Quantity(get_sigma(angle), "length"),
            "width": Quantity(get_sigma(angle + torch.pi / 2), "length"),
            "intensity": Quantity(values["intensity"], "counts", is_per_frame=True),
        }
