"""The options that describe a rig and its further views, shared by `reconstruct` and `calibrate`."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Option

from unfold.calibration.settings import RigSettings


def get_option_type(name: str) -> Any:
    """Return the Typer annotation of the rig setting `name`. Images, and quantities with a unit, arrive as text."""
    value_type, description = get_args(RigSettings.__annotations__[name])
    is_text = value_type is Any or str in get_args(value_type)
    return Annotated[str | None if is_text else value_type, Option(help=description)]


_OPTION_TYPES = {
    "mask": Annotated[str | None, Option(help="The mask, its static image, or a stack of static images.")],
    "rig": Annotated[Path | None, Option(help="A rig file from `calibrate`. Other options override it.")],
    **{name: get_option_type(name) for name in RigSettings.__annotations__},
    "unsheared": Annotated[str | None, Option(help="The image of a camera without mask or sweep.")],
    "second_streak": Annotated[str | None, Option(help="The streak image of the opposite sweep.")],
    "check_mask": Annotated[bool, Option(help="Refuse a mask that does not fit the streak image.")],
}
_DEFAULTS = {"check_mask": True}

Sweep = Annotated[str | None, get_args(_OPTION_TYPES["sweep"])[1]]
Shear = Annotated[float | None, get_args(_OPTION_TYPES["shear"])[1]]
Blur = Annotated[float | None, get_args(_OPTION_TYPES["blur"])[1]]


def add_rig_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the `**rig_arguments` of `command` with the rig options. Options that were not given are omitted."""

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        omitted = {name for name in _OPTION_TYPES if arguments[name] in (None, ())}
        command(**{name: value for name, value in arguments.items() if name not in omitted})

    *parameters, _ = inspect.signature(command).parameters.values()
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_DEFAULTS.get(name), annotation=annotation)
        for name, annotation in _OPTION_TYPES.items()
    ]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
