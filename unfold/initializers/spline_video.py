"""A smooth video, stored as a coarse grid of knots of a tensor-product cubic spline."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from unfold.initializers.base import InitialEstimate
from unfold.initializers.spline_distortion import MaskDistortion

_MAX_DENSE_LENGTH = 512  # a longer axis has twice the spacing, which bounds the time and the memory of a fit
PADDING_KNOTS = 3  # beyond each end, so that the periodic Fourier transform does not couple the two ends
_RESAMPLING_SMOOTHNESS = 0.05  # small beside the weight of an observed knot; it determines the padding knots


class SplineBasis(NamedTuple):
    """The interpolation matrices of a video (T, H, W) with knots (t, h, w), and the `row_phases` of a skewed grid."""

    temporal: Tensor  # (T, t)
    rows: Tensor  # (H, h)
    columns: Tensor  # (W, w)
    row_phases: Tensor | None = None  # (h, w // 2 + 1), complex: they shift each row of knots sideways, periodically

    def with_skew(self, skew: float) -> "SplineBasis":
        """Return the basis whose columns of knots move right by `skew` pixels per row."""
        if not skew:
            return self
        # The width of a knot cancels its height, unless only one axis is long enough for twice the spacing.
        aspect = _get_spacing_factor(len(self.rows)) / _get_spacing_factor(len(self.columns))
        center = torch.arange(self.rows.shape[1]).to(self.rows) @ self.rows.mean(0)
        shifts = skew * aspect * (torch.arange(self.rows.shape[1]).to(self.rows) - center)
        angles = -2 * math.pi * shifts[:, None] * torch.fft.rfftfreq(self.columns.shape[1]).to(self.rows)
        return self._replace(row_phases=torch.polar(torch.ones_like(angles), angles))

    def expand_key_frames(self, knots: Tensor) -> Tensor:
        """Interpolate along rows and columns: (B, t, h, w) → (B, t, H, W)."""
        return self.rows @ (self._shift_rows(knots) @ self.columns.T)

    def reduce_key_frames(self, key_frames: Tensor) -> Tensor:
        """Apply the adjoint of `expand_key_frames`."""
        return self._shift_rows(self.rows.T @ key_frames @ self.columns, inverse=True)

    def expand_video(self, knots: Tensor) -> Tensor:
        """Interpolate along all axes: (B, t, h, w) → (B, T, H, W)."""
        knot_rows = self._shift_rows(knots) @ self.columns.T
        return self.rows @ (self.temporal @ knot_rows.flatten(2)).unflatten(2, knot_rows.shape[2:])

    def _shift_rows(self, knots: Tensor, inverse: bool = False) -> Tensor:
        if self.row_phases is None:
            return knots
        phases = self.row_phases.conj() if inverse else self.row_phases
        return torch.fft.irfft(torch.fft.rfft(knots) * phases, knots.shape[-1])


@dataclass
class SplineEstimate(InitialEstimate):
    """An initial estimate that is stored as the knots of a spline.

    Attributes:
        knots: (B, t, h, w), on the shot's scale.
        basis: The interpolation matrices.
        uncertainty: See `InitialEstimate`.
        texture: (B, 1, H, W), not negative: multiplies every frame. None is a factor of 1.
        complexity: (B,), from `compute_complexity`, if the fit reports it.
        distortion: Of the whole shot's mask, if the fit estimated one.
    """

    knots: Tensor
    basis: SplineBasis
    uncertainty: Tensor | None = None
    texture: Tensor | None = None
    complexity: Tensor | None = None
    distortion: MaskDistortion | None = None

    def render(self) -> Tensor:
        """Return the video (B, T, H, W), with negative values set to 0."""
        video = self.basis.expand_video(self.knots).relu_()
        return video if self.texture is None else video.mul_(self.texture)

    def resample_knots(self, basis: SplineBasis) -> Tensor:
        """Return the knots in `basis` of the closest spline, without the texture. They continue flat into the padding.

        Args:
            basis: Of a video of the same shape and skew.
        """
        matrices = []
        for source, target in zip(self.basis[:3], basis[:3], strict=True):
            difference = torch.eye(target.shape[1]).diff(dim=0).to(target)
            normal_matrix = target.T @ target + _RESAMPLING_SMOOTHNESS * difference.T @ difference
            matrices.append(torch.linalg.solve(normal_matrix, target.T @ source))
        return SplineBasis(matrices[0], matrices[1], matrices[2]).expand_video(self.knots)

    def crop(self, columns: slice) -> "SplineEstimate":
        """Return the estimate of a strip.

        Args:
            columns: The strip's range along W.
        """
        basis = self.basis._replace(columns=self.basis.columns[columns])
        return replace(self, basis=basis, texture=None if self.texture is None else self.texture[..., columns])


def compute_cubic_weights(length: int, knot_spacing: int) -> Tensor:
    """Return the Catmull-Rom interpolation matrix (length, knot count), on the CPU."""
    spacing = knot_spacing * _get_spacing_factor(length)
    positions = (torch.arange(length) + 0.5) / spacing - 0.5 + PADDING_KNOTS
    knot_count = math.ceil(length / spacing) + 2 * PADDING_KNOTS
    distance = (positions[:, None] - torch.arange(knot_count)).abs().clamp(max=2)
    inner = (1.5 * distance - 2.5) * distance**2 + 1
    outer = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return torch.where(distance < 1, inner, outer)


def _get_spacing_factor(length: int) -> int:
    return 1 if length <= _MAX_DENSE_LENGTH else 2


def remove_time_padding(knots: Tensor) -> Tensor:
    """Return those of `knots` (B, t, h, w) that lie within the video's duration."""
    return knots[:, PADDING_KNOTS:-PADDING_KNOTS]


def compute_temporal_quantile(knots: Tensor, fraction: float = 0.5) -> Tensor:
    """Return a quantile (B, 1, h, w) over the video's duration: by default the median."""
    interior = remove_time_padding(knots)
    return interior.sort(1).values[:, int((interior.shape[1] - 1) * fraction), None]
