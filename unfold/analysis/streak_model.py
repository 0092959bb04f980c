"""The streak image of a scene, with the remaining errors of the calibration as parameters.

A physical model constrains the geometry far better than a free video does. Fitting both together corrects the
calibration, and carries its uncertainty into the errors of the scene's parameters.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from unfold.analysis.residuals import compute_weights
from unfold.analysis.scenes.base import Grid, Parameter, Values
from unfold.calibration.geometry import UpsampledMask, shift_rows
from unfold.calibration.measurement import Measurement, ViewData
from unfold.numerics.deconvolution import blur_images, sharpen_mask
from unfold.numerics.tensors import to_tensor
from unfold.physics.shear import Shear, count_streak_rows

MAX_FIT_VOXELS = 2**21  # a larger shot is fitted on blocks of its columns
_BLOCK_WIDTH, _MIN_BLOCK_COUNT = 12, 3
_BLOCK_MARGIN = 2  # columns of a block that only supply light to the others
_MARGIN_FRACTION = 0.2  # of the video's frames, fitted before and after it: its window may have cut off faint signal
_BLUR_PRIOR = 1.0  # for the σ of the mask's blur in pixels, and for the variance of the defocus in pixels²
_MIN_MASK_BLUR = 0.3  # as a starting point; at 0 its derivative vanishes


class Optics(NamedTuple):
    """The mask on the solver grid, and the coordinates at which it samples the scene."""

    mask: Tensor
    grid: Grid


class StreakModel:
    """Predicts the first view of a measurement: `project` sweeps a video, and `detect` applies what follows."""

    def __init__(self, measurement: Measurement, positions: Tensor) -> None:
        data, self.margins = _add_margins(measurement)
        before, after = self.margins
        positions = torch.cat(
            [positions[0] - torch.arange(before, 0, -1), positions, positions[-1] + 1 + torch.arange(after)]
        )
        frame_count, (height, width) = len(positions), data.view.mask.shape
        self.view, self.times = data.view, positions[:, None, None]
        self.columns, is_inner = _select_columns(to_tensor(data.image * data.valid), frame_count * height)
        columns = self.columns.numpy()
        self.data = data._replace(image=data.image[:, columns], valid=data.valid[:, columns] & is_inner.numpy())
        self.image, self.weights = to_tensor(self.data.image), compute_weights(self.data)
        self._shear, self._mask = Shear(frame_count, height, data.view.shear, positions), UpsampledMask(data.view.mask)

        self._center = torch.tensor([height - 1, width - 1]) / 2
        self._points = torch.cartesian_prod(torch.arange(float(height)), torch.arange(float(width))) - self._center
        coordinates = torch.stack(measurement.get_static_coordinates(), -1).flatten(0, 1).double()
        self._static_center = coordinates.mean(0).float()
        centered = coordinates - coordinates.mean(0)
        self._to_static = (torch.linalg.pinv(self._points.double()) @ centered).float()

        # A setting that the user gave has no standard error, and is fixed.
        errors = measurement.rig.standard_errors
        angle_scale, mask_blur = 1 / max(height, width), max(data.noise_correlation, _MIN_MASK_BLUR)
        self.parameters = {
            "offset": Parameter(0.0, prior=errors.get("offset", 0)),
            "tilt": Parameter(0.0, angle_scale, math.radians(errors.get("tilt", 0))),
            "rotation": Parameter(0.0, angle_scale, math.radians(errors.get("rotation", 0))),
            "magnification": Parameter(0.0, angle_scale, errors.get("magnification", 0)),
            # The static image shows a blurred mask, but that blur really acts on the product of mask and scene.
            "mask_blur": Parameter(0.0, prior=0) if data.view.blur else Parameter(mask_blur, prior=_BLUR_PRIOR),
            "defocus": Parameter(0.0, prior=_BLUR_PRIOR),
            "background": Parameter(0.0, float(self.image.abs().max())),
        }

    def compute_optics(self, values: Values) -> Optics:
        """Return the mask and the scene's coordinates in the fitted columns, for the corrections `values`."""
        scale, rotation = 1 - values["magnification"], values["rotation"]
        matrix = torch.tensor([[scale, values["tilt"] - rotation], [rotation, scale]])
        points = (self._points @ matrix - torch.tensor([0, values["offset"]])).view(*self.view.mask.shape, 2)
        mask = sharpen_mask(self._mask.sample(points + self._center), float(values["mask_blur"].square()))
        y, x = (points[:, self.columns] @ self._to_static + self._static_center).permute(2, 0, 1).contiguous()
        return Optics(mask[:, self.columns], Grid(self.times, y, x))

    def project(self, video: Tensor, optics: Optics) -> Tensor:
        """Return the swept image (L, w) of `video` (T, h, w)."""
        return self._shear.forward((video * optics.mask)[None])[0]

    def project_weighted(self, video: Tensor, optics: Optics, basis: Tensor) -> Tensor:
        """Return (K, L, w): the swept images of `video` times each of the temporal weights `basis` (T, K)."""
        coded, height = video * optics.mask, video.shape[1]
        images = torch.zeros(basis.shape[1], len(self.image) + 1, coded.shape[2])
        for (frame, index), weight in zip(basis.nonzero().tolist(), basis[basis != 0].tolist(), strict=True):
            top, fraction = divmod(round(frame * self.view.shear, 6), 1)
            for row, part in (int(top), 1 - fraction), (int(top) + 1, fraction):
                if part:
                    images[index, row : row + height].add_(coded[frame], alpha=weight * part)
        return images[:, :-1]

    def detect(self, images: Tensor, values: Values) -> Tensor:
        """Blur and tilt swept images (..., L, w). This is linear: the background is not added."""
        variance = self.view.blur**2 + float(values["mask_blur"].square() + values["defocus"])
        images, row_count = blur_images(images, variance), images.shape[-2]
        if values["tilt"] == 0:
            return images
        starts = values["tilt"] * ((row_count - 1) / 2 - torch.arange(row_count))
        rows = images.reshape(-1, images.shape[-1])
        return shift_rows(rows, starts.repeat(len(rows) // row_count), images.shape[-1]).reshape(images.shape)


def _add_margins(measurement: Measurement) -> tuple[ViewData, tuple[int, int]]:
    """Return the first view with the rows of more frames, if the sensor has them, and their number before and after."""
    data, sweep = measurement.views[0], measurement.full_sweep
    if sweep is None:
        return data, (0, 0)
    shear, margin = data.view.shear, math.ceil(_MARGIN_FRACTION * measurement.frames)
    first = measurement.first_frame - sweep.first_frame
    before, after = (
        max(0, min(margin, math.floor(count))) for count in (first, sweep.frames - first - measurement.frames)
    )
    row_count = count_streak_rows(len(data.view.mask), before + measurement.frames + after, shear)
    image, valid = sweep.views[0].image, sweep.views[0].valid
    top = min(round((first - before) * shear), len(image) - row_count)
    return data._replace(image=image[top : top + row_count], valid=valid[top : top + row_count]), (before, after)


def _select_columns(image: Tensor, voxels_per_column: int) -> tuple[Tensor, Tensor]:
    """Return the columns to fit, in blocks at even quantiles of the signal, and which are clear of a seam."""
    width = image.shape[1]
    block_count = max(MAX_FIT_VOXELS // (voxels_per_column * _BLOCK_WIDTH), _MIN_BLOCK_COUNT)
    if block_count * _BLOCK_WIDTH >= width:
        return torch.arange(width), torch.ones(width, dtype=torch.bool)
    signal = image.sum(0).clamp_min(0).cumsum(0)
    centers = torch.searchsorted(signal, (torch.arange(block_count) + 0.5) / block_count * signal[-1])
    columns = (centers[:, None] + torch.arange(_BLOCK_WIDTH) - _BLOCK_WIDTH // 2).clamp(0, width - 1).unique()
    neighbors = columns[:, None] + torch.tensor([-_BLOCK_MARGIN, _BLOCK_MARGIN])
    return columns, torch.isin(neighbors, columns).all(1)
