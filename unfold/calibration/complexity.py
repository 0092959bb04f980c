"""A second test of a mask on which `verdict.py` is in doubt: how complex a video it needs to explain the image.

A thin front that runs along the sweep draws a bright rim, which the prior of `verdict.py` predicts under no mask. The
solver's non-negative spline does fit it, and under the right mask with far fewer parameters.
"""

import math
import statistics

import torch
from torch import Tensor

from unfold.calibration.geometry import SweepGeometry
from unfold.calibration.rectification import rectify_view
from unfold.calibration.swept_image import SweptImage
from unfold.calibration.verdict import list_null_masks
from unfold.initializers.spline_steady import fit_steady_spline
from unfold.physics.detector import Detector
from unfold.physics.operator import CUPOperator
from unfold.physics.shot import Shot

_SHUFFLED_COUNT = 2
_MAX_COLUMN_COUNT = 96  # bounds the time on a wide shot


def compute_complexity_ratio(swept: SweptImage, geometry: SweepGeometry, detector: Detector) -> float:
    """Return the complexity of the video under masks with another code, over that under the mask.

    It is NaN if the mask resembles all of its shifted copies.
    """
    data, _ = rectify_view(swept, geometry)
    image, valid = torch.from_numpy(data.image)[None], torch.from_numpy(data.valid).float()

    def compute_complexity(mask: Tensor) -> float:
        shot = Shot.of(CUPOperator([data.view._replace(mask=mask)], swept.frames, valid=valid), image, detector)
        complexity = fit_steady_spline(shot.crop_brightest(_MAX_COLUMN_COUNT)).complexity
        assert complexity is not None
        return float(complexity)

    mask = data.view.mask.clamp_min(0) / data.view.mask.max()
    others = [compute_complexity(each) for each in list_null_masks(mask, _SHUFFLED_COUNT)[1:]]
    return statistics.mean(others) / compute_complexity(mask) if others else math.nan
