"""ADMM. Pure PnP runs it long over a frozen denoiser; an unrolled network runs it briefly and trains it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

from torch.utils.checkpoint import checkpoint

from unfold.config.model import ModelConfig
from unfold.initializers.base import InitialEstimate, Initializer
from unfold.physics.shot import Shot
from unfold.solvers.base import Solver
from unfold.solvers.step import State, admm_step, compute_iterate_change
from unfold.stages.base import Stage
from unfold.stages.symmetry import FlipEnsemble


class UnrolledADMM(Solver):
    """`config.iterations` calls of `admm_step`, with the penalty ρ + noise_weight · variance / σ² per pixel.

    Args:
        stages: One for each iteration, or one that all share.
        config: The `model` section of a config.
        initializer: Replaces the one that `config` describes.

    Attributes:
        gradient_checkpointing: In training, recompute each step in the backward pass instead of storing it.
    """

    def __init__(self, stages: Sequence[Stage], config: ModelConfig, initializer: Initializer | None = None) -> None:
        super().__init__(stages, config, initializer)
        self.rho = self._create_schedule("rho")
        self.dual_step = self._create_schedule("dual_step")
        self.noise_weight = self._create_schedule("noise_weight")
        self.gradient_checkpointing = False
        has_fixed_length = not config.tolerance
        self.supports_cuda_graph = has_fixed_length and all(s.supports_cuda_graph for s in self._wrap_stages(False))

    def iterate(self, shot: Shot, initial: InitialEstimate | None = None) -> Iterator[State]:
        """Yield the state after each iteration. Once σ has its last value, Δ ≤ `config.tolerance` ends the loop.

        Args:
            shot: The normalized measurement, or a strip of it.
            initial: Its initial estimate; `initialize(shot)` by default.
        """
        recomputes = self.gradient_checkpointing and self.training
        step = partial(checkpoint, admm_step, use_reentrant=False) if recomputes else admm_step
        stages, tolerance = self._wrap_stages(self.training), self.config.tolerance
        state = self._create_state(stages[0], shot, initial)
        schedules = zip(self.rho(), self.sigma() / 255, self.dual_step(), self.noise_weight(), strict=True)
        for index, (rho, sigma, gamma, noise_weight) in enumerate(schedules):
            penalty = rho + noise_weight / sigma**2 * shot.variance
            previous = state if tolerance and index >= self.final_sigma_index else None
            state = step(state, shot, stages[index % len(stages)], penalty, sigma, gamma)
            yield state
            if previous is not None and compute_iterate_change(previous, state).max() <= tolerance:
                return

    def _create_state(self, stage: Stage, shot: Shot, initial: InitialEstimate | None) -> State:
        estimate = self.render_initial(shot, initial)
        return State.from_video(estimate.video, stage.prepare(shot, estimate))

    def _wrap_stages(self, training: bool) -> list[Stage]:
        stages = cast(list[Stage], list(self.stages))
        return [FlipEnsemble(stage) for stage in stages] if self.config.mirrors and not training else stages
