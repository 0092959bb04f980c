"""A batch of videos with the cameras that record them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from unfold.numerics.tensors import copy_to_device
from unfold.physics.detector import Detector
from unfold.physics.operator import CUPOperator, View
from unfold.physics.shot import Shot
from unfold.physics.simulation import Exposure, simulate_measurement


class Calibration(NamedTuple):
    """What the model is told about one shot. On a real rig, these are estimates.

    Attributes:
        detector: The noise model.
        saturation: Counts from which a pixel of the first view is excluded.
        scale_factor: See `Shot.of`.
    """

    detector: Detector = Detector()
    saturation: float = torch.inf
    scale_factor: float = 1.0


class Batch(NamedTuple):
    """Videos and the cameras that record them. The shots of a batch have the same shape, shears and blurs.

    Attributes:
        truth: (B, T, H, W).
        views: The geometry that the model assumes.
        exposures: How each shot is recorded.
        calibrations: What the model is told about each shot.
        true_views: The geometry that records the shots, if it differs from `views`.
        valid: (B, L, W); 0 at defective pixels.
        skew: See `Shot`.
        error_weights: (B, H, W), the factor on each pixel's error in the loss. None is 1.
    """

    truth: Tensor
    views: list[View]
    exposures: list[Exposure]
    calibrations: list[Calibration]
    true_views: list[View] | None = None
    valid: Tensor | None = None
    skew: float = 0.0
    error_weights: Tensor | None = None

    def simulate(self) -> tuple[Shot, Tensor]:
        """Return the noisy shots, and `truth` on their scale. It runs on the device of `truth`."""
        frame_count, calibrations = self.truth.shape[1], self.calibrations
        operator = CUPOperator(self.true_views or self.views, frame_count)
        streak, factors = simulate_measurement(operator, self.truth, self.exposures)
        valid = self.valid
        if any(calibration.saturation < torch.inf for calibration in calibrations):
            saturation = self.to_per_shot_tensor([calibration.saturation for calibration in calibrations])
            valid = torch.ones_like(streak) if valid is None else valid.clone()
            operator.split(valid)[0].mul_(operator.split(streak)[0] < saturation)
        if valid is not None or self.true_views:
            operator = CUPOperator(self.views, frame_count, valid=valid)
        detector = Detector(
            self.to_per_shot_tensor([float(calibration.detector.gain) for calibration in calibrations]),
            self.to_per_shot_tensor([float(calibration.detector.read_noise) for calibration in calibrations]),
        )
        scale_factor = self.to_per_shot_tensor([calibration.scale_factor for calibration in calibrations])
        shot = Shot.of(operator, streak, detector, scale_factor)._replace(skew=self.skew)
        return shot, self.truth * (factors / shot.scale.where(shot.scale > 0, factors))[:, None]

    def replace_mask(self, mask: Tensor) -> "Batch":
        """Return the batch with another, exactly known mask.

        Args:
            mask: (B, H, W).
        """
        return self._replace(views=apply_mask(self.views, mask), true_views=None)

    def to_per_shot_tensor(self, values: Sequence[float]) -> Tensor:
        """Return (B, 1, 1) on the device of `truth`.

        Args:
            values: One number per shot.
        """
        return copy_to_device(torch.tensor(values, dtype=self.truth.dtype), self.truth).view(-1, 1, 1)


def apply_mask(views: Sequence[View], mask: Tensor) -> list[View]:
    """Give the first view `mask`, a second streak view its complement, and an unsheared view none."""
    first, *others = views
    return [
        first._replace(mask=mask),
        *(view._replace(mask=(1 - mask).clamp_min(0) if view.shear else torch.ones_like(mask)) for view in others),
    ]
