"""Modules whose attributes are stored in checkpoints under other names."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import nn


def set_checkpoint_keys(module: nn.Module, stored_names: Mapping[str, str]) -> None:
    """Save and load each attribute of `module` in `stored_names` under its key of checkpoint format 1."""
    attribute_names = {stored: attribute for attribute, stored in stored_names.items()}
    module._register_state_dict_hook(partial(_rename_keys, stored_names))  # the public variant rejects a `partial`
    module.register_load_state_dict_pre_hook(partial(_rename_keys, attribute_names))


def _rename_keys(names: Mapping[str, str], module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for key in [key for key in state if key.startswith(prefix)]:
        name, dot, rest = key.removeprefix(prefix).partition(".")
        if name in names:
            state[f"{prefix}{names[name]}{dot}{rest}"] = state.pop(key)
