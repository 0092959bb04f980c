"""Checkpoint files: safetensors and Lightning files that carry their config, and published weights."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from unfold.config.base import Section
from unfold.config.loading import validate_config
from unfold.config.model import ModelConfig
from unfold.config.schema import Config
from unfold.errors import InputError, wrap_memory_errors, wrap_read_errors
from unfold.io.atomic import atomic_write
from unfold.weights.published import convert_published

METADATA_KEY = "cup-unfold"  # of the header's JSON, in safetensors metadata and in a Lightning checkpoint
TORCH_SUFFIXES = (".pth", ".pt", ".ckpt")
CHECKPOINT_SUFFIXES = (".safetensors", *TORCH_SUFFIXES)

# The tensor keys of format 1.
SCHEDULE_KEY = "{name}.logarithms"
_STAGES_PREFIX = "stages."
_DENOISER_PREFIX = f"{_STAGES_PREFIX}0.denoiser."


class Header(Section):
    """The config of a checkpoint, and the state of the run that wrote it."""

    format: Literal[1] = 1
    config: Config
    steps: int = 0
    processor_minutes: float = 0
    validation_psnr: float | None = None


@dataclass(frozen=True)
class Checkpoint:
    """The `tensors` of the file `path`, under the keys of format 1, and the `config` of the model that they fit."""

    path: Path
    config: ModelConfig
    tensors: dict[str, Tensor]

    def get_stage_tensors(self) -> list[dict[str, Tensor]]:
        """Return the state dict of each stage; the list is empty if the stages have no tensors."""
        stages: dict[str, dict[str, Tensor]] = {}
        for key, tensor in _select_prefix(self.tensors, _STAGES_PREFIX).items():
            index, _, name = key.partition(".")
            stages.setdefault(index, {})[name] = tensor
        return [stages.get(str(index), {}) for index in range(len(stages))]

    def get_schedule(self, name: str) -> Tensor | None:
        """Return the logarithms of the schedule `name`, if they are stored."""
        return self.tensors.get(SCHEDULE_KEY.format(name=name))


def read_checkpoint(path: Path, options: Mapping[str, Any] | None = None) -> Checkpoint:
    """Read any checkpoint file. `options` state what published weights do not store, such as a DnCNN's level."""
    if path.suffix.lower() not in TORCH_SUFFIXES:
        return Checkpoint(path, read_header(path).config.model, read_tensors(path))
    contents = _read_torch_file(path)
    if _has_header(contents):
        with wrap_read_errors(path):
            tensors = _select_prefix(remove_compile_prefix(contents["state_dict"]), "model.")
        return Checkpoint(path, _parse_header(contents, path).config.model, tensors)
    config, tensors = convert_published(contents, path, options or {})
    return Checkpoint(path, config, {_DENOISER_PREFIX + key: tensor for key, tensor in tensors.items()})


def read_header(path: Path) -> Header:
    """Read the header of a safetensors file or of the Lightning checkpoint of an `UnfoldingModule`."""
    if path.suffix.lower() in TORCH_SUFFIXES:
        contents = _read_torch_file(path)
        if not _has_header(contents):
            raise InputError(f"{path} holds no model config; give a denoiser's published weights as `weights`")
        return _parse_header(contents, path)
    with wrap_read_errors(path), safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    if not _has_header(metadata):
        raise InputError(f"{path} is not a cup-unfold checkpoint")
    return _parse_header(metadata, path)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read the tensors of a safetensors file."""
    with wrap_read_errors(path):
        # From bytes, since Windows cannot replace a file that is mapped into memory.
        return safetensors.torch.load(path.read_bytes())


def save_checkpoint(path: Path, tensors: Mapping[str, Tensor], header: Header) -> None:
    """Write a safetensors file atomically; the tensors keep their dtypes."""
    # Copies, since safetensors rejects tensors that share memory or have a channels-last layout.
    copies = {key: t.detach().cpu().clone(memory_format=torch.contiguous_format) for key, t in tensors.items()}
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(copies, {METADATA_KEY: header.model_dump_json()}))


def remove_compile_prefix(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a state dict without the `_orig_mod.` that `torch.compile` inserts into its keys."""
    return {key.replace("_orig_mod.", ""): tensor for key, tensor in tensors.items()}


def _read_torch_file(path: Path) -> Any:
    with wrap_read_errors(path), path.open("rb") as file:
        try:
            with wrap_memory_errors(f"read {path}"):
                return torch.load(file, map_location="cpu", weights_only=True)
        except InputError:
            raise
        except Exception as error:  # torch's message is a page long, and advises weights_only=False
            raise InputError(f"{path} is truncated, or holds objects other than tensors and plain values") from error


def _has_header(contents: Any) -> bool:
    return isinstance(contents, dict) and METADATA_KEY in contents


def _parse_header(contents: Mapping[str, Any], path: Path) -> Header:
    with wrap_read_errors(path):
        return validate_config(Header, json.loads(contents[METADATA_KEY]), path)


def _select_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
