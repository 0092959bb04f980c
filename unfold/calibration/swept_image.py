"""A streak image on its sensor, before the geometry is applied."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.calibration.geometry import SweepGeometry, shift_rows, shift_validity
from unfold.numerics.deconvolution import deblur_images, sharpen_mask
from unfold.physics.shear import count_streak_rows

_DEBLUR_MARGIN = 6  # pixels, the reach of the filter
_MIN_VALID_FRACTION = 0.7  # of a bin's pixels


class SweptImage(NamedTuple):
    """One streak image and its mask, with the sweep running down.

    Attributes:
        image: (L, C), counts above the dark, with defects filled in.
        valid: (L, C) bool, False at defects and at saturated pixels.
        mask: (H, W), the transmission of the coded field.
        origin: The row and column of `image` on which the mask's first pixel lies at time zero.
        frames: The number of frames. The first lands on row 0 of `image`.
        shear: Rows per frame.
        blur: σ in pixels of a known blur after the mask.
        is_cropped: Whether image and mask were cut to the field. What lies beside the mask is then unknown, not dark.
    """

    image: Tensor
    valid: Tensor
    mask: Tensor
    origin: tuple[int, int]
    frames: int
    shear: float
    blur: float
    is_cropped: bool = False

    def get_row_starts(self, geometry: SweepGeometry) -> Tensor:
        """Return (L,): the column of each row of `image` on which the first column of the rectified field lies."""
        rows = torch.arange(len(self.image), dtype=torch.float64) - self.origin[0] - (len(self.mask) - 1) / 2
        return self.origin[1] + geometry.offset + geometry.slope * rows

    def sample_tiles(
        self, geometry: SweepGeometry, tops: Tensor, lefts: Tensor, shape: tuple[int, int], bin_shape: tuple[int, int]
    ) -> tuple[Tensor, Tensor]:
        """Return binned tiles of the rectified image, and which bins are valid, both (S, R, C).

        A tile has `shape` pixels, from the row `tops` (S,) of the image and the column `lefts` (S,) of the field.
        """
        height, width = shape
        rows = (tops[:, None] + torch.arange(height)).flatten()
        starts = self.get_row_starts(geometry)[rows] + lefts.repeat_interleave(height)
        image, valid = shift_rows(self.image[rows], starts, width), shift_validity(self.valid[rows], starts, width)
        pixels = torch.stack([image, valid]).view(2, -1, height, width)
        if self.is_cropped:
            columns = lefts[:, None, None] + torch.arange(width)
            pixels[1] *= (columns >= 0) & (columns < self.mask.shape[1])
        values, valid_fraction = F.avg_pool2d(pixels, bin_shape)
        return values, valid_fraction > _MIN_VALID_FRACTION

    def deblur(self, variance: float) -> "SweptImage":
        """Return image and mask without a blur of `variance` pixels² that both contain."""
        if not variance:
            return self
        # On a whole sensor the mask is dark all around; beside a crop it continues.
        margin = 0 if self.is_cropped else _DEBLUR_MARGIN
        mask = F.pad(sharpen_mask(F.pad(self.mask, (margin,) * 4), variance), (-margin,) * 4)
        return self._replace(image=deblur_images(self.image, variance), mask=mask)

    def crop_frames(self, first: int, stop: int) -> "SweptImage":
        """Return the rows on which the frames from `first` to `stop` land."""
        row_count = count_streak_rows(len(self.mask), stop - first, self.shear)
        top = min(round(first * self.shear), len(self.image) - row_count)
        return self.crop_rows(top, stop - first)

    def crop_rows(self, top: int, frames: int) -> "SweptImage":
        """Return the rows of `frames` frames from row `top` on. Rows beyond the image are invalid."""
        padding = (0, 0, -top, top + count_streak_rows(len(self.mask), frames, self.shear) - len(self.image))
        image, valid = F.pad(self.image, padding), F.pad(self.valid, padding)
        return self._replace(image=image, valid=valid, origin=(self.origin[0] - top, self.origin[1]), frames=frames)

    def extend_frames(self, at_start: bool, at_end: bool) -> "SweptImage":
        """Add the frames whose field lies partly beyond these ends of the image."""
        count = math.ceil((len(self.mask) - 1) / self.shear)
        return self.crop_rows(-round(count * self.shear) * at_start, self.frames + count * (at_start + at_end))

    def get_landing_weights(self, knot_count: int, frame_weights: Tensor | None = None) -> Tensor:
        """Return (L - H + 2, K): the weight of each deflection in rows under each of K linear knots in time.

        `frame_weights` (T,) scales each frame.
        """
        frames = torch.arange(self.frames)
        knot_positions = frames * ((knot_count - 1) / max(self.frames - 1, 1))
        knot_weights = (1 - (knot_positions[:, None] - torch.arange(knot_count)).abs()).clamp_min(0)
        if frame_weights is not None:
            knot_weights *= frame_weights[:, None]
        deflections = (frames.double() * self.shear).round(decimals=6)
        whole, fraction = deflections.long(), deflections.frac().float()[:, None]
        weights = torch.zeros(len(self.image) - len(self.mask) + 2, knot_count)
        return weights.index_add_(0, whole, (1 - fraction) * knot_weights).index_add_(
            0, whole + 1, fraction * knot_weights
        )
