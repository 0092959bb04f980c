"""A shot as the solvers see it: divided by one scale, with its operator and its noise."""

from typing import NamedTuple

import torch
from torch import Tensor

from unfold.numerics.filters import coarsen, compute_local_mean, divide_and_fill
from unfold.physics.detector import Detector
from unfold.physics.operator import CUPOperator

# The scale rule is part of every checkpoint: changing one of these invalidates the trained weights.
_SCALE_TAIL_FRACTION = 1e-3  # of the voxels, which may exceed the percentile that sets the scale
_SCALE_MARGIN = 1.1  # over that percentile
_PEAK_WINDOW = 5  # pixels; an event that covers fewer voxels than the tail sets the scale by its local mean


class Shot(NamedTuple):
    """A batch of measurements, each divided by its own `scale`. `Shot.of` creates one.

    Attributes:
        operator: The forward model H.
        streak: y, (B, L, W).
        variance: Of the noise of y, (B, L, W).
        flat_corrected: y / H1, the mean of the voxels behind each pixel, (B, L, W).
        flat_field: H1, (B, L, W).
        voxels_per_pixel: The typical diagonal entry of H Hᵀ, (B, 1, 1).
        noise: The noise of a pixel at a video intensity of 1, per √voxels_per_pixel, (B, 1, 1).
        scale: Counts per unit of `streak`, (B, 1, 1).
        skew: The pixels per row by which a column of the static image moves right in the video. The spline fit lays its
            knots along those columns, so that the geometry of a rig does not change its prior.
        distortion: The RMS displacement in pixels, across the sweep, that the first view's code may have against its
            mask. The steady spline fit estimates it.
    """

    operator: CUPOperator
    streak: Tensor
    variance: Tensor
    flat_corrected: Tensor
    flat_field: Tensor
    voxels_per_pixel: Tensor
    noise: Tensor
    scale: Tensor
    skew: float = 0.0
    distortion: float = 0.0

    @classmethod
    def of(
        cls, operator: CUPOperator, streak: Tensor, detector: Detector | None = None, scale_factor: Tensor | float = 1
    ) -> "Shot":
        """Normalize streak images, by the same rule in training and inference.

        Args:
            operator: The forward model.
            streak: (B, L, W) in counts, without the dark level.
            detector: The noise model in counts; noise-free by default.
            scale_factor: Multiplies the scale, for a crop that stands for a dim part of a larger shot.
        """
        detector = detector or Detector()
        streak = streak if operator.valid is None else streak * operator.valid
        with torch.no_grad():
            flat_field = operator.flat_field().expand_as(streak)
            views = zip(operator.split(streak), operator.split(flat_field), strict=True)
            corrected = torch.cat([divide_and_fill(image, weights) for image, weights in views], 1)
            scale = scale_factor * _compute_scale(operator.split(corrected)[0], operator.split(flat_field)[0])
            unit = scale.where(scale > 0, torch.inf)  # without signal, raw counts of noise would overflow a network
            voxels_per_pixel = _compute_voxels_per_pixel(operator.split(operator.psi)[0])
            normalized = Detector(detector.gain / unit, detector.read_noise / unit)
            corrected = corrected / unit
            variance = normalized.variance(compute_local_mean(corrected, 3) * flat_field)
            noise = (normalized.variance(voxels_per_pixel)[:, :1] / voxels_per_pixel).sqrt()
        voxels_per_pixel = voxels_per_pixel.expand_as(scale)
        return cls(operator, streak / unit, variance, corrected, flat_field, voxels_per_pixel, noise, scale)

    def get_unsheared_image(self) -> Tensor | None:
        """Return the mean frame (B, H, W) on the shot's scale, if a view without a sweep recorded it."""
        views = zip(self.operator.views, self.operator.split(self.flat_corrected), strict=True)
        return next((image for view, image in views if not view.shear), None)

    def smooth_streak(self, images: Tensor, size: int) -> Tensor:
        """Return the local mean of each view's image, weighted by the flat field.

        Args:
            images: (B, L, W).
            size: The side of the window, in pixels.
        """
        views = zip(self.operator.split(images * self.flat_field), self.operator.split(self.flat_field), strict=True)
        return torch.cat([coarsen(image, size) / (coarsen(weights, size) + 1e-2) for image, weights in views], 1)

    def crop(self, columns: slice) -> "Shot":
        """Return a strip of the shot, on the whole shot's scale.

        Args:
            columns: The strip's range along W.
        """
        return self._replace(
            operator=self.operator.crop(columns),
            streak=self.streak[..., columns].contiguous(),
            variance=self.variance[..., columns].contiguous(),
            flat_corrected=self.flat_corrected[..., columns].contiguous(),
            flat_field=self.flat_field[..., columns].contiguous(),
        )

    def crop_brightest(self, width: int) -> "Shot":
        """Return the strip that holds the most signal.

        Args:
            width: Its columns, at most.
        """
        width = min(width, self.streak.shape[-1])
        first = int(self.streak.sum((0, 1)).unfold(0, width, 1).sum(1).argmax())
        return self.crop(slice(first, first + width))


def _compute_voxels_per_pixel(psi: Tensor) -> Tensor:
    """The mean of ψ over the voxels, rather than over the pixels. It is never 0."""
    return psi.square().sum((1, 2), keepdim=True) / psi.sum((1, 2), keepdim=True).clamp_min(1e-6) + 1e-3


def _compute_scale(flat_corrected: Tensor, flat_field: Tensor) -> Tensor:
    """A percentile of the back-projection, in which each pixel counts once per voxel, or half of its local peak."""
    values, order = flat_corrected.flatten(1).sort(descending=True)
    voxel_counts = flat_field.flatten(1).gather(1, order).cumsum(1)
    percentile = values.gather(1, torch.searchsorted(voxel_counts, _SCALE_TAIL_FRACTION * voxel_counts[:, -1:]))
    signal, weights = (compute_local_mean(image, _PEAK_WINDOW) for image in (flat_corrected * flat_field, flat_field))
    peak = (signal / (weights + 1)).flatten(1).amax(1, keepdim=True)
    return torch.maximum(_SCALE_MARGIN * percentile, peak / 2).clamp_min(0)[..., None]
