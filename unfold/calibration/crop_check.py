"""Whether a streak image ends, along the sweep, in signal from outside its mask or its frames."""

import torch.nn.functional as F
from torch import Tensor

from unfold.numerics.filters import compute_local_mean
from unfold.physics.detector import Detector

_MIN_DEPTH, _MIN_WIDTH = 6, 24  # rows of the sweep, and columns
_SMOOTHING_SIZE = 11  # columns, several elements of the code
_MIN_LEVEL_RATIO = 0.5  # of the row that every frame reaches; in a correct crop it is about 1 / frames
_MIN_STRIPE_RATIO = 0.35  # of that row's detail across the sweep
_MIN_STRIPE_TO_NOISE = 1.5
_MAX_CODE_CORRELATION = 0.6


def find_outside_signal(image: Tensor, flat_field: Tensor, depth: int, detector: Detector) -> list[bool]:
    """Return, for both ends of `image` (L, W), whether it is as bright and striped as the row `depth` rows inside.

    In a correct crop, only one row of the mask in one frame reaches the first or last row, which shows that row's code.
    A background is bright there too, but has no stripes.
    """
    if depth < _MIN_DEPTH or image.shape[1] < _MIN_WIDTH:
        return [False, False]

    def holds_outside_signal(end: int, inner: int) -> bool:
        rows = F.pad(image[[end, inner]], (0, 0, 0, 1))
        rows[2] = flat_field[end]
        means = compute_local_mean(rows[:, None], _SMOOTHING_SIZE)[:, 0]
        stripes, inner_stripes, code = rows - means
        energy = stripes.double().square().mean()
        return bool(
            means[0].mean() > _MIN_LEVEL_RATIO * means[1].mean() > 0
            and energy > _MIN_STRIPE_RATIO * inner_stripes.double().square().mean()
            and means[0].max() > 0.2 * image.max()
            and F.cosine_similarity(stripes / means[0].max(), code * means[0] / means[0].max(), 0)
            < _MAX_CODE_CORRELATION
            and energy > _MIN_STRIPE_TO_NOISE * detector.variance(means[0].double()).mean()
        )

    return [holds_outside_signal(0, depth - 1), holds_outside_signal(-1, -depth)]
