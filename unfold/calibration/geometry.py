"""The swept image against the static one, and the resampling that turns a real rig into the ideal one.

With the sweep running down, the point p of the field (relative to its center) lands at
q + d · (1, tan tilt) + (0, offset) at a deflection of d rows, where q = magnification · R(rotation) · p.
Moving each row of the streak image sideways makes the sweep vertical. It also shears q, so the mask is resampled
onto that *solver grid*, and the video back from it. The operator never sees the geometry.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.calibration.mask_statistics import estimate_edge_blur
from unfold.numerics.deconvolution import blur_images, deblur_images
from unfold.numerics.filters import gaussian_blur

_GRID_TOLERANCE = 0.25  # pixels by which the transformed field may overhang the solver grid
_SHIFT_PADDING = 8  # columns beside a row, over which its two ends are joined for the Fourier transform
_MASK_UPSAMPLING = 2  # bicubic interpolation is accurate only up to about half the Nyquist frequency
_MAX_EDGE_BLUR = 2.0  # σ in pixels; a mask that seems softer, such as an open one, has no edges to measure
_FRAMES_PER_CHUNK = 16  # bounds the temporary memory when a video is resampled


class SweepGeometry(NamedTuple):
    """The settings of these names in `Rig`, in the canonical orientation. The defaults are the nominal values.

    Attributes:
        offset: Pixels to the right, at time zero.
        tilt: Degrees from the columns to the sweep, counterclockwise.
        rotation: Degrees from the static image to the swept one, clockwise.
        magnification: The size of the swept image over that of the static one.
        defocus: σ in pixels of the swept image's extra blur.
    """

    offset: float = 0.0
    tilt: float = 0.0
    rotation: float = 0.0
    magnification: float = 1.0
    defocus: float = 0.0

    @property
    def slope(self) -> float:
        """The columns that the sweep advances per row."""
        return math.tan(math.radians(self.tilt))

    def get_matrix(self) -> np.ndarray:
        """Return the 2 × 2 matrix from the static image to the solver grid, both relative to their centers."""
        cosine, sine = math.cos(math.radians(self.rotation)), math.sin(math.radians(self.rotation))
        return self.magnification * np.array([[1, 0], [-self.slope, 1]]) @ np.array([[cosine, sine], [-sine, cosine]])


class FieldTransform(NamedTuple):
    """The linear map between the field of the static image and the solver grid, which share their center.

    Attributes:
        matrix: 2 × 2, from (row, column) in the field to the solver grid.
        field_shape: (H, W), in the canonical orientation.
        padding: The rows and columns that the solver grid adds on each side of the field.
    """

    matrix: np.ndarray
    field_shape: tuple[int, int]
    padding: tuple[int, int] = (0, 0)

    @classmethod
    def from_geometry(cls, geometry: SweepGeometry, field_shape: tuple[int, ...]) -> "FieldTransform":
        """Return the transform whose solver grid just covers the field.

        Args:
            geometry: Of the rig.
            field_shape: (H, W).
        """
        matrix, half_size = geometry.get_matrix(), np.divide(field_shape, 2)
        rows, columns = np.ceil(np.abs(matrix) @ half_size - half_size - _GRID_TOLERANCE).clip(0)
        return cls(matrix, (field_shape[0], field_shape[1]), (int(rows), int(columns)))

    @property
    def grid_shape(self) -> tuple[int, int]:
        """The shape of the solver grid."""
        return self.field_shape[0] + 2 * self.padding[0], self.field_shape[1] + 2 * self.padding[1]

    @property
    def is_identity(self) -> bool:
        """Whether the solver grid is the field itself."""
        return np.array_equal(self.matrix, np.eye(2)) and not any(self.padding)

    @property
    def skew(self) -> float:
        """The pixels per row by which a column of the field moves right on the solver grid."""
        return float(self.matrix[1, 0] / self.matrix[0, 0])

    def get_field_coordinates(self) -> Tensor:
        """Return (h, w, 2): the row and column in the field of each pixel of the solver grid."""
        return _map_coordinates(np.linalg.inv(self.matrix), self.grid_shape, self.field_shape)

    def to_grid(self, images: Tensor) -> Tensor:
        """Resample onto the solver grid.

        Args:
            images: (..., H, W), of the field.
        """
        return images if self.is_identity else sample_images(images, self.get_field_coordinates())

    def to_field(self, images: Tensor) -> Tensor:
        """Resample onto the field.

        Args:
            images: (..., h, w), on the solver grid.
        """
        if self.is_identity:
            return images
        return sample_images(images, _map_coordinates(self.matrix, self.field_shape, self.grid_shape))

    def resample_mask(self, mask: Tensor, defocus: float) -> Tensor:
        """Return the mask as the swept image shows it, on the solver grid. Outside the field it is 0.

        Args:
            mask: (H, W), of the field.
            defocus: σ in pixels of the extra blur.
        """
        if not self.is_identity:
            # Resampling also magnifies the blur, which arises in the tube and on the sensor, and does not scale. At a
            # magnification of 0.98, the code would have 3 % too much contrast, and the video as much too little light.
            sigma = min(estimate_edge_blur(mask.numpy()), _MAX_EDGE_BLUR)
            variance = (1 - float(np.linalg.det(self.matrix))) * sigma**2
            mask = UpsampledMask(mask).sample(self.get_field_coordinates())
            mask = (blur_images if variance > 0 else deblur_images)(mask, abs(variance)).clamp_min(0)
        return gaussian_blur(mask, defocus)


class UpsampledMask:
    """Band-limited interpolation of a mask (H, W) that is 0 outside its array."""

    def __init__(self, mask: Tensor) -> None:
        values = F.pad(mask, (_SHIFT_PADDING,) * 4)
        for axis in (0, 1):
            length = values.shape[axis]
            spectrum = torch.fft.rfft(values, dim=axis, norm="forward")
            if length % 2 == 0:
                spectrum.select(axis, -1).mul_(0.5)  # the Nyquist term is shared with its mirror image
            values = torch.fft.irfft(spectrum, _MASK_UPSAMPLING * length, dim=axis, norm="forward")
        self.values = values

    def sample(self, coordinates: Tensor) -> Tensor:
        """Return the transmission at `coordinates` (h, w, 2)."""
        return sample_images(self.values, _MASK_UPSAMPLING * (coordinates + _SHIFT_PADDING))


def sample_images(images: Tensor, coordinates: Tensor) -> Tensor:
    """Interpolate images (..., H, W) bicubically at `coordinates` (h, w, 2), repeating the border."""
    grid = ((2 * coordinates + 1) / torch.tensor(images.shape[-2:]) - 1).flip(-1).to(images)[None]
    frames = images.reshape(1, -1, *images.shape[-2:])
    resampled = images.new_empty(frames.shape[1], *coordinates.shape[:2])
    for start in range(0, len(resampled), _FRAMES_PER_CHUNK):
        chunk = slice(start, start + _FRAMES_PER_CHUNK)
        resampled[chunk] = F.grid_sample(frames[:, chunk], grid, "bicubic", "border", align_corners=False)[0]
    return resampled.view(*images.shape[:-2], *coordinates.shape[:2])


def shift_rows(image: Tensor, starts: Tensor, width: int) -> Tensor:
    """Return (L, width): row r of `image` (L, W) from the fractional column `starts[r]` on, repeating the border.

    Fractions are shifted in the Fourier domain, which changes neither the sharpness nor the noise.
    """
    whole_starts = starts.round()
    fractions = (starts - whole_starts).float()
    if not fractions.any():
        return _gather_columns(image, whole_starts, width)
    length = 16 * math.ceil((width + 3 * _SHIFT_PADDING) / 16)  # a length at which the FFT is fast
    rows = _gather_columns(image, whole_starts - _SHIFT_PADDING, length)
    rows[:, -_SHIFT_PADDING:].lerp_(rows[:, :1], torch.linspace(0, 1, _SHIFT_PADDING))
    phase = 2 * math.pi * torch.fft.rfftfreq(length) * fractions[:, None]
    shifted = torch.fft.irfft(torch.fft.rfft(rows) * torch.complex(phase.cos(), phase.sin()), length)
    return shifted[:, _SHIFT_PADDING : _SHIFT_PADDING + width]


def shift_validity(valid: Tensor, starts: Tensor, width: int) -> Tensor:
    """Return which pixels of `shift_rows` lie on the sensor, and nearest to a pixel that is `valid` (L, W)."""
    return _gather_columns(F.pad(valid, (1, 1)), starts.round() + 1, width)


def _gather_columns(image: Tensor, starts: Tensor, width: int) -> Tensor:
    return image.gather(1, (starts.long()[:, None] + torch.arange(width)).clamp(0, image.shape[1] - 1))


def _map_coordinates(matrix: np.ndarray, shape: tuple[int, int], target_shape: tuple[int, int]) -> Tensor:
    """Return (*shape, 2): where `matrix` takes each pixel of `shape` in `target_shape`, center to center."""
    axes = [torch.arange(length) - (length - 1) / 2 for length in shape]
    positions = torch.stack(torch.meshgrid(axes, indexing="ij"), -1)
    return positions @ torch.from_numpy(matrix.T).float() + (torch.tensor(target_shape) - 1) / 2
