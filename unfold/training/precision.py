"""Reduced precision for the networks alone. The residual y - H x needs at least float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from unfold.denoisers.network import Network, set_precision
from unfold.numerics.backend import get_fastest_precision
from unfold.solvers.base import Solver
from unfold.stages.base import StageOutput

_TRAINER_DTYPES = {"16": torch.float16, "bf16": torch.bfloat16, "64": torch.float64}


def configure_precision(model: Solver, trainer: pl.Trainer, configured: str) -> list[RemovableHandle]:
    """Set the precision of `trainer` or, if that is the default, the `configured` one; return the hooks to remove."""
    device = trainer.strategy.root_device
    dtype = _TRAINER_DTYPES.get(str(trainer.precision).split("-")[0])
    if dtype is None and configured == "auto":
        set_precision(model, get_fastest_precision(device))
        return []
    dtype = dtype or getattr(torch, configured)
    set_precision(model, dtype)
    if dtype.itemsize > 2:
        return []
    # With float32 weights, the built-in networks convert their own features. All other stages run under autocast.
    has_half_weights = trainer.precision in ("16-true", "bf16-true")
    stages = [stage for stage in model.stages if has_half_weights or not _has_built_in_network(stage)]
    return [handle for stage in stages for handle in _add_autocast_hooks(stage, device.type, dtype)]


@contextmanager
def use_full_precision(device: torch.device) -> Iterator[None]:
    """Undo a `Trainer`'s autocast and its 16-bit default dtype within the block."""
    default_dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.promote_types(default_dtype, torch.float32))
    try:
        with torch.autocast(device.type, enabled=False, cache_enabled=False):
            yield
    finally:
        torch.set_default_dtype(default_dtype)


def _has_built_in_network(stage: nn.Module) -> bool:
    return any(isinstance(part, Network) for part in stage.modules())


def _add_autocast_hooks(stage: nn.Module, device_type: str, dtype: torch.dtype) -> list[RemovableHandle]:
    def enable_autocast(*arguments: Any) -> None:
        torch.set_autocast_dtype(device_type, dtype)
        torch.set_autocast_enabled(device_type, True)

    def disable_autocast(module: nn.Module, arguments: Any, output: StageOutput) -> StageOutput:
        torch.set_autocast_enabled(device_type, False)
        return output._replace(video=output.video.float())

    return [stage.register_forward_pre_hook(enable_autocast), stage.register_forward_hook(disable_autocast)]
