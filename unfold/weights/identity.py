"""Hashes that identify a model by its content, wherever its files are."""

import hashlib
import json
from pathlib import Path

import torch

import unfold
from unfold.config.loading import CONFIGS
from unfold.io.hashing import hash_file
from unfold.solvers.base import Solver
from unfold.weights.checkpoint import read_checkpoint
from unfold.weights.lookup import CHECKPOINTS, ModelSource, Name, find_model, find_weights
from unfold.weights.saving import collect_tensors

AUTO_MODEL_FOR_WEIGHTS = "pnp-ffdnet"  # what `auto` stands for when weights or a denoiser are given


def compute_model_identity(model: Name, weights: Name | None = None) -> str:
    """Return a SHA-256 of the package version, the resolved model config, and the content of the files that it names.

    For `auto` it covers every shipped config and checkpoint.
    """
    if model == "auto" and weights is None:
        settings, paths = {}, list_model_files(model)
    else:
        source = _find_source(model)
        settings, paths = source.config.model_dump(mode="json", exclude={"weights"}), _list_data_files(source, weights)
        settings["options"].pop("dictionary", None)
        if source.config.denoiser == "dncnn" and paths:  # a published DnCNN's level may be in its file name only
            settings["weights"] = read_checkpoint(paths[-1], source.config.options).config.options
    description = [unfold.__version__, settings, [hash_file(path) for path in paths]]
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def list_model_files(model: Name | Solver, weights: Name | None = None) -> list[Path]:
    """List the files that `model` is loaded from: configs, weights and dictionaries."""
    if isinstance(model, Solver):
        return []
    if model == "auto" and weights is None:
        return sorted([*CONFIGS.glob("*.yaml"), *CHECKPOINTS.glob("*.safetensors")])
    source = _find_source(model)
    return [*source.config_files, *_list_data_files(source, weights)]


def hash_weights(model: Solver) -> str:
    """Return a SHA-256 of the weights and schedules of `model`, which saving and loading leave unchanged."""
    digest = hashlib.sha256()
    for key, tensor in sorted(collect_tensors(model).items()):
        digest.update(f"{key}{list(tensor.shape)}".encode())
        digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _find_source(model: Name) -> ModelSource:
    return find_model(AUTO_MODEL_FOR_WEIGHTS if model == "auto" else model)


def _list_data_files(source: ModelSource, weights: Name | None) -> list[Path]:
    """List the existing files of `source`, then `weights`; loading reports a missing one."""
    names = (source.config.options.get("dictionary"), source.weights)
    paths = [Path(name) for name in names if isinstance(name, str | Path) and Path(name).is_file()]
    return paths if weights is None else [*paths, find_weights(weights)]
