"""From a camera's raw image to counts above the dark, with its defective and saturated pixels."""

from typing import NamedTuple

import numpy as np
import torch

from unfold.calibration.defects import fill_defects, find_dead_lines, find_nonfinite, find_saturation_level, find_spikes
from unfold.calibration.rig import Rig
from unfold.numerics.filters import compute_local_mean

_DETAIL_WINDOW = 5  # pixels; the mean over it keeps 4 % of the read noise's variance
_SHARE_MARGIN = 3.0  # standard errors, so that a noise-free dark frame is subtracted as it is


class SensorImage(NamedTuple):
    """An image in the canonical orientation."""

    counts: np.ndarray  # float32, above the dark, with the defects filled in
    defective: np.ndarray
    saturated: np.ndarray

    @property
    def valid(self) -> np.ndarray:
        """Which pixels measure the scene."""
        return ~(self.defective | self.saturated)


def subtract_dark(pixels: np.ndarray, dark: float | np.ndarray, description: str) -> tuple[np.ndarray, np.ndarray]:
    """Return `pixels` above the dark, and where it is not finite or the dark frame has a hot or dead pixel.

    An image of another shape than the dark frame gets its mean. `description` names the image in error messages.
    """
    defective = find_nonfinite(pixels, description)
    if isinstance(dark, np.ndarray):
        dark_defective = find_nonfinite(dark, "the dark frame")
        dark = fill_defects(dark, dark_defective)
        dark_defective |= find_spikes(dark)
        if dark.shape == pixels.shape:
            defective |= dark_defective
            dark = _attenuate_dark_noise(fill_defects(dark, defective), fill_defects(pixels, defective))
        else:
            dark = float(dark[~dark_defective].mean(dtype=np.float64))
    return fill_defects(np.where(defective, 0, pixels).astype(np.float64) - dark, defective), defective


def _attenuate_dark_noise(dark: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return `dark` without the read noise of its own exposure, which subtracting it would add to that of `pixels`.

    Its pixel-to-pixel detail is scaled to the share that `pixels` has too, the fixed pattern. Where signal hides that
    share, the detail stays. So do its smooth part and the pattern of whole rows and columns.
    """
    images = torch.from_numpy(np.stack([dark, pixels])).double()
    detail, shared = images - compute_local_mean(images, _DETAIL_WINDOW)
    variance = compute_local_mean(shared.square()[None], 2 * _DETAIL_WINDOW + 1)[0]
    weighted = detail / variance.maximum(detail.square().mean())
    information = (weighted * detail).sum()
    share = ((weighted * shared).sum() / information + _SHARE_MARGIN * information.rsqrt()).nan_to_num(1).clamp(0, 1)
    detail -= detail.mean(0)
    return dark - ((1 - share) * (detail - detail.mean(1, keepdim=True))).numpy()


def correct_image(
    pixels: np.ndarray, rig: Rig, description: str, is_smooth: bool, is_blurred: bool = False
) -> SensorImage:
    """Return the counts and the unusable pixels of one camera. The flags tell how sharp its signal can be."""
    counts, defective = subtract_dark(pixels, rig.dark, description)
    pixels, counts, defective = (rig.to_canonical_orientation(array) for array in (pixels, counts, defective))
    defective = defective | find_spikes(counts, is_swept=True, is_blurred=is_blurred)
    defective |= find_dead_lines(pixels, fill_defects(counts, defective), is_smooth)
    level = rig.saturation or find_saturation_level(pixels[~defective])
    saturated = (pixels >= (level or np.inf)) & ~defective
    return SensorImage(fill_defects(counts, defective), defective, saturated)
