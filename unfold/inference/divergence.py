"""The check that a video is consistent with the total intensity of its shot."""

import math

from torch import Tensor

from unfold.errors import InputError
from unfold.physics.shot import Shot

_MAX_INTENSITY_RATIO = 2.0  # of the video's streak image to the measured one; a converged video has about 1
_MAX_MEAN_INTENSITY = 2.0  # of `Shot.scale`; this also covers the pixels that the mask hides


def check_convergence(shot: Shot, video: Tensor) -> None:
    """Raise `InputError` if `video` (T, H, W), in counts, holds far more intensity than the one `shot` recorded."""
    operator, scale = shot.operator, float(shot.scale)
    magnitude = operator.split(shot.streak)[0].abs()
    excluded_count = 0 if operator.valid is None else (1 - operator.split(operator.valid)[0]).sum()
    recorded = scale * float(magnitude.sum() + excluded_count * magnitude.max())  # excluded pixels may be saturated
    integrated = video.sum(0).double()
    predicted = float((integrated * operator.views[0].mask[0].cpu()).sum())
    mean = float(integrated.sum()) / math.prod(video.shape)
    if not (predicted <= _MAX_INTENSITY_RATIO * recorded and mean <= _MAX_MEAN_INTENSITY * scale):
        raise InputError("the reconstruction diverged: this model does not suit the shot; `auto` picks one that does")
