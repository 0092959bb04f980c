"""One iteration of ADMM."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from unfold.physics.shot import Shot
from unfold.stages.base import Stage, StageInput


class State(NamedTuple):
    """The iterates of a solver. Videos are (B, T, H, W); times `shot.scale`, they are in counts.

    Attributes:
        x: The video that fits the data.
        v: The video that fits the prior: the result.
        u: The scaled dual.
        stage_state: What the stage passes to the next iteration.
        voxel_variance: The stage's weights for the next x-step, if it predicts any.
        iteration: The number of iterations so far.
    """

    x: Tensor
    v: Tensor
    u: Tensor
    stage_state: Any = None
    voxel_variance: Tensor | None = None
    iteration: int = 0

    @classmethod
    def from_video(cls, video: Tensor, stage_state: Any = None) -> "State":
        """Return the state before the first iteration.

        Args:
            video: The initial estimate, (B, T, H, W).
            stage_state: From `Stage.prepare`.
        """
        return cls(video, video, video.new_zeros(()).expand_as(video), stage_state)


def admm_step(
    state: State, shot: Shot, stage: Stage, rho: Tensor | float, sigma: Tensor | float, gamma: Tensor | float
) -> State:
    """Return the state after x ← prox(v - u);  v ← D_σ(x + u);  u ← u + γ (x - v).

    Args:
        state: The iterates before this step.
        shot: The measurement, whose operator provides the x-step.
        stage: D.
        rho: The penalty ρ: a number, or a tensor that broadcasts against the streak (B, L, W).
        sigma: The noise level σ, on a scale of 0..1.
        gamma: The dual step γ.
    """
    operator = shot.operator.with_voxel_variance(state.voxel_variance)
    rho, sigma, gamma = (_convert_scalar(value, state.v) for value in (rho, sigma, gamma))

    x = operator.prox(state.v - state.u, shot.streak, rho)
    inputs = StageInput(x + state.u, sigma, state.v, state.u, rho.expand_as(shot.streak), state.iteration)
    output = stage(inputs, state.stage_state)
    v = operator.apply_support(output.video)
    u = state.u.addcmul(gamma, x - v)

    return State(x, v, u, output.state, output.voxel_variance, state.iteration + 1)


def compute_iterate_change(old: State, new: State) -> Tensor:
    """Return Δ = (‖Δx‖ + ‖Δv‖ + ‖Δu‖) / √n of each shot."""
    differences = (new.x - old.x, new.v - old.v, new.u - old.u)
    return torch.stack([difference.square().mean((1, 2, 3)).sqrt() for difference in differences]).sum(0)


def _convert_scalar(value: Tensor | float, like: Tensor) -> Tensor:
    return value if isinstance(value, Tensor) else like.new_full((), value)
