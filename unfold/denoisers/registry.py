"""Denoisers by name: the built-in ones, registered ones, and those of other packages' entry points."""

from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from inspect import signature
from pkgutil import resolve_name
from typing import Any, TypeVar

from pydantic import ConfigDict, ValidationError, validate_call

from unfold.config.loading import format_validation_error
from unfold.errors import InputError

Factory = TypeVar("Factory", bound=Callable[..., Any])
ENTRY_POINT_GROUP = "cup_unfold.denoisers"
NETWORKS = ("ffdnet", "dncnn", "ircnn")
_BUILT_IN = {
    "ffdnet": "ffdnet:FFDNet",
    "dncnn": "dncnn:DnCNN",
    "ircnn": "dncnn:IRCNN",
    "tv": "tv:TotalVariation",
    "bm3d": "classical:BM3D",
    "tikhonov": "classical:Tikhonov",
    "sure": "classical:SureShrink",
    "ksvd": "ksvd:KSVD",
    "msbtd": "msbtd:MSBTD",
}
_registered: dict[str, Callable[..., Any]] = {}


def register_denoiser(name: str) -> Callable[[Factory], Factory]:
    """Return a decorator that makes a denoiser available as `model.denoiser: <name>`, in this process.

    Args:
        name: The name for configs and checkpoints. A second registration replaces the first.

    Returns:
        A decorator for a class or function that takes `model.options` as keywords and returns a `Denoiser`.

    Raises:
        InputError: `name` is that of a built-in denoiser.
    """
    if name in _BUILT_IN:
        raise InputError(f"{name} is a built-in denoiser; register yours under another name")

    def register(factory: Factory) -> Factory:
        _registered[name] = factory
        return factory

    return register


def find_denoiser(name: str) -> Callable[..., Any]:
    """Return the class or function that creates the denoiser `name`. A config can never name code to import."""
    if name in _BUILT_IN:
        return resolve_name(f"unfold.denoisers.{_BUILT_IN[name]}")
    if name in _registered:
        return _registered[name]
    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if name not in plugins.names:
        names = ", ".join([*_BUILT_IN, *sorted({*_registered, *plugins.names})])
        raise InputError(f"unknown denoiser {name!r}; there are {names}")
    return plugins[name].load()


def construct(factory: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """Call `factory` with `options` from a config, validated against the annotations of its parameters."""

    def call_factory(*args: Any, **kwargs: Any) -> Any:
        return factory(*args, **kwargs)

    # pydantic validates the calls of functions only, so the wrapper takes the signature of a class.
    factory_signature = signature(factory, eval_str=True)
    call_factory.__signature__ = factory_signature  # type: ignore[attr-defined]
    call_factory.__annotations__ = {
        name: parameter.annotation
        for name, parameter in factory_signature.parameters.items()
        if parameter.annotation is not parameter.empty
    }
    try:
        return validate_call(config=ConfigDict(arbitrary_types_allowed=True))(call_factory)(**options)
    except ValidationError as error:
        raise InputError(f"model.options: {format_validation_error(error)}") from None
