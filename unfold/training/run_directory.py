"""The files of a training run, and the checks that precede writing them."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from unfold.config.loading import read_yaml, to_yaml, validate_config
from unfold.config.schema import Config
from unfold.errors import InputError, wrap_read_errors
from unfold.io.atomic import remove_stale_files, write_text
from unfold.io.overwrite import check_outputs

CONFIG_FILE, STATE_FILE, MODEL_FILE = "config.yaml", "state.ckpt", "model.safetensors"
METRICS_FILE, MASK_FILE, SPLIT_FILE, HPARAMS_FILE = "metrics.csv", "mask.png", "split.json", "hparams.yaml"
_RUN_FILES = (MODEL_FILE, CONFIG_FILE, STATE_FILE, METRICS_FILE, MASK_FILE, SPLIT_FILE, HPARAMS_FILE)
_CONFIG_HEADER = "# The resolved config of a training run; rewritten whenever the run resumes."

# The keys of `train` that may change between the invocations of one run.
_ADJUSTABLE_KEYS = {
    "steps",
    "minutes",
    "learning_rate",
    "decay",
    "scheduler",
    "precision",
    "validate_every",
    "workers",
    "recompute",
    "output",
}


def read_resumable_config(directory: Path) -> Config | None:
    """Return the config of the run in `directory`, or None if there is no state to resume from."""
    if not (directory / STATE_FILE).exists():
        return None
    return validate_config(Config, read_yaml(directory / CONFIG_FILE), directory / CONFIG_FILE)


def describe_differences(stored: Config, requested: Config) -> list[str]:
    """Return a description of each key whose change makes `requested` another run than `stored`."""
    ignored: dict[str, Any] = {"description": True, "model": {"weights"}, "train": _ADJUSTABLE_KEYS}
    # The best weights are known by their scores, which compare only on the same validation shots.
    if stored.train is None or not stored.train.tracks_best:
        ignored |= {"validation": True, "train": _ADJUSTABLE_KEYS | {"validation_batches"}}
    old, new = (dict(_flatten(config.model_dump(mode="json", exclude=ignored))) for config in (stored, requested))
    return [f"{key} is {old.get(key)}, not {new.get(key)}" for key in old | new if old.get(key) != new.get(key)]


def check_directory(directory: Path, config: Config, inputs: Iterable[object]) -> None:
    """Raise `InputError` unless a run of `config` would replace only its own files, and none of `inputs`."""
    stored = read_resumable_config(directory)
    names = [name for name in _RUN_FILES if stored is None or name != CONFIG_FILE]  # a run may resume from that file
    check_outputs([directory / name for name in names], inputs, overwrite=True)
    advice = "choose another directory with --set train.output=..."
    if stored is not None:
        differences = describe_differences(stored, config)
        if differences:
            raise InputError(f"{directory} holds a run with other settings ({'; '.join(differences)}); {advice}")
    elif (directory / MODEL_FILE).exists():
        raise InputError(f"{directory} contains {MODEL_FILE} but no state ({STATE_FILE}) to resume from; {advice}")
    elif not _has_generated_config(directory):  # with one, a run ended here before its first checkpoint
        for name in _RUN_FILES:
            if (directory / name).exists():
                raise InputError(f"{directory} contains a {name} that belongs to no resumable run; {advice}")


def check_split(directory: Path, split: dict[str, list[str]]) -> None:
    """Raise `InputError` if the run in `directory` has used other files, so that a held-out one may be trained on."""
    path = directory / SPLIT_FILE
    if path.exists():
        with wrap_read_errors(path):
            stored = json.loads(path.read_bytes())
        if stored != split:
            raise InputError(f"the data files differ from those in {path}; start a new run with another train.output")


def start_invocation(
    directory: Path, config: Config, split: dict[str, list[str]], config_files: Sequence[Path]
) -> None:
    """Write the config, unless it is read from there, and the split; remove the remains of killed invocations."""
    remove_stale_files(directory)
    if not (directory / STATE_FILE).exists():
        for name in (METRICS_FILE, SPLIT_FILE, HPARAMS_FILE):
            (directory / name).unlink(missing_ok=True)
    config_path = directory / CONFIG_FILE
    if not (config_path.exists() and any(map(config_path.samefile, config_files))):
        write_text(config_path, f"{_CONFIG_HEADER}\n{to_yaml(config)}")
    if split:
        write_text(directory / SPLIT_FILE, json.dumps(split, indent=1))


def _has_generated_config(directory: Path) -> bool:
    path = directory / CONFIG_FILE
    return path.is_file() and path.read_bytes().startswith(_CONFIG_HEADER.encode())


def _flatten(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
