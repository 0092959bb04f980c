"""Isotropic total variation."""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor


class TotalVariation:
    """argmin ½‖x - w‖² + strength · σ · TV(x), by Beck and Teboulle's fast gradient projection on the dual.

    Frames are independent, unless `time_weight` also penalizes the differences between frames.
    """

    def __init__(
        self, strength: PositiveFloat = 0.8, steps: PositiveInt = 20, time_weight: NonNegativeFloat = 0
    ) -> None:
        self.strength, self.steps = strength, steps
        self.axes = {2: 1.0, 3: 1.0} | ({1: time_weight} if time_weight else {})

    def __call__(self, video: Tensor, sigma: Tensor) -> Tensor:
        """Denoise `video` (B, T, H, W); see `Denoiser`."""
        weight, step = self.strength * sigma, 1 / (4 * sum(gain**2 for gain in self.axes.values()))
        dual = extrapolated = video.new_zeros(len(self.axes), *video.shape)
        for k in range(self.steps):
            ascended = torch.add(
                extrapolated, self._compute_gradient(self._compute_primal(video, extrapolated)), alpha=step
            )
            previous, dual = dual, ascended * (weight / _compute_norm(ascended).clamp_min(weight))
            extrapolated = previous.lerp(dual, 1 + k / (k + 3))
        return self._compute_primal(video, dual)

    def penalty(self, video: Tensor, sigma: Tensor) -> Tensor:
        """Return strength · σ · TV(video)."""
        return (self.strength * sigma * _compute_norm(self._compute_gradient(video))).sum()

    def _compute_gradient(self, video: Tensor) -> Tensor:
        """Return the forward differences, which are 0 at the last index."""
        return torch.stack(
            [F.pad(video.diff(1, axis) * gain, _get_end_padding(axis)) for axis, gain in self.axes.items()]
        )

    def _compute_primal(self, video: Tensor, dual: Tensor) -> Tensor:
        """Return w + div p."""
        result = video.clone()
        for field, (axis, gain) in zip(dual, self.axes.items(), strict=True):
            length = video.shape[axis] - 1
            result.add_(field, alpha=gain).narrow(axis, 1, length).sub_(field.narrow(axis, 0, length), alpha=gain)
        return result


def _get_end_padding(axis: int) -> tuple[int, ...]:
    return (0, 0) * (3 - axis) + (0, 1)


def _compute_norm(vectors: Tensor) -> Tensor:
    squares = vectors[0].square()
    for component in vectors[1:]:
        squares = squares.addcmul(component, component)
    return (squares + 1e-20).sqrt()
