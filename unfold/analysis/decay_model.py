"""A scene whose pixels all decay exponentially after one flash."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.analysis.decay_projection import CurveProjector, DecayBasis, compute_decay
from unfold.physics.operator import View

_LIFETIME_RANGE = 8  # pixels may differ from the lifetime of the whole field by this factor, either way
_MIN_RESPONSE_WIDTH = 0.2  # frames; a narrower response is not sampled
_MAX_SLOW_FRACTION, _MIN_SLOW_RATIO = 0.95, 1.2  # beyond these, two exponentials are one
_COMPARISON_BLOCK = 4
_MIN_LIFETIME = 1.0  # frames, for the whole field


class DecayModel(NamedTuple):
    """amplitude(y, x) · decay(t - onset; lifetime(y, x)) on the solver grid. Times are in mean frame intervals."""

    amplitude: Tensor  # (H, W), counts
    log_lifetime: Tensor  # (H, W)
    onset: float
    response_width: float  # σ of the Gaussian instrument response
    basis: DecayBasis
    axis: Tensor  # (T,), the time of each frame
    end_frame: int  # the signal stops here: a gate may close before the video ends, and a tail may outlast it
    background: float = 0.0  # counts in the first view that the calibration has not removed
    slow_fraction: float = 0.0  # of the amplitude, in a second exponential
    slow_ratio: float = 4.0  # its lifetime over the first one's

    @classmethod
    def from_video(cls, video: Tensor, axis: Tensor) -> "DecayModel":
        """Return a starting point with one lifetime, from the mean trace of `video` (T, H, W)."""
        trace = video.mean((1, 2))
        trace = trace / trace.max()
        onset = float(axis[(trace > 0.5).byte().argmax()]) - 0.5
        lifetime = max(float(trace[trace.argmax() :].sum()) - 0.5, _MIN_LIFETIME)
        curve = compute_decay(axis - onset, lifetime, 1.0)
        amplitude = torch.tensordot(curve / curve.square().sum(), video, 1).clamp_min(0)
        basis = DecayBasis(math.log(lifetime), math.log(_LIFETIME_RANGE))
        return cls(amplitude, torch.full_like(amplitude, basis.log_center), onset, 1.0, basis, axis, len(axis))

    def compute_curves(self) -> Tensor:
        """Return the temporal basis (K, N), for the video's frames and any later ones before `end_frame`."""
        later = self.axis[-1] + torch.arange(1, max(self.end_frame - len(self.axis), 0) + 1)
        curves = self.evaluate_curves(torch.cat([self.axis, later]))
        curves[:, self.end_frame :] = 0
        return curves

    def evaluate_curves(self, times: Tensor) -> Tensor:
        """Return the temporal basis (K, N) at `times` (N,), regardless of `end_frame`."""
        curves = self.basis.compute_curves(times - self.onset, self.response_width)
        if not self.slow_fraction:
            return curves
        slow_curves = self.basis.compute_curves(times - self.onset, self.response_width, self.slow_ratio)
        return curves.lerp(slow_curves, self.slow_fraction)

    def shift_parameters(self, changes: Sequence[float]) -> "DecayModel":
        """Add `changes` to the onset, and to the logarithms of response width, lifetimes, amplitudes and slow part."""
        delay, width, lifetime, amplitude, fraction, ratio = changes
        return self._replace(
            onset=self.onset + delay,
            response_width=max(self.response_width * math.exp(width), _MIN_RESPONSE_WIDTH),
            log_lifetime=self.log_lifetime + lifetime,
            amplitude=self.amplitude * math.exp(amplitude),
            slow_fraction=min(self.slow_fraction * math.exp(fraction), _MAX_SLOW_FRACTION),
            slow_ratio=max(self.slow_ratio * math.exp(ratio), _MIN_SLOW_RATIO),
        )

    def compute_coefficients(self) -> Tensor:
        """Return each pixel's weights (K, H, W) of the temporal basis."""
        return self.amplitude * self.basis.compute_powers(self.log_lifetime)

    def render(self) -> Tensor:
        """Return the video (T, H, W)."""
        return torch.tensordot(self.compute_curves().T[: len(self.axis)], self.compute_coefficients(), 1)

    def project(self, view: View) -> Tensor:
        """Return the noise-free image (L, W) of one view."""
        return CurveProjector(view, self.compute_curves(), len(self.axis)).forward(self.compute_coefficients())

    def compute_distance(self, video: Tensor) -> float:
        """Return ‖render() - video‖ / ‖video‖ on blocks of pixels, which hide the reconstruction's blur."""
        coefficients, blocks = (
            F.avg_pool2d(images, _COMPARISON_BLOCK, ceil_mode=True) for images in (self.compute_coefficients(), video)
        )
        return float(
            (torch.tensordot(self.compute_curves().T[: len(self.axis)], coefficients, 1) - blocks).norm()
            / blocks.norm()
        )
