"""The device that a model runs on, and the cache of loaded models."""

import copy
import re
import warnings
from functools import lru_cache
from os import fspath
from pathlib import Path
from weakref import WeakKeyDictionary

import torch

from unfold.denoisers.registry import find_denoiser
from unfold.errors import InputError, InputWarning
from unfold.inference.precision import configure_precision
from unfold.inference.ranks import get_local_rank
from unfold.solvers.base import Solver
from unfold.stages.registry import find_stage_type
from unfold.weights.catalog import load_model
from unfold.weights.identity import compute_model_identity, hash_weights
from unfold.weights.lookup import Name as Name
from unfold.weights.lookup import find_model

_CACHED_MODEL_COUNT = 8
_cached_hashes: WeakKeyDictionary[Solver, str] = WeakKeyDictionary()


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """Validate the device `name`. The default is this rank's GPU if torch has kernels for it, and else the CPU."""
    try:
        device = torch.device(name or (f"cuda:{get_local_rank()}" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise InputError(f"unknown device {name!r}; try cpu or cuda") from None
    if device.type == "cpu":
        return device
    if device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"the device {device} is not available")
    major, minor = torch.cuda.get_device_capability(device)
    if torch.version.hip or _has_kernels(major, minor):
        return device
    message = (
        f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name(device)} (compute capability "
        f"{major}.{minor}); install a build for this GPU from https://pytorch.org/get-started/locally"
    )
    if name:
        raise InputError(message)
    warnings.warn(f"using the CPU: {message}", InputWarning, stacklevel=1)
    return torch.device("cpu")


def _has_kernels(major: int, minor: int) -> bool:
    """Return whether torch's CUDA kernels run on a GPU of this compute capability.

    Binary code (`sm_86`) runs on later minor versions of its major version, and PTX (`compute_86`) on all later ones.
    """
    for code_type, code_major, code_minor in re.findall(r"(sm|compute)_(\d+)(\d)", str(torch.cuda.get_arch_list())):
        if (int(code_major), int(code_minor)) <= (major, minor) and (
            code_type == "compute" or int(code_major) == major
        ):
            return True
    return False


def get_cached_model(model: Name, weights: Name | None, device: torch.device, precision: str) -> Solver:
    """Return a solver that all callers share, so none may modify it. It is reloaded when its files' content changes."""
    identity: tuple[str, object] | None = None
    if weights is not None or Path(model).suffix or Path(model).is_file():  # shipped files do not change
        name = find_model(model).config.denoiser  # which may have been registered again since the last call
        identity = compute_model_identity(model, weights), find_stage_type(name) or find_denoiser(name)
    return _load_cached(fspath(model), None if weights is None else fspath(weights), device, precision, identity)


def copy_if_cached(solver: Solver) -> Solver:
    """Return `solver`, or a copy that may be modified if it is shared through the cache."""
    return copy.deepcopy(solver) if solver in _cached_hashes else solver


def get_weights_hash(solver: Solver) -> str:
    """Return `hash_weights(solver)`, which is computed only once for a cached solver."""
    return _cached_hashes.get(solver) or hash_weights(solver)


@lru_cache(maxsize=_CACHED_MODEL_COUNT)
@torch.inference_mode(False)  # or the first caller's mode would leave later ones with tensors that cannot train
def _load_cached(model: str, weights: str | None, device: torch.device, precision: str, _identity: object) -> Solver:
    solver = load_model(model, weights)
    _cached_hashes[solver] = hash_weights(solver)
    configure_precision(solver, device, precision)
    return solver
