"""A binary code that trains together with the network."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from unfold.data.batch import Batch
from unfold.data.canvas import RandomSampler

_INITIAL_SCORE_RANGE = 0.2  # small, so that some dozens of steps can flip any element
_IMAGE_SIDE = 1024


class LearnedMask(nn.Module):
    """One tile of `side` pixels that repeats across the field, so that small crops train a code for any field."""

    def __init__(self, side: int, open_fraction: float, seed: int) -> None:
        super().__init__()
        uniform = RandomSampler(seed).sample_uniform_tensor(side, side)
        self.scores = nn.Parameter(_INITIAL_SCORE_RANGE * (open_fraction - uniform))

    def render_code(self, height: int, width: int) -> Tensor:
        """Return the binary code, with the gradient of the scores themselves (a straight-through estimator)."""
        tile = (self.scores > 0).float() + (self.scores - self.scores.detach())
        return tile.tile(math.ceil(height / len(tile)), math.ceil(width / len(tile)))[:height, :width]

    def render_image(self) -> np.ndarray:
        """Return the code in black and white, for a micromirror device."""
        return (255 * self.render_code(_IMAGE_SIDE, _IMAGE_SIDE).detach().round()).byte().cpu().numpy()

    def forward(self, batch: Batch, alignment: int) -> Tensor:
        """Return a window (B, H, W) for each shot, at a multiple of the model's `alignment` as in inference."""
        (height, width), side = batch.truth.shape[2:], len(self.scores)
        code, windows = self.render_code(height + side, width + side), []
        for exposure in batch.exposures:
            sampler = RandomSampler(exposure.seed)
            top, left = (alignment * sampler.sample_integer(0, side // alignment) for _ in range(2))
            windows.append(code[top : top + height, left : left + width])
        return torch.stack(windows)
