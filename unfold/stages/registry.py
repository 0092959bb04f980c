"""Stage types by name: the built-in ones, registered ones, and those that other packages offer as entry points."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points

from unfold.stages.base import Stage
from unfold.stages.spacetime import SpaceTimeBlock
from unfold.stages.unet import UNetStage

ENTRY_POINT_GROUP = "cup_unfold.stages"
_STAGE_TYPES: dict[str, type[Stage]] = {"spacetime": SpaceTimeBlock, "unet": UNetStage}


def register_stage(name: str, stage_type: type[Stage]) -> None:
    """Make a stage type available to configs and checkpoints in this process, as `model.denoiser: name`.

    Args:
        name: The name. Registering it again replaces the type.
        stage_type: A subclass of `Stage`.
    """
    if not (isinstance(stage_type, type) and issubclass(stage_type, Stage)):
        raise TypeError(f"stage_type must be a subclass of unfold.Stage, got {stage_type!r}")
    _STAGE_TYPES[name] = stage_type


def find_stage_type(name: str) -> type[Stage] | None:
    """Return the stage type of this name, or None if there is none, as for the name of a denoiser."""
    if name in _STAGE_TYPES:
        return _STAGE_TYPES[name]
    return _list_entry_points()[name].load() if name in _list_entry_points().names else None


@cache
def _list_entry_points() -> EntryPoints:
    return entry_points(group=ENTRY_POINT_GROUP)
