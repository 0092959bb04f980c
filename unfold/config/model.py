"""The `model` section of a config."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from unfold.config.base import ScheduleName, ScheduleValues, Section


class ModelConfig(Section):
    """The `model` section of a config: a solver, its stages, its schedules and its initializer.

    Attributes:
        solver: `admm` or `twist`.
        denoiser: The name of a denoiser or of a stage type.
        options: Its arguments.
        weights: A file beside the config, or the name of a shipped checkpoint.
        iterations: The number of iterations, at most.
        shared: Whether all iterations use one stage.
        rho: The penalty ρ. Each schedule is a list of values that is spread over the iterations.
        sigma: The noise level σ, on a scale of 0..255.
        dual_step: The dual step γ.
        noise_weight: How far a pixel's noise variance increases its ρ.
        hold: Iterations per value of a schedule. Without it, the values are interpolated geometrically.
        guess_grain: The smoothing size of the back-projection, in pixels.
        warm_up: Iterations of total variation that produce the initial estimate.
        sketch: Whether the initial estimate is the spline fit.
        sketch_from: The frame count from which it is, without `sketch`.
        steady_component: Whether the spline fit is non-negative and has a component at rest, at full resolution.
        mirrors: Whether inference averages each stage over the four symmetries of a sweep.
        turns: Whether a frame network sees another orientation at each iteration.
        tolerance: The change Δ per iteration at which the solver stops.
        learn: The schedules that train.
        max_frames: The model's range: a shot with more frames is rejected.
        max_solved_frames: A shot with more frames and rows than this is solved coarse to fine.
    """

    solver: Literal["admm", "twist"] = "admm"
    denoiser: str = "ffdnet"
    options: dict[str, Any] = {}
    weights: str | None = None
    iterations: Annotated[int, Field(ge=1, le=10_000)] = 40
    shared: bool = True
    rho: ScheduleValues = [0.01]
    sigma: ScheduleValues = [60, 8]
    dual_step: ScheduleValues = [1]
    noise_weight: ScheduleValues = [0]
    hold: PositiveInt | None = None
    guess_grain: Annotated[int, Field(ge=1, le=64)] = 1
    warm_up: Annotated[int, Field(ge=0, le=1000)] = 0
    sketch: bool = False
    sketch_from: PositiveInt | None = None
    steady_component: bool = False
    mirrors: bool = False
    turns: bool = False
    tolerance: NonNegativeFloat = 0
    learn: list[ScheduleName] = []
    max_frames: PositiveInt | None = None
    max_solved_frames: Annotated[int, Field(ge=16)] | None = None

    @model_validator(mode="after")
    def _check_positive(self) -> Self:
        for name in ("rho", "sigma", *self.learn):
            if 0 in getattr(self, name):
                raise ValueError(f"{name} must be above 0")
        return self

    def schedule(self, name: str) -> list[float]:
        """Return a schedule's value for each iteration.

        Args:
            name: `rho`, `sigma`, `dual_step` or `noise_weight`.
        """
        values = getattr(self, name)
        last = len(values) - 1
        if self.hold:
            return [values[min(iteration // self.hold, last)] for iteration in range(self.iterations)]
        positions = (divmod(iteration * last / max(self.iterations - 1, 1), 1) for iteration in range(self.iterations))
        return [
            values[int(index)] ** (1 - fraction) * values[min(int(index) + 1, last)] ** fraction
            for index, fraction in positions
        ]
