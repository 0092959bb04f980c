"""The initializer that a config describes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unfold.config.model import ModelConfig
from unfold.denoisers.tv import TotalVariation
from unfold.initializers.back_projection import BackProjection
from unfold.initializers.base import InitialEstimate, Initializer
from unfold.initializers.deferred import DeferredEstimate
from unfold.initializers.spline import SplineInitializer
from unfold.physics.shot import Shot
from unfold.solvers.step import State, admm_step
from unfold.stages.denoiser import DenoiserStage

# Tuned on validation clips, for the fewest iterations of the frame denoiser that follows.
_TV_SIGMAS, _TV_RHO, _TV_DUAL_STEP, _TV_STEPS, _TV_TIME_WEIGHT = [60.0, 10.0], 0.01, 1.6, 3, 0.35


def create_initializer(config: ModelConfig) -> Initializer:
    """Map `sketch`, `sketch_from`, `warm_up` and `guess_grain`, in this order of precedence, to one initializer."""
    spline = SplineInitializer(steady=True) if config.steady_component else SplineInitializer()
    if config.sketch:
        return spline
    short = TotalVariationInitializer(config.warm_up) if config.warm_up else BackProjection(config.guess_grain)
    return short if config.sketch_from is None else FrameCountSwitch(short, spline, config.sketch_from)


@dataclass(frozen=True)
class FrameCountSwitch:
    """`long` for shots of `threshold` frames and more, and `short` for the others."""

    short: Initializer
    long: Initializer
    threshold: int

    def __call__(self, shot: Shot) -> InitialEstimate:
        """Return the initial estimate of `shot`."""
        return (self.long if shot.operator.frames >= self.threshold else self.short)(shot)


@dataclass(frozen=True)
class TotalVariationInitializer:
    """ADMM with total variation in space and time. It halves the iterations that a frame denoiser needs."""

    iterations: int

    def __call__(self, shot: Shot) -> InitialEstimate:
        """Return the initial estimate of `shot`."""
        return DeferredEstimate(shot, self.compute_video)

    @torch.no_grad()
    def compute_video(self, shot: Shot) -> Tensor:
        """Return the video (B, T, H, W) of the last iteration."""
        stage = DenoiserStage(TotalVariation(steps=_TV_STEPS, time_weight=_TV_TIME_WEIGHT))
        state = State.from_video(shot.operator.apply_support(BackProjection().compute_video(shot)))
        for level in ModelConfig(iterations=self.iterations, sigma=_TV_SIGMAS).schedule("sigma"):
            sigma = level / 255
            state = admm_step(state, shot, stage, _TV_RHO + shot.variance / sigma**2, sigma, _TV_DUAL_STEP)
        return state.v
