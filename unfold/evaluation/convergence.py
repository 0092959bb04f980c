"""Δ per iteration, and the two bounds on which the proof of PnP-ADMM's convergence rests."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from unfold.evaluation.plots import plot_curves
from unfold.evaluation.tables import Table
from unfold.inference.result import Result
from unfold.solvers.step import State, compute_iterate_change

_TITLES = ("change per iteration", "data term's gradient", "denoiser's C")


class History(NamedTuple):
    """One value per iteration, for a video of n voxels."""

    changes: list[float]  # Δ
    gradient_norms: list[float]  # ‖Hᵀ(H v - y)‖ / √n, with v clipped to 0..1
    denoiser_bounds: list[float]  # C = ‖D_σ(w) - w‖² / (n σ²)


@torch.inference_mode()
def record_history(result: Result) -> History:
    """Run the solver of `result` on its measurement again, and record each iteration."""
    solver = result.solver
    assert solver is not None
    shot = result.get_measurement().shot(solver.device)
    previous, history = State.from_video(solver.render_initial(shot).video), History([], [], [])
    for state, sigma in zip(solver.iterate(shot), solver.sigma() / 255, strict=False):
        gradient = shot.operator.adjoint(shot.operator(state.v.clamp(0, 1)) - shot.streak)
        history.changes.append(float(compute_iterate_change(previous, state)))
        history.gradient_norms.append(float(gradient.square().mean().sqrt()))
        history.denoiser_bounds.append(float((state.v - (state.x + previous.u)).square().mean() / sigma**2))
        previous = state
    return history


def plot_convergence(path: Path, histories: Mapping[str, History]) -> None:
    """Write a figure with a panel for each quantity and a line for each model."""
    panels = {
        title: {model: (range(1, len(history[index]) + 1), history[index]) for model, history in histories.items()}
        for index, title in enumerate(_TITLES)
    }
    plot_curves(path, panels, "iteration", logarithmic=_TITLES)


def tabulate_convergence(histories: Mapping[str, History]) -> Table:
    """Return a table with a row for each model."""
    rows = [
        [model, len(changes), f"{changes[-1]:.2g}", f"{np.max(gradient_norms):.2g}", f"{np.max(bounds):.2g}"]
        for model, (changes, gradient_norms, bounds) in histories.items()
    ]
    header = ["model", "iterations", "last change", "largest gradient", "largest C"]
    return Table("Convergence, on the first shot", header, rows)
