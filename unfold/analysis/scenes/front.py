"""A round or planar front whose distance from its origin is a power of time."""

import math
from typing import NamedTuple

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
    compute_illumination,
    fit_intensity,
    make_illumination,
    make_intensity,
)

_INITIAL_THICKNESS = 0.045  # of the field's side; too thick a front converges better than too thin a one
_LEVEL_PRIOR = 0.3
_EXPONENT_PRIOR = 0.5
_MIN_EXPONENT = 0.05


class Profile(NamedTuple):
    """The brightness across a front is backlight + crest · Gaussian + wake · step, where the step is 1 behind it."""

    backlight: float = 0.0
    crest: float = 0.0
    wake: float = 0.0


class Trajectory(NamedTuple):
    """The front is at `distance` at `time`: from `center`, or if that is None, from the origin along `direction`."""

    time: float
    distance: float
    speed: float
    center: Tensor | None = None
    direction: float = 0.0  # radians from the x axis towards the y axis


class Front(Scene):
    """intensity(t) · illumination(y, x) · profile(distance(y, x) - radius(t)), with radius ∝ (t - start)^exponent."""

    def __init__(self, preview: Preview, profile: Profile, trajectory: Trajectory, exponent: float | None) -> None:
        self.field_shape, self.reference_time = preview.field_shape, trajectory.time
        thickness, duration = max(_INITIAL_THICKNESS * min(self.field_shape), 2.0), float(preview.grid.t.max() + 1)
        self.parameters = {
            "speed": Parameter(trajectory.speed, thickness / duration),
            "exponent": Parameter(exponent or 1.0, prior=0 if exponent else _EXPONENT_PRIOR),
            "thickness": Parameter(thickness, thickness),
            "illumination": make_illumination(),
        }
        if trajectory.center is None:
            # Only a power law's curvature reveals how far a planar front has come.
            radius = trajectory.speed * duration / 2
            self.parameters["radius"] = Parameter(radius, thickness, prior=radius / 2)
            self.parameters["position"] = Parameter(trajectory.distance, thickness)
            self.parameters["direction"] = Parameter(trajectory.direction, thickness / max(self.field_shape))
        else:
            self.parameters["radius"] = Parameter(trajectory.distance, thickness)
            self.parameters["center"] = Parameter(trajectory.center, thickness)
        # The level of 1 is fixed, since the intensity sets the scale.
        for name, level in profile._asdict().items():
            self.parameters[name] = Parameter(level, prior=0 if level == 1 else _LEVEL_PRIOR)

        values = {name: torch.as_tensor(parameter.value) for name, parameter in self.parameters.items()}
        pattern = self.render(preview.grid, values | {"intensity": torch.ones(1)})
        intensity = fit_intensity(preview, pattern)
        self.parameters["intensity"] = make_intensity(intensity)
        self.initial_error = float((pattern * intensity[:, None, None] - preview.video).norm())

    def render(self, grid: Grid, values: Values) -> Tensor:
        """Return the profile around the moving front. Before its start, the radius is negative."""
        exponent, thickness = values["exponent"].clamp_min(_MIN_EXPONENT), values["thickness"].abs()
        age = 1 + (grid.t - self.reference_time) * values["speed"] / (exponent * values["radius"])
        radius = values["radius"] * age.sign() * age.abs() ** exponent
        if "center" in values:
            distance = torch.hypot(grid.y - values["center"][0], grid.x - values["center"][1])
        else:
            along = project_onto(grid, self.field_shape, values["direction"])
            distance = along - values["position"] + values["radius"]
        behind = radius / thickness - distance / thickness
        step = torch.erf(behind / math.sqrt(2)).mul_(values["wake"] / 2).add_(values["backlight"] + values["wake"] / 2)
        profile = compute_gaussian(behind.square_()).mul_(values["crest"]).add_(step)
        profile *= compute_illumination(grid, self.field_shape, values["illumination"])
        return profile.mul_(values["intensity"][:, None, None])

    def report(self, values: Values) -> dict[str, Quantity]:
        """Return the trajectory at the reference time, and the profile."""
        quantities = {
            "speed": Quantity(values["speed"], "speed"),
            "reference_time": Quantity(torch.tensor(self.reference_time), "time"),
            "exponent": Quantity(values["exponent"]),
        }
        if "center" in values:
            age = values["exponent"] * values["radius"] / values["speed"]
            quantities["radius"] = Quantity(values["radius"], "length")
            quantities["start_time"] = Quantity(self.reference_time - age, "time")
            quantities["y"], quantities["x"] = (Quantity(value, "length") for value in values["center"])
        else:
            quantities["direction"] = Quantity(values["direction"].rad2deg(), "degrees")
            quantities["position"] = Quantity(values["position"], "length")
        quantities["thickness"] = Quantity(values["thickness"].abs(), "length")
        quantities |= {name: Quantity(values[name]) for name in Profile._fields}
        return quantities | {"intensity": Quantity(values["intensity"], "counts", is_per_frame=True)}


def project_onto(grid: Grid, field_shape: tuple[int, ...], direction: Tensor) -> Tensor:
    """Return each point's distance from the field's center along `direction`."""
    return (grid.y - (field_shape[0] - 1) / 2) * direction.sin() + (grid.x - (field_shape[1] - 1) / 2) * direction.cos()
