"""The shipped model for a shot: by its frame count, or by how well each candidate predicts held-out pixels."""

import torch

from unfold.calibration.measurement import Measurement
from unfold.inference.holdout import has_coarse_code, split_shot
from unfold.inference.runtime import get_cached_model

_LONG_SEQUENCE_FRAMES = 32  # from here on, no other shipped model is competitive with cup-lab
# The frame counts at which each model is worth its cost on validation shots. The first is also the choice for a shot
# that is too small to hold pixels out; the last is the slowest, and may be skipped.
_CANDIDATES = {
    "cup-short": range(1, _LONG_SEQUENCE_FRAMES),
    "cup-lab": range(12, _LONG_SEQUENCE_FRAMES),
    "cup-best": range(2, 13),
    "pnp-matched": range(1, 8),
}
_PROXIES = {"cup-best": "cup-fast"}  # scored in its place: the same prior at a seventh of the cost
# Factors on a model's held-out error, without noise and with it, from validation shots. cup-best beats its proxy only
# without noise. cup-lab predicts clean pixels far better than cup-short does, even when its video is worse.
_ERROR_FACTORS = {"cup-best": (0.8, 1.25), "cup-lab": (2.25, 1.1)}
# These fit a texture to the open pixels, and only those reach a held-out run. Whole columns test the closed ones, too.
_TEXTURE_MODELS = {"cup-lab"}
_FINE_CODE_MODELS = {"cup-best"}  # under a coarse code, they predict held-out pixels well with a poor video
# A proxy that leads by this factor, 1 dB, has met the clean shot that it was trained on, and ends the search.
_DECISIVE_ERROR_RATIO = 1.26


@torch.inference_mode()
def choose_model(measurement: Measurement, device: torch.device) -> tuple[str, str]:
    """Return the name of the model that `auto` stands for, and the reason."""
    if measurement.frames >= _LONG_SEQUENCE_FRAMES:
        return "cup-lab", f"{_LONG_SEQUENCE_FRAMES} frames or more"
    names = [name for name, frame_counts in _CANDIDATES.items() if measurement.frames in frame_counts]
    if has_coarse_code(measurement.views[0].view.mask):
        names = [name for name in names if name not in _FINE_CODE_MODELS]
    if len(names) == 1:
        return names[0], "no other model suits this shot"
    split = split_shot(measurement.shot(device), with_columns=not _TEXTURE_MODELS.isdisjoint(names))
    if split is None:
        return names[0], "the shot is too small to compare models on"
    has_noise = bool(measurement.views[0].detector.read_noise)
    errors: dict[str, float] = {}
    for name in names:
        error = split.compute_error(get_cached_model(_PROXIES.get(name, name), None, device, "auto"))
        error *= _ERROR_FACTORS.get(name, (1, 1))[has_noise]
        is_decisive = name in _PROXIES and _DECISIVE_ERROR_RATIO * error < min(errors.values())
        errors[name] = error
        if is_decisive:
            break
    return min(errors, key=errors.__getitem__), f"the best of {len(errors)} at predicting held-out pixels"
