"""The `train` section of a config."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from unfold.config.base import NonNegatives, Section


class LossConfig(Section):
    """The `train.loss` section.

    Attributes:
        kind: `mse`, `l1`, `rmse`, `psnr`, `ssim`, `consistency` or a registered name; or their weights in a sum.
        stages: The weight of the earlier iterations' mean loss.
        floor: Added to the mean squared error inside the logarithm of `psnr`.
    """

    kind: str | dict[str, NonNegativeFloat] = "rmse"
    stages: NonNegativeFloat = 0
    floor: PositiveFloat = 1e-4

    def get_weights(self) -> dict[str, float]:
        """Return the weight of each loss in the sum, without those of weight 0."""
        weights = {self.kind: 1.0} if isinstance(self.kind, str) else self.kind
        return {name: weight for name, weight in weights.items() if weight}


class SchedulerConfig(Section):
    """The `train.scheduler` section: the learning rate as a function of the step.

    Attributes:
        kind: The shape of the schedule.
        warmup: Steps over which the rate rises from 0. By default up to 40 for `linear`, and otherwise none.
        interval: For `step` and `exponential`: the steps per `factor`; a quarter of the run by default.
        factor: By which the rate falls in each `interval`.
    """

    kind: Literal["linear", "cosine", "step", "exponential", "constant"] = "linear"
    warmup: NonNegativeInt | None = None
    interval: PositiveInt | None = None
    factor: Annotated[float, Field(gt=0, le=1)] = 0.5


class TrainConfig(Section):
    """The `train` section of a config.

    Attributes:
        job: What is trained, and on what.
        init: A checkpoint or published weights to start from.
        steps: The number of optimizer steps.
        minutes: The time limit of one invocation.
        optimizer: `muon` uses AdamW for all but the convolution kernels; `adam` has no weight decay.
        learning_rate: At the peak of the schedule.
        weight_decay: Decoupled, for kernels.
        scheduler: The schedule of the learning rate.
        decay: For the `linear` schedule: the last fraction of the run, over which the rate falls to 0.
        clip_norm: The limit of the gradient's norm.
        accumulate: Batches per optimizer step.
        minibatches: The parts of each batch, which is initialized once. Each part counts as a batch for the optimizer.
        precision: Of the networks' features; `auto` is bfloat16 where the hardware computes in it.
        ema: The decay per step of a moving average of the weights, which is validated and saved in their place.
        keep: Whether the model file holds the last weights, or the best at validation.
        early_stopping: Validations in a row without improvement after which the run stops, keeping the best weights.
        loss: The loss.
        sigma: For the job `denoiser`: the range of the noise level, of 255.
        window: For the job `matched`: the iterations in a row that gradients pass through.
        equivariance: For the job `self-supervised`: the weight of the equivariance loss.
        strip: The columns of each shot that the stages see in training; the initializer sees all.
        freeze_denoiser: Whether to train only the schedules.
        prune: The fraction of the hidden channels of `spacetime` stages to remove.
        learn_mask: Whether to train a binary code too.
        recompute: Whether to use gradient checkpointing.
        seed: Of the initial weights and the training shots.
        validate_every: Steps between validations.
        validation_batches: The size of the validation set.
        workers: Processes that sample training shots.
        devices: Per machine.
        nodes: The number of machines.
        output: The run's directory.
    """

    job: Literal["unrolled", "denoiser", "matched", "self-supervised"] = "unrolled"
    init: str | None = None
    steps: PositiveInt = 1000
    minutes: PositiveFloat | None = None
    optimizer: Literal["muon", "adam", "adamw"] = "muon"
    learning_rate: PositiveFloat = 4e-3
    weight_decay: NonNegativeFloat = 0.02
    scheduler: Annotated[
        SchedulerConfig, BeforeValidator(lambda value: {"kind": value} if isinstance(value, str) else value)
    ] = SchedulerConfig()
    decay: Annotated[float, Field(gt=0, le=1)] = 0.7
    clip_norm: PositiveFloat | None = 1.0
    accumulate: PositiveInt = 1
    minibatches: PositiveInt = 1
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None
    keep: Literal["last", "best"] = "last"
    early_stopping: PositiveInt | None = None
    loss: LossConfig = LossConfig()
    sigma: NonNegatives = (1, 75)
    window: PositiveInt = 4
    equivariance: NonNegativeFloat = 1
    strip: PositiveInt | None = None
    freeze_denoiser: bool = False
    prune: Annotated[float, Field(ge=0, lt=1)] = 0
    learn_mask: bool = False
    recompute: bool = False
    seed: NonNegativeInt = 0
    validate_every: PositiveInt = 500
    validation_batches: PositiveInt = 4
    workers: NonNegativeInt = 0
    devices: PositiveInt = 1
    nodes: PositiveInt = 1
    output: str | None = None

    @property
    def tracks_best(self) -> bool:
        """Whether the saved model is the best one at validation, and not the last."""
        return self.keep == "best" or self.early_stopping is not None or self.job == "self-supervised"
