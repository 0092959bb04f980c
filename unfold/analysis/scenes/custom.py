"""A user's function as a scene."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from unfold.analysis.scenes.base import Grid, Parameter, Quantity, Scene, Values
from unfold.errors import InputError


class CustomScene(Scene):
    """`function(t, y, x, **parameters)`. The starting point is `initial`, or else the parameters' default values."""

    def __init__(self, function: Callable[..., Tensor], initial: Mapping[str, Any]) -> None:
        signature = inspect.signature(function)
        try:
            arguments = signature.bind(*Grid._fields, **initial)
        except TypeError as error:
            raise InputError(
                f"a scene is called as function(t, y, x, **parameters), each with a default or in `initial`: {error}"
            ) from None
        arguments.apply_defaults()
        defaults = dict(list(arguments.arguments.items())[len(Grid._fields) :])
        numeric = {
            name: value for name, value in defaults.items() if type(value) in (int, float) or torch.is_tensor(value)
        }
        values = {
            name: torch.as_tensor(value, dtype=torch.float32) for name, value in (numeric | dict(initial)).items()
        }
        if not values:
            raise InputError("the scene function has no numeric parameter to fit")
        self.function = function
        self.parameters = {name: Parameter(value, float(value.abs().max()) or 1.0) for name, value in values.items()}

    def render(self, grid: Grid, values: Values) -> Tensor:
        """Call the function, and broadcast its result."""
        video, shape = self.function(*grid, **values), (len(grid.t), *grid.y.shape)
        try:
            return video.float().expand(shape)
        except (AttributeError, RuntimeError):
            raise InputError("the scene function must return a tensor that broadcasts against t, y and x") from None

    def report(self, values: Values) -> dict[str, Quantity]:
        """Return the parameters as they are."""
        return {name: Quantity(value) for name, value in values.items()}
