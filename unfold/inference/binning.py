"""Binning of frames and rows: the map from a long shot to a shorter one of the same scene, and back.

Positions are continuous: sample i of an axis covers [i, i + 1), and coarse sample j covers [j, j + 1) · factor.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from unfold.numerics.filters import gaussian_blur
from unfold.numerics.tensors import copy_to_device
from unfold.physics.operator import CUPOperator
from unfold.physics.projection import View
from unfold.physics.shot import Shot

_MIN_VALID_FRACTION = 0.5  # of a bin's pixels; fewer would misplace its center in time
_MIN_FLAT_FIELD = 1e-3  # in open voxels; a bin that collects less has no signal to rescale


@dataclass(frozen=True)
class Binning:
    """Fine samples per coarse sample. The factors need not be integers.

    Attributes:
        frame_factor: It divides the frame count.
        row_factor: A partial last bin has a lower transmission.
    """

    frame_factor: float
    row_factor: float

    def bin_shot(self, shot: Shot) -> Shot:
        """Return the shot of the binned video. Its `scale` is in the counts of `shot`."""
        fine, frame_count = shot.operator, round(shot.operator.frames / self.frame_factor)
        views = [self._bin_view(view) for view in fine.views]
        support = None if fine.support is None else (self._bin_rows(fine.support) > 0).to(shot.streak)
        operator = CUPOperator(views, frame_count, support=support)
        matrix = copy_to_device(self._build_streak_matrix(fine, operator), shot.streak)
        # The ratio of the flat fields makes the binned model exact for a uniform scene, also where pixels are invalid.
        flat_field = matrix @ shot.flat_field
        gain = operator.flat_field() / flat_field.clamp_min(_MIN_FLAT_FIELD)
        valid = None
        if fine.valid is not None:
            valid = (matrix @ fine.valid >= _MIN_VALID_FRACTION * matrix.sum(1, keepdim=True)).to(gain)
        operator = CUPOperator(views, frame_count, valid=valid, support=support, cg_steps=fine.cg_steps)
        coarse = Shot.of(operator, gain * (matrix @ shot.streak))
        unit = coarse.scale.where(coarse.scale > 0, 1)
        variance_reduction = self.row_factor * self.frame_factor**2
        return coarse._replace(
            variance=(gain / unit).square() * (matrix.square() @ shot.variance),
            noise=shot.noise * (shot.voxels_per_pixel / (coarse.voxels_per_pixel * unit * variance_reduction)).sqrt(),
            scale=coarse.scale * shot.scale,
            skew=shot.skew * self.row_factor,
            distortion=shot.distortion,
        )

    def _bin_view(self, view: View) -> View:
        """A blur after the mask acts on a smooth scene as a blurred mask does."""
        shear = round(view.shear * self.frame_factor / self.row_factor, 9)
        return View(self._bin_rows(gaussian_blur(view.mask, view.blur)), shear)

    def _bin_rows(self, image: Tensor) -> Tensor:
        """Apply the adjoint of the interpolation: a triangular kernel, which is exact for an interpolated video."""
        matrix = build_interpolation_matrix(image.shape[1], self.row_factor).T / self.row_factor
        return copy_to_device(matrix, image) @ image

    def _build_streak_matrix(self, fine: CUPOperator, coarse: CUPOperator) -> Tensor:
        """Return the overlap (coarse L, L) of each bin with each row. As the mask is static, it bins time exactly."""
        blocks = []
        for view, fine_shear, coarse_shear in zip(fine.views, fine.shears, coarse.shears, strict=True):
            offset = view.shear * (self.frame_factor - 1) / 2  # the shift at the center of the first coarse frame
            if view.shear < 0:
                offset += fine_shear.rows - fine_shear.height
                offset -= self.row_factor * (coarse_shear.rows - coarse_shear.height)
            edges = offset + self.row_factor * torch.arange(coarse_shear.rows + 1)
            blocks.append((edges[:, None] - torch.arange(fine_shear.rows)).clamp(0, 1).diff(dim=0))
        return torch.block_diag(*blocks)


def build_interpolation_matrix(length: int, factor: float) -> Tensor:
    """Return the linear interpolation (`length`, ⌈length / factor⌉) on the CPU. It is constant beyond the ends."""
    coarse_length = math.ceil(round(length / factor, 6))
    positions = ((torch.arange(length) + 0.5) / factor - 0.5).clamp(0, coarse_length - 1)
    return (1 - (positions[:, None] - torch.arange(coarse_length)).abs()).relu_()
