"""Building a solver from a config and a checkpoint. Where the two disagree, the config wins."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any, cast

import torch
from torch import Tensor

from unfold.config.model import ModelConfig
from unfold.denoisers.network import Denoiser
from unfold.errors import InputError, InputWarning
from unfold.solvers.base import Schedule, Solver
from unfold.solvers.build import build_model
from unfold.weights.checkpoint import Checkpoint


def build_untrained(config: ModelConfig, denoiser: Denoiser | None = None) -> Solver:
    """Call `build_model` without advancing the caller's random number generator."""
    with torch.random.fork_rng(devices=[]):
        return build_model(config, denoiser)


def restore_stages(config: ModelConfig, checkpoint: Checkpoint) -> Solver:
    """Build the solver of `config` with the stages of `checkpoint`; further stages are copies of its last."""
    path, stage_tensors = checkpoint.path, checkpoint.get_stage_tensors() or [{}]
    if checkpoint.config.denoiser != config.denoiser:
        raise InputError(
            f"{path} holds weights for {checkpoint.config.denoiser}, but the model's denoiser is {config.denoiser}"
        )
    if not all(tensor.isfinite().all() for tensors in stage_tensors for tensor in tensors.values()):
        raise InputError(f"{path} holds NaN or infinite weights")
    model = build_untrained(config.model_copy(update={"options": _merge_options(config.options, checkpoint)}))
    if len(stage_tensors) > len(model.stages):
        raise InputError(f"{path} holds {len(stage_tensors)} stages, but the model has {len(model.stages)}")
    for index, stage in enumerate(model.stages):
        try:
            # Submodules that `config` adds, as `sketch` adds the prior fusion, keep their initial values.
            stage.load_state_dict(stage.state_dict() | stage_tensors[min(index, len(stage_tensors) - 1)])
        except RuntimeError as error:
            raise InputError(f"the weights in {path} do not fit the stages of the model") from error
    return model


def restore_schedules(model: Solver, checkpoint: Checkpoint, names: Collection[str]) -> None:
    """Copy those of the schedules `names` that `checkpoint` stores; further iterations repeat its last value."""
    for name, target in get_log_schedules(model).items():
        stored = checkpoint.get_schedule(name)
        if stored is None or name not in names:
            continue
        if stored.ndim != 1 or not len(stored) or not stored.exp().isfinite().all():
            raise InputError(f"{checkpoint.path} holds an invalid schedule {name}")
        target.copy_(stored[torch.arange(len(target)).clamp(max=len(stored) - 1)])


def list_learned_schedules(config: ModelConfig, checkpoint: Checkpoint) -> list[str]:
    """List the schedules that both models learn, and for which `config` states no other values than `checkpoint`."""
    stored = checkpoint.config

    def is_restated(name: str) -> bool:
        values = getattr(config, name)
        differs = values != getattr(stored, name) or (len(values) > 1 and config.hold != stored.hold)
        return differs and name in config.model_fields_set

    return [name for name in config.learn if name in stored.learn and not is_restated(name)]


def get_log_schedules(model: Solver) -> dict[str, Tensor]:
    """Return the logarithms of each schedule, detached but sharing their memory."""
    return {name: cast(Schedule, module).log_values.detach() for name, module in model.get_schedules().items()}


def find_conflicting_options(options: Mapping[str, Any], checkpoint: Checkpoint) -> list[str]:
    """List the keys of `options` whose values describe a network that the tensors of `checkpoint` do not fit."""
    stored = checkpoint.config.options
    return [
        key
        for key, value in options.items()
        if stored.get(key) != value and not _tensors_fit(checkpoint, stored | {key: value})
    ]


def _merge_options(options: Mapping[str, Any], checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the checkpoint's options with `options` over them, unless those describe another architecture."""
    stored = checkpoint.config.options
    if not _tensors_fit(checkpoint, stored):
        raise InputError(f"the weights in {checkpoint.path} do not fit the network that its config describes")
    conflicts = find_conflicting_options(options, checkpoint)
    if not conflicts:
        return stored | dict(options)
    warnings.warn(
        f"model.options has no effect: {', '.join(conflicts)} must fit {checkpoint.path}, whose options are used",
        InputWarning,
        stacklevel=2,
    )
    return stored


def _tensors_fit(checkpoint: Checkpoint, options: dict[str, Any]) -> bool:
    """Return whether each stage of `checkpoint` has the keys and shapes of a stage that is built with `options`."""
    stage = build_untrained(checkpoint.config.model_copy(update={"options": options, "shared": True})).stages[0]
    expected = _get_shapes(stage.state_dict())
    return all(_get_shapes(tensors) == expected for tensors in checkpoint.get_stage_tensors() or [{}])


def _get_shapes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {key: tensor.shape for key, tensor in tensors.items()}
