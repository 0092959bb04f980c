"""Reading YAML files into validated configs."""

import copy
import warnings
from collections.abc import Iterable, Mapping
from functools import lru_cache, reduce
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from unfold.config.data import DataConfig
from unfold.config.ignored_keys import find_ignored_keys
from unfold.config.precedence import drop_superseded_keys
from unfold.config.schema import Config
from unfold.errors import InputError, InputWarning, wrap_read_errors
from unfold.text import read_text

Schema = TypeVar("Schema", bound=BaseModel)
CONFIGS = Path(str(files("unfold.configs")))
MAX_YAML_BYTES = 2**20
# The weights of scene types and of losses are relative to each other, so a new mapping replaces the old.
_UNMERGED_KEYS = {"scenes", "kind"}


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects duplicate keys, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [str(key.value) for key, _ in node.value]
        if len(set(keys)) < len(keys):
            raise ValueError(f"the key {max(keys, key=keys.count)} is given twice")
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file whose top level is a mapping."""
    with wrap_read_errors(path):
        if path.stat().st_size > MAX_YAML_BYTES:
            raise ValueError("a YAML file may be 1 MiB at most")
        settings = copy.deepcopy(_parse_yaml(read_text(path)))
    if not isinstance(settings, dict):
        raise InputError(f"{path} holds no `key: value` settings")
    return settings


@lru_cache(maxsize=32)  # each call of `reconstruct` reads its model's configs, and parsing them takes 10 ms
def _parse_yaml(text: str) -> Any:
    return yaml.load(text.replace("\N{NO-BREAK SPACE}", " ").expandtabs(2), _UniqueKeyLoader)


def to_yaml(settings: BaseModel) -> str:
    """Serialize `settings`, with the default values included."""
    return yaml.safe_dump(
        settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True, default_flow_style=None
    )


def validate_config(schema: type[Schema], settings: Any, source: object) -> Schema:
    """Validate `settings` against `schema`; an error message starts with `source`."""
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        raise InputError(f"{source}: {format_validation_error(error)}") from None


def format_validation_error(error: ValidationError) -> str:
    """Return the first of pydantic's errors as one line."""
    details = error.errors()[0]
    key, value = ".".join(part for part in details["loc"] if isinstance(part, str)), details["input"]
    if details["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"unknown key {key}"
    if key == "format" and isinstance(value, int):
        return f"format {value!r} is not one that this release knows; upgrade cup-unfold"
    suffix = f", not {value!r}" if isinstance(value, str | int | float) else ""
    return f"{key or 'settings'}: {details['msg'].removeprefix('Value error, ')}{suffix}"


def merge_settings(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` applied, recursing into nested mappings."""
    result = dict(base)
    for key, value in changes.items():
        is_nested = isinstance(value, dict) and isinstance(base.get(key), dict) and key not in _UNMERGED_KEYS
        result[key] = merge_settings(base[key], value) if is_nested else value
    return result


def apply_overrides(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with `overrides` applied, whose keys are dotted, such as `train.steps`."""
    result = dict(settings)
    for dotted_key, value in overrides.items():
        key, _, subkey = dotted_key.partition(".")
        section = result.get(key)
        if subkey:
            result[key] = apply_overrides(section if isinstance(section, dict) else {}, {subkey: value})
        else:
            result = merge_settings(result, {key: value})
    return result


def is_overridden(dotted_key: str, overrides: Mapping[str, Any]) -> bool:
    """Return whether `overrides` sets `dotted_key`, directly or inside a mapping."""
    settings = apply_overrides({}, overrides)
    for key in dotted_key.split("."):
        if not isinstance(settings, dict) or key not in settings:
            return False
        settings = settings[key]
    return True


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse `key=value` pairs from the command line; the values are YAML."""
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes key=value, not {assignment!r}")
        with wrap_read_errors(f"--set {key}"):
            values[key.strip()] = yaml.safe_load(value)
    return values


def find_config(name: str | PathLike[str], directory: Path = Path()) -> Path:
    """Find a file in `directory`, or a shipped config by its name, with or without `configs/` and `.yaml`."""
    shipped_name = Path(name).as_posix().removeprefix("configs/").removesuffix(".yaml")
    for path in (directory / name, CONFIGS / f"{shipped_name}.yaml"):
        if path.is_file():
            return path
    raise InputError(f"no file or shipped config is called {name}; `cup-unfold models` lists the models")


def read_config_chain(path: Path) -> dict[Path, dict[str, Any]]:
    """Read the settings of the file `path` and of each config that it `extends`, the nearest first."""
    chain: dict[Path, dict[str, Any]] = {}
    while not any(map(path.samefile, chain)):
        chain[path] = read_yaml(path)
        parent = chain[path].pop("extends", None)
        if parent is None:
            return chain
        path = find_config(str(parent), path.parent)
    raise InputError(f"{path} extends itself")


def read_settings(path: Path) -> dict[str, Any]:
    """Read the settings of a file, merged over those of the configs that it `extends`."""
    return reduce(merge_settings, reversed(read_config_chain(path).values()))


def load_config(name: str | PathLike[str], overrides: Mapping[str, Any] | None = None) -> Config:
    """Load and validate a config.

    Args:
        name: A YAML file, or the name of a shipped config, such as `"quick"`.
        overrides: Values that replace those of the file, by dotted key, such as `{"train.steps": 200}`.

    Returns:
        The config, with `extends` resolved and the defaults filled in.

    Raises:
        InputError: A key is unknown, a value is invalid, or a key of `overrides` can have no effect. Such a key in
            the file gives an `InputWarning` instead.
    """
    overrides = overrides or {}
    chain = list(read_config_chain(find_config(name)).values())
    settings = apply_overrides(reduce(merge_settings, reversed(chain)), overrides)
    config = validate_config(Config, drop_superseded_keys(settings, [apply_overrides({}, overrides), *chain]), name)
    get_validation_data(config)
    for key, reason in find_ignored_keys(config, superseded=True).items():
        if is_overridden(key, overrides):
            raise InputError(f"{key} has no effect {reason}")
    for key, reason in find_ignored_keys(config).items():
        warnings.warn(f"{name}: {key} has no effect {reason}", InputWarning, stacklevel=2)
    return config


def get_validation_data(config: Config) -> DataConfig:
    """Return the `data` section with the keys of the `validation` section applied."""
    return validate_config(DataConfig, merge_settings(config.data.model_dump(), config.validation), "validation")
