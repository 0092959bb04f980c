"""FFDNet (Zhang, Zuo and Zhang, 2018): one network for every noise level."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.denoisers.network import ConvStack, Depth, FrameNetwork, Width


class FFDNet(FrameNetwork):
    """Unshuffle by 2, append the noise map, convolve, shuffle back."""

    def __init__(
        self,
        width: Width = 64,
        depth: Depth = 15,
        predicts: Literal["noise", "image"] = "noise",
    ) -> None:
        super().__init__()
        self.predicts = predicts
        self.layers = ConvStack(5, width, 4, dilations=[1] * depth)

    def denoise_frames(self, frames: Tensor, sigma: Tensor) -> Tensor:
        """Denoise `frames` (N, 1, H, W), padded to an even size."""
        height, width = frames.shape[-2:]
        subimages = F.pixel_unshuffle(F.pad(frames, (0, width % 2, 0, height % 2), mode="replicate"), 2)
        features = torch.cat([subimages, sigma.expand_as(subimages[:, :1])], 1).to(self.precision)
        output = F.pixel_shuffle(self.layers(features), 2)[..., :height, :width].to(frames.dtype)
        return frames - output if self.predicts == "noise" else output
