"""The adapters that make a denoiser a stage."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.denoisers.dictionary import Dictionary, DictionaryDenoiser
from unfold.denoisers.ffdnet import FFDNet
from unfold.denoisers.network import Denoiser
from unfold.denoisers.tv import TotalVariation
from unfold.initializers.base import VideoEstimate
from unfold.physics.shot import Shot
from unfold.stages.base import Stage, StageInput, StageOutput

_FLIPS = ((), (2, 3), (2,), (3,))  # axes of (B, T, H, W)


class DenoiserStage(Stage):
    """v = max(D_σ(w), 0) for any denoiser D.

    Args:
        denoiser: D, which sees videos on a scale of 0..1.
        cycle_orientations: Show D the frames in another of their eight orientations at each iteration, so that its
            errors do not accumulate. It costs no further pass.
    """

    alignment = 2  # FFDNet unshuffles by 2

    def __init__(self, denoiser: Denoiser, cycle_orientations: bool = False) -> None:
        super().__init__()
        self.denoiser, self.cycle_orientations = denoiser, cycle_orientations
        self.supports_cuda_graph = type(denoiser) in (FFDNet, TotalVariation)

    def forward(self, inputs: StageInput, state: None) -> StageOutput:
        """Return the denoised video.

        Args:
            inputs: The iterates and parameters of this iteration.
            state: Unused.
        """
        if not self.cycle_orientations:
            return StageOutput(self._denoise(inputs.video, inputs.sigma))
        axes = _FLIPS[inputs.iteration % len(_FLIPS)]
        is_transposed = (inputs.iteration + inputs.iteration // len(_FLIPS)) % 2
        order = (0, 1, 3, 2) if is_transposed else (0, 1, 2, 3)
        video = self._denoise(inputs.video.flip(axes).permute(order).contiguous(), inputs.sigma)
        return StageOutput(video.permute(order).contiguous().flip(axes))

    def _denoise(self, video: Tensor, sigma: Tensor) -> Tensor:
        # A short flash becomes far brighter than the back-projection that set the shot's scale.
        peak = F.avg_pool2d(video.detach(), 3, ceil_mode=True).amax((1, 2, 3), keepdim=True).clamp_min(1)
        return (self.denoiser(video / peak, sigma) * peak).relu_()


class DictionaryStage(Stage):
    """A stage for a denoiser that learns a dictionary: from the unsheared view, or else from its first input.

    The dictionaries are the stage's state, so that no shot is coded with the dictionary of another.
    """

    alignment = 2

    def __init__(self, denoiser: DictionaryDenoiser) -> None:
        super().__init__()
        self.denoiser = denoiser

    def prepare(self, shot: Shot, initial: VideoEstimate) -> list[Dictionary] | None:
        """Learn a dictionary per shot from the unsheared view, if there is one."""
        references = shot.get_unsheared_image()
        return None if references is None else self._learn_dictionaries(references)

    def forward(self, inputs: StageInput, state: list[Dictionary] | None) -> StageOutput:
        """Code each video with its own dictionary."""
        dictionaries = state or self._learn_dictionaries(inputs.video)
        pairs = zip(inputs.video, dictionaries, strict=True)
        videos = [self.denoiser.code_frames(video, inputs.sigma, dictionary) for video, dictionary in pairs]
        return StageOutput(torch.stack(videos), dictionaries)

    def _learn_dictionaries(self, references: Tensor) -> list[Dictionary]:
        return [self.denoiser.dictionary or self.denoiser.learn_dictionary(images) for images in references]
