"""Binned tiles of a streak image, and the streak images that single moments would leave on them."""

import copy
import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.calibration.geometry import SweepGeometry, UpsampledMask, shift_rows
from unfold.calibration.swept_image import SweptImage
from unfold.numerics.filters import gaussian_blur
from unfold.physics.detector import Detector

_ROW_BINS_PER_DEPTH = 18  # rows are near copies: the more voxels share a pixel, the more rows share a bin
FINE_BINS_PER_DEPTH = 30  # for a signal that shows little of the code
_MAX_TIME_KNOTS = 48
_CODE_CORRELATION = 0.5  # columns share a bin while the mask's autocorrelation stays above this
_MAX_COLUMN_BIN = 4
_SMALL_SIGNAL_BINS = 400
_SIGNAL_FRACTION = 0.03  # of the peak: rows and columns below it are not tiled
_FIELD_MARGIN = 16  # columns beside the field that are tiled if they hold signal, which a wrong offset cannot explain


class TileLayout:
    """Up to `max_count` equal tiles over the signal of a streak image, in the rectified image.

    Arrays of tiles are (S, R, C): S tiles of R × C bins. The scene is linear in time between J knots.

    Attributes:
        row_bin, column_bin: The size of a bin in pixels.
        code_width: The columns that hold about the same code. With `refines_small`, a small signal gets narrower bins.
        is_small: Whether the signal covers few bins.
        tops, lefts: (S,), the first row of each tile in the image, and its first column relative to the field.
        knot_deflections: (J,), the rows by which each time knot is deflected from the first frame.
    """

    def __init__(
        self,
        swept: SweptImage,
        geometry: SweepGeometry,
        max_shape: tuple[int, int],
        max_count: int,
        signal_fraction: float = _SIGNAL_FRACTION,
        refines_small: bool = False,
        bins_per_depth: int = _ROW_BINS_PER_DEPTH,
    ) -> None:
        self.swept = swept
        height, width = swept.mask.shape
        starts = swept.get_row_starts(geometry).round() - _FIELD_MARGIN
        image = shift_rows(F.pad(swept.image, (1, 1)), starts + 1, width + 2 * _FIELD_MARGIN)
        rows, columns = find_signal_box(image, signal_fraction)
        depth = min(swept.frames * swept.shear, height, rows.stop - rows.start)
        self.row_bin = max(1, min(round(depth), 2), round(depth / bins_per_depth))
        self.code_width = self.column_bin = estimate_code_width(swept.mask)
        signal_bins = int((image > 2 * _SIGNAL_FRACTION * image.max()).sum()) / (self.row_bin * self.code_width)
        self.is_small = signal_bins < _SMALL_SIGNAL_BINS
        if refines_small and self.is_small and self.code_width > 1:
            self.column_bin, max_shape = self.code_width // 2, (max_shape[0], 3 * max_shape[1] // 2)
        self.row_count, tops = _split_span(rows, self.row_bin, max_shape[0], len(image))
        self.column_count, lefts = _split_span(columns, self.column_bin, max_shape[1], image.shape[1])
        corners = [(top, left) for top in tops for left in lefts]
        signal = np.array([float(image[top:, left:][: self.height, : self.width].sum()) for top, left in corners])
        self.tops, self.lefts = torch.tensor(corners)[
            _select_spread(np.array(corners), signal * (signal > signal_fraction * signal.max()), max_count)
        ].T
        self.lefts = self.lefts - _FIELD_MARGIN
        self.peak = float(F.avg_pool2d(image.abs()[None], min(2, *image.shape)).max()) or 1.0

        travel = (swept.frames - 1) * swept.shear
        knot_count = min(math.ceil(travel / max(3, 0.75 * self.row_bin)) + 1, swept.frames, _MAX_TIME_KNOTS)
        self.knot_deflections = torch.linspace(0, travel, knot_count)
        # A tile sees only the rows of the mask that the sweep moves onto it.
        row_count = min(height, self.height + math.ceil(travel))
        self._mask_rows = (self.tops - math.ceil(travel)).clamp(0, height - row_count)[:, None] + torch.arange(
            row_count
        )
        self.sweep_matrix = self.get_sweep_matrix(swept.get_landing_weights(knot_count))

    @property
    def height(self) -> int:
        """The rows of a tile."""
        return self.row_count * self.row_bin

    @property
    def width(self) -> int:
        """The columns of a tile."""
        return self.column_count * self.column_bin

    @property
    def temporal_resolution(self) -> float:
        """The rows of deflection that a bin or a time knot averages."""
        return max(self.row_bin, float(self.knot_deflections[-1]) / max(len(self.knot_deflections) - 1, 1))

    def follow_pixels(self, old: SweepGeometry, new: SweepGeometry) -> "TileLayout":
        """Return the layout whose tiles have the same centers on the sensor at `new` as they have here at `old`."""
        moved, shifts = copy.copy(self), self.swept.get_row_starts(old) - self.swept.get_row_starts(new)
        moved.lefts = self.lefts + shifts[self.tops + self.height // 2].round().long()
        return moved

    def sample_image(self, geometry: SweepGeometry) -> tuple[Tensor, Tensor]:
        """Return the rectified image over `peak`, and which bins are valid, both (S, R, C)."""
        shape, bin_shape = (self.height, self.width), (self.row_bin, self.column_bin)
        values, valid = self.swept.sample_tiles(geometry, self.tops, self.lefts, shape, bin_shape)
        return values / self.peak, valid

    def get_grid_coordinates(self, margin: int) -> tuple[Tensor, Tensor]:
        """Return the rows (S, h, 1) and columns (S, 1, w) of `sample_mask`, relative to the center of the field."""
        height, width = self.swept.mask.shape
        columns = self.lefts[:, None] + torch.arange(-margin, self.width + margin)
        return (self._mask_rows - (height - 1) / 2)[:, :, None], (columns - (width - 1) / 2)[:, None]

    def sample_mask(self, geometry: SweepGeometry, margin: int) -> Tensor:
        """Return (S, h, w): the mask on the solver grid behind each tile, with `margin` more columns on each side."""
        blur = math.hypot(geometry.defocus, self.swept.blur)
        if np.array_equal(geometry.get_matrix(), np.eye(2)):
            return gaussian_blur(self.cut_masks(self.swept.mask, margin), blur)
        positions = torch.stack(torch.broadcast_tensors(*self.get_grid_coordinates(margin)), -1)
        inverse = torch.from_numpy(np.linalg.inv(geometry.get_matrix())).float()
        coordinates = positions @ inverse.T + (torch.tensor(self.swept.mask.shape) - 1) / 2
        return gaussian_blur(self._upsampled_mask.sample(coordinates.flatten(0, 1)).view(positions.shape[:3]), blur)

    def cut_masks(self, masks: Tensor, margin: int = 0) -> Tensor:
        """Return (..., S, h, w): what `sample_mask` returns, for `masks` (..., H, W) that are on the solver grid."""
        columns = self.lefts[:, None] + torch.arange(-margin, self.width + margin)
        width = masks.shape[-1]
        return (
            masks[..., self._mask_rows[:, :, None], columns.clamp(0, width - 1)[:, None]]
            * ((columns >= 0) & (columns < width))[:, None]
        )

    @cached_property
    def _upsampled_mask(self) -> UpsampledMask:
        return UpsampledMask(self.swept.mask)

    def get_sweep_matrix(self, landing_weights: Tensor) -> Tensor:
        """Return (S, R · J, h): how much each row of the mask adds to each row of bins at each time knot.

        `landing_weights` is from `SweptImage.get_landing_weights`, for these J knots.
        """
        # Indexed by the row of the image minus the row of the mask, plus the mask's height.
        start = len(self.swept.mask)
        landing = F.pad(landing_weights, (0, 0, start, start + self.row_bin))
        binned = landing.unfold(0, self.row_bin, 1).mean(-1)
        bin_tops = self.tops[:, None] + self.row_bin * torch.arange(self.row_count)
        return binned[start + bin_tops[:, :, None] - self._mask_rows[:, None]].mT.flatten(1, 2)

    def project(self, masks: Tensor, sweep_matrix: Tensor | None = None) -> Tensor:
        """Return (..., S, R, C, J): the tiles under even light at each time knot, for `masks` (..., S, h, width)."""
        matrix = self.sweep_matrix if sweep_matrix is None else sweep_matrix
        binned = masks.unflatten(-1, (-1, self.column_bin)).mean(-1)
        return torch.einsum("sah,...shc->...sac", matrix, binned).unflatten(-2, (self.row_count, -1)).mT

    def create_shifted_projection(self, geometry: SweepGeometry, max_shift: int) -> Callable[[Tensor], Tensor]:
        """Return `project` as a function of the columns (..., S, J) by which the mask moves at each time knot."""
        wide = self.sweep_matrix @ self.sample_mask(geometry, max_shift)
        binned = wide.unflatten(1, (self.row_count, -1)).unfold(-1, self.column_bin, 1).mean(-1)
        windows = binned.unfold(-1, self.width - self.column_bin + 1, 1)[..., :: self.column_bin]
        table = windows.permute(0, 2, 3, 1, 4).contiguous()  # (S, J, 2 · max_shift + 1, R, C)
        tiles, knots = torch.arange(len(table))[:, None], torch.arange(table.shape[1])

        def project_shifts(shifts: Tensor) -> Tensor:
            positions = (max_shift - shifts).clamp(0, 2 * max_shift)
            lower = positions.long().clamp(max=2 * max_shift - 1)
            weights = (positions - lower)[..., None, None]
            return table[tiles, knots, lower].lerp_(table[tiles, knots, lower + 1], weights).movedim(-3, -1)

        return project_shifts


def compute_bin_variance(detector: Detector, level: Tensor, peak: float, pixel_count: int) -> Tensor:
    """Return the noise variance of the mean of `pixel_count` pixels at `level`, both in units of `peak` counts."""
    return detector.variance(level * peak) / (peak**2 * pixel_count)


def find_signal_box(image: Tensor, fraction: float = _SIGNAL_FRACTION) -> tuple[slice, slice]:
    """Return the rows and columns of `image` in which it rises above a `fraction` of its peak, and above its noise."""
    size = min(4, *image.shape)
    coarse = F.avg_pool2d(image[None], size, ceil_mode=True)[0]
    # Only noise is negative, and it reaches about as far up as down.
    threshold = max(fraction * coarse.max(), min(-1.5 * coarse.min(), 0.3 * coarse.max()))
    has_signal = (coarse > threshold) | (coarse.max() <= 0)
    (rows,), (columns,) = has_signal.any(1).nonzero(as_tuple=True), has_signal.any(0).nonzero(as_tuple=True)
    return (
        slice(size * int(rows[0]), min(size * (int(rows[-1]) + 1), image.shape[0])),
        slice(size * int(columns[0]), min(size * (int(columns[-1]) + 1), image.shape[1])),
    )


def estimate_code_width(mask: Tensor) -> int:
    """Return the number of adjacent columns that hold about the same code."""
    rows = mask[:: max(1, len(mask) // 64)]
    code = rows - rows.mean(1, keepdim=True)
    for lag in range(1, min(_MAX_COLUMN_BIN + 1, mask.shape[1] // 8)):
        if (code[:, lag:] * code[:, :-lag]).mean() <= _CODE_CORRELATION * code.square().mean():
            return max(1, lag - 1)
    return max(1, min(_MAX_COLUMN_BIN, mask.shape[1] // 8 - 1))


def _split_span(span: slice, bin_size: int, max_bins: int, length: int) -> tuple[int, list[int]]:
    """Return the bins per tile, and the starts of the fewest tiles that cover `span` within `length`."""
    bin_count = math.ceil((span.stop - span.start) / bin_size)
    tile_count = math.ceil(bin_count / max_bins)
    tile_bins = max(1, min(math.ceil(bin_count / tile_count), length // (bin_size * tile_count)))
    size = tile_bins * bin_size
    first = max(0, min((span.start + span.stop - size * tile_count) // 2, length - size * tile_count))
    return tile_bins, [first + index * size for index in range(tile_count)]


def _select_spread(positions: np.ndarray, signal: np.ndarray, count: int) -> list[int]:
    """Return the indices of up to `count` tiles that are bright and far from each other."""
    weights = np.sqrt(signal.clip(0))
    selected, distances = [int(signal.argmax())], np.full(len(signal), np.inf)
    while len(selected) < count:
        distances = np.minimum(distances, np.linalg.norm(positions - positions[selected[-1]], axis=1))
        merits = weights * np.sqrt(distances)
        if not merits.any():
            break
        selected.append(int(merits.argmax()))
    return selected
