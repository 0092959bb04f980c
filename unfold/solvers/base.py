"""The interface of solvers."""

from collections import deque
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from unfold.config.model import ModelConfig
from unfold.errors import InputError
from unfold.initializers.base import InitialEstimate, Initializer, VideoEstimate
from unfold.numerics.checkpoint_keys import set_checkpoint_keys
from unfold.physics.shot import Shot
from unfold.solvers.initialization import create_initializer
from unfold.solvers.step import State
from unfold.stages.base import Stage


class Schedule(nn.Module):
    """One number per iteration, not negative. Training changes its logarithm."""

    log_values: Tensor

    def __init__(self, values: Sequence[float], learned: bool) -> None:
        super().__init__()
        log_values = torch.tensor(values).log()
        if learned:
            self.log_values = nn.Parameter(log_values)
        else:  # the config alone sets it, so it is not part of the state dict
            self.register_buffer("log_values", log_values, persistent=False)
        set_checkpoint_keys(self, {"log_values": "logarithms"})

    def forward(self) -> Tensor:
        """Return the value of each iteration."""
        return self.log_values.exp()


class Solver(nn.Module):
    """An iterative method that turns a shot into a video. A subclass implements `iterate`.

    Args:
        stages: The priors: one for each iteration, or one that all share.
        config: The `model` section of a config.
        initializer: Replaces the one that `config` describes.
    """

    def __init__(self, stages: Sequence[Stage], config: ModelConfig, initializer: Initializer | None = None) -> None:
        super().__init__()
        self.config, self.stages = config, nn.ModuleList(stages)
        self.initializer = initializer or create_initializer(config)
        self.alignment = max(stage.alignment for stage in stages)
        self.supports_cuda_graph = False
        self.sigma = self._create_schedule("sigma")
        sigmas = config.schedule("sigma")
        self.final_sigma_index = sigmas.index(sigmas[-1])

    @property
    def device(self) -> torch.device:
        """Where the solver computes."""
        return self.sigma.log_values.device

    def get_schedules(self) -> dict[str, nn.Module]:
        """Return the schedules by their config keys. Calling one returns its value for each iteration."""
        return {name: module for name, module in self.named_children() if isinstance(module, Schedule)}

    def initialize(self, shot: Shot) -> InitialEstimate:
        """Return the initial estimate of a whole shot.

        Args:
            shot: The normalized measurement.

        Raises:
            InputError: If the shot has more frames than `config.max_frames`.
        """
        frame_count, limit = shot.operator.frames, self.config.max_frames
        if limit is not None and frame_count > limit:
            raise InputError(f"the shot has {frame_count} frames, but this model accepts {limit} at most; use `auto`")
        return self.initializer(shot)

    def iterate(self, shot: Shot, initial: InitialEstimate | None = None) -> Iterator[State]:
        """Yield the state after each iteration.

        Args:
            shot: The normalized measurement, or a strip of it.
            initial: Its initial estimate; `initialize(shot)` by default.
        """
        raise NotImplementedError

    def forward(self, shot: Shot, initial: InitialEstimate | None = None) -> Tensor:
        """Return the video (B, T, H, W) of the last iteration, on the shot's scale.

        Args:
            shot: The normalized measurement, or a strip of it.
            initial: Its initial estimate; `initialize(shot)` by default.
        """
        return deque(self.iterate(shot, initial), maxlen=1)[0].v

    def render_initial(self, shot: Shot, initial: InitialEstimate | None = None) -> VideoEstimate:
        """Return the initial estimate as a dense video, with zeros outside the support.

        Args:
            shot: The normalized measurement, or a strip of it.
            initial: Its initial estimate; `initialize(shot)` by default.
        """
        initial = initial or self.initialize(shot)
        return VideoEstimate(shot.operator.apply_support(initial.render()), initial.uncertainty)

    def _create_schedule(self, name: str) -> Schedule:
        return Schedule(self.config.schedule(name), learned=name in self.config.learn)
