"""TwIST: Bioucas-Dias and Figueiredo, "A new TwIST", IEEE Transactions on Image Processing 16(12), 2007."""

import math
from collections.abc import Iterator

from torch import Tensor

from unfold.config.model import ModelConfig
from unfold.denoisers.tv import TotalVariation
from unfold.initializers.base import InitialEstimate, Initializer
from unfold.physics.shot import Shot
from unfold.solvers.base import Solver
from unfold.solvers.step import State
from unfold.stages.denoiser import DenoiserStage


class TwIST(Solver):
    """Minimize ½‖y - H x‖² + λ TV(x) with x ← (1 - α) x₋₁ + (α - β) x + β Γ(x).

    Γ is a gradient step followed by a shrinkage. λ is the denoiser's strength times σ, and `config.rho` is the assumed
    ratio of the smallest eigenvalue of HᵀH to the largest. A step that increases the objective is replaced by Γ(x).
    """

    def __init__(self, denoiser: TotalVariation, config: ModelConfig, initializer: Initializer | None = None) -> None:
        super().__init__([DenoiserStage(denoiser)], config, initializer)
        self.tv = denoiser

    def iterate(self, shot: Shot, initial: InitialEstimate | None = None) -> Iterator[State]:
        """Yield the state after each iteration, until the relative change of the objective is `config.tolerance`."""
        operator, state = shot.operator, State.from_video(self.render_initial(shot, initial).video)
        lipschitz = operator(operator.adjoint(shot.flat_field.sign())).max()  # the largest row sum of H Hᵀ
        ratio = self.config.rho[0]
        alpha = 2 / (1 + math.sqrt(1 - ((1 - ratio) / (1 + ratio)) ** 2))
        beta = 2 * alpha / (1 + ratio)

        def compute_objective(video: Tensor, sigma: Tensor) -> tuple[Tensor, Tensor]:
            residual = shot.streak - operator(video)
            return residual, residual.square().sum() / 2 + self.tv.penalty(video, sigma)

        previous_x = x = state.v
        previous_sigma = None
        for index, sigma in enumerate(self.sigma() / 255):
            if sigma != previous_sigma:
                residual, objective = compute_objective(x, sigma)
            previous_sigma, previous_objective = sigma, objective
            shrunk = operator.apply_support(self.tv(x + operator.adjoint(residual / lipschitz), sigma / lipschitz))
            previous_x, x = x, previous_x.lerp(x, alpha).add_(shrunk - x, alpha=beta)
            residual, objective = compute_objective(x, sigma)
            if objective > previous_objective:
                x = shrunk
                residual, objective = compute_objective(x, sigma)
            yield state._replace(x=x, v=x, iteration=index + 1)
            has_converged = (previous_objective - objective).abs() <= self.config.tolerance * previous_objective
            if index >= self.final_sigma_index and has_converged:
                return
