"""The rig that `data.rig` or `data.mask.file` describes."""

import math

import numpy as np
from torch import Tensor

from unfold.calibration.measurement import ViewData
from unfold.calibration.rig import Rig, assemble_rig
from unfold.calibration.static import get_rig_view
from unfold.config.data import DataConfig
from unfold.physics.detector import Detector

# Pixels. Standard errors cover the noise of the fit, but not drift between shots or errors of the fitted model.
_MIN_MISALIGNMENT = 0.05


def read_rig(data: DataConfig) -> Rig | None:
    """Return the configured rig, or None if the masks are random."""
    return assemble_rig(data.mask.file, data.rig, {}) if data.rig or data.mask.file else None


def apply_rig(data: DataConfig, rig: Rig) -> tuple[DataConfig, Tensor]:
    """Return the settings and the mask with which simulated shots have the forward model of `rig`'s inference."""
    view = get_rig_view(rig)
    # A measured mask has its own blur and border.
    data = data.model_copy(update={"optics_blurred": 0, "whole_sensor_probability": 0})
    if not data.rig:
        return data, view.mask
    # Inference removes the amplifier's blur, which leaves a sharper mask, whiter photon noise and more read noise.
    blank = np.zeros(view.mask.shape, np.float32)
    blurred = ViewData(view, blank, blank, Detector(rig.gain or 0, rig.read_noise or 0), rig.noise_correlation or 0)
    if blurred.amplifier_variance:
        view, _, _, detector, _ = blurred.deblur()
        rig = rig.model_copy(update={"read_noise": detector.read_noise, "noise_correlation": None})
    noise = {key: (value, value) for key in ("gain", "read_noise") if (value := getattr(rig, key)) is not None}
    changes = {"shear": (view.shear, view.shear), "whole_shear": 0, "blur": view.blur}
    changes["noise"] = data.noise.model_copy(update=noise)
    if rig.noise_correlation is not None:
        correlation = {"correlation": (rig.noise_correlation, rig.noise_correlation), "correlated": 1}
        changes["noise"] = data.noise.model_copy(update=noise | correlation)
    if rig.standard_errors:
        shift = max(_MIN_MISALIGNMENT, _compute_misalignment(rig.standard_errors, view.mask))
        changes["mask"] = data.mask.model_copy(update={"misalignment": (shift, shift)})
    return data.model_copy(update=changes), view.mask


def _compute_misalignment(errors: dict[str, float], mask: Tensor) -> float:
    """Return the RMS displacement in pixels, over the field, that the standard errors of the geometry amount to."""
    rms_radius = math.hypot(*mask.shape[-2:]) / math.sqrt(12)
    angles = (math.radians(errors.get(name, 0)) for name in ("tilt", "rotation"))
    return math.hypot(errors.get("offset", 0), rms_radius * math.hypot(errors.get("magnification", 0), *angles))
