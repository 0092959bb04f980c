"""Loading models by name, config file or checkpoint."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from unfold.config.loading import is_overridden
from unfold.config.model import ModelConfig
from unfold.config.schema import Config
from unfold.denoisers.network import Denoiser
from unfold.errors import InputError, InputWarning
from unfold.solvers.base import Solver
from unfold.stages.denoiser import DenoiserStage
from unfold.weights.checkpoint import Checkpoint, read_checkpoint
from unfold.weights.lookup import CHECKPOINTS, ModelSource, Name, find_model, find_weights
from unfold.weights.restoring import (
    build_untrained,
    find_conflicting_options,
    list_learned_schedules,
    restore_schedules,
    restore_stages,
)


def load_model(model: Name, weights: Name | None = None, denoiser: Denoiser | None = None) -> Solver:
    """Load a solver, on the CPU and in evaluation mode.

    Args:
        model: A shipped name, a config file, a `.safetensors` checkpoint, or the Lightning checkpoint of an
            `UnfoldingModule`.
        weights: A checkpoint or published weights that replace the model's networks. Its schedules stay.
        denoiser: A function `denoiser(video, sigma)` that replaces the model's. Its schedules stay.

    Returns:
        A new solver, which the caller may modify.

    Raises:
        InputError: A file is missing or damaged, the weights do not fit the model, or both `weights` and `denoiser`
            are given.
    """
    if weights is not None and denoiser is not None:
        raise InputError("`weights` has no effect with `denoiser`, which replaces the network; give one of them")
    source = find_model(model)
    config, own = source.config, _read_own_checkpoint(source, is_replaced=weights is not None or denoiser is not None)
    if denoiser is not None:
        solver = build_untrained(config, denoiser)
    elif weights is not None:
        solver = _load_replacement_weights(config, own, find_weights(weights))
    elif own is not None:
        solver = restore_stages(config, own)
    else:
        solver = build_untrained(config)
        if list(solver.stages.parameters()):
            raise InputError(f"{model} has no weights: train it and pass the .safetensors file, or set model.weights")
    if own is not None:
        names = list_learned_schedules(config, own) if source.config_files else solver.get_schedules()
        restore_schedules(solver, own, names)
    return solver.eval()


def load_network(name: str, weights: Name | None, options: dict[str, Any]) -> nn.Module:
    """Load the denoiser `name` alone, with `weights` or else those of the shipped checkpoint of that name."""
    checkpoint = read_checkpoint(find_weights(weights or CHECKPOINTS / f"{name}.safetensors"), options)
    if checkpoint.config.denoiser == name and (conflicts := find_conflicting_options(options, checkpoint)):
        raise InputError(f"the option {conflicts[0]} has no effect: the weights fix the shape of {name}")
    stage = restore_stages(ModelConfig(denoiser=name, options=options), checkpoint).stages[0]
    if not isinstance(stage, DenoiserStage) or not isinstance(stage.denoiser, nn.Module):
        raise InputError(f"the denoiser {name} takes no weights")
    return stage.denoiser.eval()


def with_weights(config: ModelConfig, path: Path) -> Solver:
    """Build the solver of `config` with the stages and the learned schedules of the checkpoint `path`."""
    checkpoint = read_checkpoint(path, config.options)
    solver = restore_stages(config, checkpoint)
    restore_schedules(solver, checkpoint, list_learned_schedules(config, checkpoint))
    return solver


def check_option_overrides(config: Config, overrides: Mapping[str, Any]) -> None:
    """Raise `InputError` if `overrides` sets a key of `model.options` that `train.init` would discard."""
    options = config.model.options
    keys = [key for key in options if is_overridden(f"model.options.{key}", overrides)]
    if not keys or config.train is None or not config.train.init:
        return
    checkpoint = read_checkpoint(find_weights(config.train.init), options)
    conflicts = find_conflicting_options(options, checkpoint)
    if conflicts:
        raise InputError(
            f"model.options.{keys[0]} has no effect: the weights of train.init {config.train.init} do not fit "
            + ", ".join(f"{key} {options[key]}" for key in conflicts)
        )


def _read_own_checkpoint(source: ModelSource, is_replaced: bool) -> Checkpoint | None:
    if source.weights is None or (is_replaced and not source.weights.is_file()):
        return None
    return read_checkpoint(find_weights(source.weights), source.config.options)


def _load_replacement_weights(config: ModelConfig, own: Checkpoint | None, path: Path) -> Solver:
    if own is None:  # the config of an untrained model has no learned schedules to keep
        return with_weights(config, path)
    # Options that merely describe the model's own weights do not apply to others.
    options = {key: value for key, value in config.options.items() if own.config.options.get(key) != value}
    checkpoint = read_checkpoint(path, options)
    if list_learned_schedules(config, checkpoint) and not path.samefile(own.path):
        warnings.warn(
            f"the schedules learned in {path} have no effect as `weights`; give it as the model to use them",
            InputWarning,
            stacklevel=3,
        )
    return restore_stages(config.model_copy(update={"options": options}), checkpoint)
