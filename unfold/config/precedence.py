"""Keys of `data` that are alternatives to each other: the one that is stated nearer to the user wins."""

from collections.abc import Mapping, Sequence
from typing import Any

from unfold.config.data import FILE_KEYS

# A key that takes precedence over others, the value that turns it off, and those others.
_ALTERNATIVES: list[tuple[str, Any, Sequence[str]]] = [
    ("shapes", [], ("frames", "height", "width")),
    ("batch_voxels", None, ("batch",)),
]


def drop_superseded_keys(settings: dict[str, Any], layers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return `settings` without the inherited keys that would overrule a nearer one.

    So data files keep all their frames, unless `frames` is stated together with them or after them.

    Args:
        settings: The merged `layers`.
        layers: The overrides, the config, and the configs that it extends, in that order.
    """
    if not all(isinstance(settings.get(name, {}), dict) for name in ("data", "validation")):
        return settings  # for validation to reject
    sections = {name: dict(settings.get(name, {})) for name in ("data", "validation")}

    def find_layer(name: str, *keys: str) -> int:
        """Return the index of the nearest layer that states one of `keys` in the section `name`."""
        for index, layer in enumerate(layers):
            if isinstance(layer.get(name), dict) and not layer[name].keys().isdisjoint(keys):
                return index
        return len(layers)

    for name, section in sections.items():
        for key, off, others in _ALTERNATIVES:
            owner = name if key in section else "data"
            if sections[owner].get(key) and find_layer(name, *others) < find_layer(owner, key):
                section[key] = off
        if any(map(section.get, FILE_KEYS)):
            files_layer = find_layer(name, *FILE_KEYS)
            if files_layer < find_layer(name, "frames"):
                section["frames"] = None
            if name == "data" and files_layer < find_layer("validation", "frames"):
                sections["validation"].pop("frames", None)
    return settings | {name: section for name, section in sections.items() if name in settings}
