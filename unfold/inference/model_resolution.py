"""From the model arguments of `reconstruct` to a solver."""

import copy
from os import fspath
from typing import Any

import torch

from unfold.calibration.measurement import Measurement
from unfold.denoisers.network import Denoiser
from unfold.errors import InputError
from unfold.inference.auto import choose_model
from unfold.inference.precision import configure_precision, get_precision
from unfold.inference.runtime import Name, get_cached_model, get_weights_hash
from unfold.solvers.base import Solver
from unfold.weights.catalog import load_model
from unfold.weights.identity import AUTO_MODEL_FOR_WEIGHTS


def resolve_model(
    model: Name | Solver,
    measurement: Measurement,
    weights: Name | None,
    denoiser: Denoiser | None,
    device: torch.device,
    precision: str,
) -> tuple[Solver, dict[str, Any]]:
    """Return the solver, which may be the cached one, and the entries that describe it in the result's metadata."""
    is_replaced, selection_reason = weights is not None or denoiser is not None, None
    if model == "auto" and is_replaced:
        model, selection_reason = AUTO_MODEL_FOR_WEIGHTS, "a denoiser was given"
    elif model == "auto":
        model, selection_reason = choose_model(measurement, device)

    if isinstance(model, Solver):
        if is_replaced:
            raise InputError("`weights` and `denoiser` have no effect on a model object; give them to `load_model`")
        solver, model = _prepare_solver(model, device, precision), "custom"
    elif denoiser is not None:
        solver = load_model(model, weights, denoiser)
        configure_precision(solver, device, precision)
    else:
        solver = get_cached_model(model, weights, device, precision)
    return solver, {
        "model": fspath(model),
        "chosen_because": selection_reason,
        "own_denoiser": denoiser is not None,
        "weights_sha256": get_weights_hash(solver),
        "precision": get_precision(solver),
    }


def _prepare_solver(solver: Solver, device: torch.device, precision: str) -> Solver:
    """Return the caller's `solver` if it is ready for inference, and else a copy. `auto` keeps its precision."""
    if precision == "auto":
        precision = get_precision(solver)
    is_on_device = solver.device == torch.empty(0, device=device).device  # which resolves `cuda` to its index
    if is_on_device and precision == get_precision(solver) and not solver.training:
        return solver
    solver = copy.deepcopy(solver).eval()
    configure_precision(solver, device, precision)
    return solver
