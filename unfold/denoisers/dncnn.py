"""DnCNN and IRCNN (Zhang and others, 2017): networks that are each trained for one noise level."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from unfold.denoisers.network import ConvStack, Depth, FrameNetwork, Width

_MIN_SIGMA = 1e-6


class DnCNN(FrameNetwork):
    """One network for the noise level `level` (σ of 255); a frame with other noise is scaled to that level.

    A `blind` network is trained for all levels up to `level`, so only noisier frames are scaled.
    """

    def __init__(self, level: PositiveFloat = 25, width: Width = 64, depth: Depth = 17, blind: bool = False) -> None:
        super().__init__()
        self.level, self.blind = level, blind
        self.networks = nn.ModuleList([ConvStack(1, width, 1, [1] * depth)])

    def denoise_frames(self, frames: Tensor, sigma: Tensor) -> Tensor:
        """Subtract the predicted noise from `frames` (N, 1, H, W)."""
        gain = self.level / (255 * sigma.clamp_min(_MIN_SIGMA))
        if self.blind:
            gain = gain.clamp_max(1)
        return frames - _predict_noise(self.networks[0], frames, gain, self.precision)


class IRCNN(FrameNetwork):
    """One dilated network for each of `levels` (σ of 255); a frame is scaled to the nearest level."""

    def __init__(self, levels: tuple[PositiveFloat, ...] = (6, 11, 18, 30, 50), width: Width = 64) -> None:
        super().__init__()
        self.levels = levels
        self.networks = nn.ModuleList(ConvStack(1, width, 1, [1, 2, 3, 4, 3, 2, 1]) for _ in levels)

    def denoise_frames(self, frames: Tensor, sigma: Tensor) -> Tensor:
        """Subtract from each of `frames` (N, 1, H, W) the noise that the network nearest to its σ predicts."""
        gains = sigma.new_tensor(self.levels) / (255 * sigma.clamp_min(_MIN_SIGMA))
        nearest = gains.log().abs().argmin(-1, keepdim=True)
        gain, noise = gains.gather(-1, nearest), torch.zeros_like(frames)
        if torch.compiler.is_compiling():  # a graph cannot select frames by value, so every network gets all frames
            for index, network in enumerate(self.networks):
                noise = _predict_noise(network, frames, gain, self.precision).where(nearest == index, noise)
        else:
            for index in nearest.unique().tolist():
                selected = nearest.flatten() == index
                noise[selected] = _predict_noise(self.networks[index], frames[selected], gain[selected], self.precision)
        return frames - noise


def _predict_noise(network: nn.Module, frames: Tensor, gain: Tensor, precision: torch.dtype) -> Tensor:
    """Apply `network` to `frames` scaled by `gain` about their means, which keeps them near its training range."""
    mean = frames.mean((2, 3), keepdim=True)
    return network(((frames - mean) * gain + mean).to(precision)).to(frames.dtype) / gain
