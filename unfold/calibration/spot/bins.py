"""The bins of a streak image that follow a spot along the sweep."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.calibration.geometry import SweepGeometry
from unfold.calibration.swept_image import SweptImage
from unfold.calibration.tiles import estimate_code_width, find_signal_box
from unfold.numerics.filters import gaussian_blur

_SIGNAL_FRACTION, _CORE_FRACTION = 0.03, 0.2  # of the peak
_MAX_CORE_AREA = 0.4  # of the field's area; a spot's streak is smaller
# Bins. More would take seconds, and fewer do not determine the spot.
_MAX_ROW_COUNT, _MIN_ROW_COUNT, _MAX_COLUMN_COUNT, _MIN_COLUMN_COUNT = 40, 6, 128, 10
_MAX_ROW_BIN = 16  # rows; a tilt smears the code in taller bins, and the tilts to search grow with them
_MIN_UNIMODAL_FRACTION = 0.95  # of the light that the rows would hold if the dips between their maxima were filled
LEVEL_SIGMA = 1.5  # bins, which smooths the code


class SpotBins(NamedTuple):
    """R rows of C bins. Each row is centered on the signal in it.

    Attributes:
        tops: (R,), the first row of the image in each row of bins.
        lefts: (R,), its first column on the sensor.
        level: (R, C), the smoothed image over `peak`.
    """

    swept: SweptImage
    tops: Tensor
    lefts: Tensor
    row_bin: int
    column_bin: int
    level: Tensor
    peak: float

    @property
    def rows(self) -> Tensor:
        """(R, 1), the centers of the bins in the image."""
        return self.tops[:, None] + (self.row_bin - 1) / 2

    def sample_image(self, geometry: SweepGeometry) -> tuple[Tensor, Tensor, Tensor]:
        """Return the rectified image over `peak`, which bins are valid, and their first columns in the field."""
        starts = self.swept.get_row_starts(geometry)[self.tops + self.row_bin // 2]
        lefts, count = (self.lefts - starts).round().long(), self.level.shape[1]
        shapes = (self.row_bin, count * self.column_bin), (self.row_bin, self.column_bin)
        values, valid = self.swept.sample_tiles(geometry, self.tops, lefts, *shapes)
        return values[:, 0] / self.peak, valid[:, 0], lefts[:, None] + self.column_bin * torch.arange(count)


def find_spot_bins(swept: SweptImage) -> SpotBins | None:
    """Return the bins over all the signal of `swept`, or None if that is not the streak of one spot."""
    rows, _ = find_signal_box(swept.image, _SIGNAL_FRACTION / 2)
    row_bin = max(2, math.ceil(swept.shear), math.ceil((rows.stop - rows.start) / _MAX_ROW_COUNT))
    column_bin = max(1, estimate_code_width(swept.mask) // 2)
    first = max(0, rows.start - row_bin)
    image = swept.image[first : rows.stop + row_bin]
    if len(image) < _MIN_ROW_COUNT * row_bin or row_bin > _MAX_ROW_BIN:
        return None
    level = gaussian_blur(F.avg_pool2d(image[None], (row_bin, column_bin))[0], LEVEL_SIGMA)
    peak = float(level.max())
    if (
        not peak > 0
        or (level > _CORE_FRACTION * peak).sum() * row_bin * column_bin > _MAX_CORE_AREA * swept.mask.numel()
    ):
        return None
    is_lit = level > max(_SIGNAL_FRACTION * peak, -float(level.min()))
    (lit_rows,) = is_lit.any(1).nonzero(as_tuple=True)
    if not len(lit_rows):
        return None
    starts, stops = is_lit.byte().argmax(1), is_lit.shape[1] - is_lit.flip(1).byte().argmax(1)
    count = int((stops - starts)[lit_rows].max())
    if not _MIN_COLUMN_COUNT <= count <= _MAX_COLUMN_COUNT:
        return None
    nearest = lit_rows[(torch.arange(len(level))[:, None] - lit_rows).abs().argmin(1)]
    lefts = ((starts + stops - count) // 2)[nearest].clamp(0, level.shape[1] - count)
    level = level.gather(1, lefts[:, None] + torch.arange(count)).clamp_min(0) / peak
    profiles = gaussian_blur(level, LEVEL_SIGMA)
    unimodal = torch.minimum(profiles.cummax(1).values, profiles.flip(1).cummax(1).values.flip(1))
    if profiles.sum() < _MIN_UNIMODAL_FRACTION * unimodal.sum():
        return None
    tops = first + row_bin * torch.arange(len(level))
    return SpotBins(swept, tops, lefts * column_bin, row_bin, column_bin, level, peak)
