"""Finding the config and the weights file of a model."""

from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from unfold.config.loading import find_config, load_config, read_config_chain
from unfold.config.model import ModelConfig
from unfold.errors import InputError
from unfold.weights.checkpoint import CHECKPOINT_SUFFIXES, read_header

Name = str | PathLike[str]  # a path, or the name of a shipped config or checkpoint
CHECKPOINTS = Path(str(files("unfold.checkpoints")))
_RUN_CONFIG_FILE, _RUN_MODEL_FILE = "config.yaml", "model.safetensors"
_RUN_MARKERS = ("state.ckpt", "events.out.tfevents.*")


class ModelSource(NamedTuple):
    """A model's `config`, its own `weights` file, and the YAML files that the config is read from, if any."""

    config: ModelConfig
    weights: Path | None  # may not exist, since a caller may replace it
    config_files: list[Path]


def find_model(model: Name) -> ModelSource:
    """Resolve a shipped name, a config file or a checkpoint."""
    if Path(model).suffix.lower() in CHECKPOINT_SUFFIXES:
        return ModelSource(read_header(Path(model)).config.model, Path(model), [])
    config, chain = load_config(model).model, read_config_chain(find_config(model))
    return ModelSource(config, _resolve_config_weights(chain), list(chain))


def find_weights(name: Name) -> Path:
    """Find a file, or a shipped checkpoint by its name."""
    path = _resolve_weights(name, [])
    if not path.is_file():
        raise InputError(f"no file or shipped checkpoint is called {name}")
    return path


def find_model_weights(config_name: Name) -> Path | None:
    """Find the file that the `model.weights` of a config names; None if it names none."""
    path = _resolve_config_weights(read_config_chain(find_config(config_name)))
    return path and find_weights(path)


def _resolve_config_weights(chain: dict[Path, dict[str, Any]]) -> Path | None:
    """Resolve `model.weights`, first of all relative to the config that states it."""
    for path, settings in chain.items():
        section = settings.get("model")
        if isinstance(section, dict) and "weights" in section:
            name = section["weights"]
            if "train" in settings and _is_run_config(path, name):
                return path.with_name(_RUN_MODEL_FILE)
            return _resolve_weights(name, [path.parent, next(iter(chain)).parent]) if name else None
    return None


def _is_run_config(path: Path, weights: str | None) -> bool:
    """Return whether `path` is the config of a training run, with `model.weights` as the run inherited it.

    That value names the weights of the config that the run extends, not those that it trained.
    """
    if path.name != _RUN_CONFIG_FILE:
        return False
    model_path = path.with_name(_RUN_MODEL_FILE)
    if model_path.is_file():
        return read_header(model_path).config.model.weights == weights
    return any(any(path.parent.glob(pattern)) for pattern in _RUN_MARKERS)


def _resolve_weights(name: Name, directories: list[Path]) -> Path:
    candidates = [*(directory / name for directory in directories), Path(name), CHECKPOINTS / f"{name}.safetensors"]
    return next((path for path in candidates if path.is_file()), Path(name))
