"""The interface of the v-step."""

from typing import Any, NamedTuple, Self

from torch import Tensor, nn

from unfold.config.model import ModelConfig
from unfold.denoisers.registry import construct
from unfold.initializers.base import VideoEstimate
from unfold.physics.shot import Shot


class StageInput(NamedTuple):
    """What a stage receives in one iteration. Videos are (B, T, H, W), on the shot's scale.

    Attributes:
        video: w = x + u, the video to denoise. `video - previous` is the change that the x-step made.
        sigma: The noise level σ of this iteration, on a scale of 0..1; a scalar.
        previous: v of the iteration before.
        dual: The scaled dual u.
        rho: The penalty of this iteration's x-step, (B, L, W).
        iteration: The index of this iteration, from 0.
    """

    video: Tensor
    sigma: Tensor
    previous: Tensor
    dual: Tensor
    rho: Tensor
    iteration: int


class StageOutput(NamedTuple):
    """What a stage returns.

    Attributes:
        video: v, (B, T, H, W).
        state: Passed to the stage of the next iteration.
        voxel_variance: (B, T, H, W): weights for the next x-step; see `CUPOperator.with_voxel_variance`.
    """

    video: Tensor
    state: Any = None
    voxel_variance: Tensor | None = None


class Stage(nn.Module):
    """The v-step v ← D_σ(x + u). A subclass implements `forward`; `register_stage` gives it a name for configs.

    Attributes:
        alignment: Strips of a large shot start at multiples of this many columns.
        supports_cuda_graph: Whether `prepare` and `forward` run without synchronizing the device, without copies from
            the host, and without control flow that depends on the data.
    """

    alignment: int = 1
    supports_cuda_graph: bool = False

    @classmethod
    def from_config(cls, config: ModelConfig) -> Self:
        """Create an untrained stage. By default, `config.options` are the arguments of the constructor.

        Args:
            config: The `model` section of a config.
        """
        return construct(cls, config.options)

    def prepare(self, shot: Shot, initial: VideoEstimate) -> Any:
        """Return the state for the first iteration: any conditioning that is computed once. None by default.

        Args:
            shot: The shot, or the strip of it that is being solved.
            initial: Its initial estimate.
        """
        return None

    def forward(self, inputs: StageInput, state: Any) -> StageOutput:
        """Return v, and the state for the next iteration.

        Args:
            inputs: The iterates and parameters of this iteration.
            state: From `prepare`, or from the stage of the iteration before.
        """
        raise NotImplementedError
