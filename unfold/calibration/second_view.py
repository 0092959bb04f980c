"""A second streak camera, with the opposite sweep and by default the complementary mask."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from unfold.calibration.edges import EventEdges
from unfold.calibration.mask_statistics import estimate_open_level
from unfold.calibration.measurement import Measurement, ViewData
from unfold.calibration.rectification import estimate_view_noise, project_flat_field, rectify_view
from unfold.calibration.rig import Rig
from unfold.calibration.static import compute_transmission, find_field
from unfold.calibration.streak import align_streak
from unfold.calibration.swept_image import SweptImage
from unfold.errors import InputError
from unfold.io.limits import format_shape
from unfold.physics.detector import Detector

_OPPOSITE_SWEEPS = {"down": "up", "up": "down", "left": "right", "right": "left"}
_EDGE_DEPTH = 4  # pixels over which the blur dims the edge of a field
_MAX_FIELD_DIFFERENCE = 8  # pixels by which the fields of two whole sensors may differ in size
_CROPPED_SHIFT_RANGE = 8  # rows
_MIN_CROPPED_SHIFT = 2  # rows; a cropped view is taken to be aligned unless it is displaced by this much
_MIN_CROPPED_IMPROVEMENT = 0.5  # and unless the shift leaves at most this fraction of the mismatch
_GAIN_TOLERANCE = 0.05  # the estimate cannot tell a gain this close to 1 from 1


def add_second_streak(measurement: Measurement, first: SweptImage, pixels: np.ndarray, check_mask: bool) -> Measurement:
    """Add the view of `pixels`. `first` is the first view, cut to the measurement's frames.

    The second view is calibrated like a first one whose sensor is rotated by 180°. Only its offset is its own.
    """
    rig = measurement.rig
    offset = None if rig.second_shift is None else (rig.offset or 0) + rig.second_shift[1]
    settings = {
        "sweep": _OPPOSITE_SWEEPS[rig.sweep],
        "offset": offset,
        "gain": None,
        "read_noise": None,
        "noise_correlation": None,
    }
    second_rig = rig.model_copy(update=settings | {"mask": _get_second_mask(rig, pixels), "frames": first.frames})
    aligned = align_streak(pixels, second_rig, check_mask, "the second streak image")
    if first.image.max() > 0 >= aligned.swept.image.max():
        raise InputError("the second streak image holds no signal above the dark")
    second, geometry = _match_field(aligned.swept, first), aligned.alignment.geometry
    if rig.second_shift is None:
        is_cropped = aligned.field_corner is None
        top = _find_first_row(first, second, rig, second_rig.with_geometry(geometry, {}), is_cropped)
        across = (second_rig.with_geometry(geometry, {}).offset or 0) - (rig.offset or 0)
        shift = float(top - second.origin[0] + first.origin[0]), round(across, 2)
    else:
        shift, top = rig.second_shift, round(rig.second_shift[0]) + second.origin[0] - first.origin[0]
    second = second.crop_rows(top, first.frames)
    data, _ = rectify_view(second, geometry)
    gain = rig.second_gain or _estimate_gain(measurement, first, data)
    data = estimate_view_noise(data, second, second_rig)
    view = data.view._replace(mask=data.view.mask.flip(0, 1), shear=-rig.shear)
    detector = Detector(data.detector.gain / gain, data.detector.read_noise / gain)
    data = ViewData(
        view, data.image[::-1, ::-1] / np.float32(gain), data.valid[::-1, ::-1].copy(), detector, data.noise_correlation
    )
    return replace(
        measurement,
        views=[*measurement.views, data],
        rig=rig.model_copy(update={"second_gain": gain, "second_shift": shift}),
        metadata=measurement.metadata | {"warnings": measurement.metadata["warnings"] + aligned.warnings},
    )


def _get_second_mask(rig: Rig, pixels: np.ndarray) -> np.ndarray:
    """Return its transmission as the sensor sees it."""
    if rig.second_mask is not None:
        return compute_transmission(rig.second_mask, rig.dark, rig.second_mask.shape == pixels.shape, pixels)
    complement = np.zeros_like(rig.mask)
    field = find_field(rig.mask) if rig.mask.shape == pixels.shape else np.s_[:, :]
    mask, open_level = rig.mask[field], estimate_open_level(rig.mask)
    rows, columns = ((mask.max(axis) / open_level).clip(max=1) for axis in (1, 0))
    rows[_EDGE_DEPTH:-_EDGE_DEPTH] = columns[_EDGE_DEPTH:-_EDGE_DEPTH] = 1
    aperture = np.outer(rows, columns) if mask.shape != rig.mask.shape else 1
    complement[field] = (open_level * aperture - mask).clip(0)
    if not complement.any():
        raise InputError("the second mask is empty: no pixel is open")
    return complement


def _match_field(second: SweptImage, first: SweptImage) -> SweptImage:
    """Return `second` with its field cut or padded about its center to the shape of the first."""
    rows, columns = np.subtract(first.mask.shape, second.mask.shape).tolist()
    if max(abs(rows), abs(columns)) > _MAX_FIELD_DIFFERENCE:
        shapes = format_shape(second.mask.shape), format_shape(first.mask.shape)
        raise InputError(
            "the second mask's field is {} (along and across the sweep), but the first's is {}".format(*shapes)
        )
    row_padding = (0, 0, rows // 2, rows - rows // 2)
    return second._replace(
        image=F.pad(second.image, row_padding),
        valid=F.pad(second.valid, row_padding),
        mask=F.pad(second.mask, (columns // 2, columns - columns // 2, *row_padding[2:])),
        origin=(second.origin[0], second.origin[1] - columns // 2),
    )


def _find_first_row(first: SweptImage, second: SweptImage, first_rig: Rig, second_rig: Rig, is_cropped: bool) -> int:
    """Return the row of `second` on which the first frame of `first` lands, by matching the views' time profiles."""
    margin = round(_CROPPED_SHIFT_RANGE / first.shear)
    top = -round(margin * first.shear)
    first_profile, second_profile = (
        _get_energy_by_row(swept.crop_rows(top, swept.frames + 2 * margin), rig)
        for swept, rig in ((first, first_rig), (second, second_rig))
    )
    correlations = np.correlate(second_profile, first_profile, "full")
    mismatches = 1 - correlations / (np.linalg.norm(first_profile) * np.linalg.norm(second_profile) + 1e-30)
    shift = int(mismatches.argmin()) - (len(first_profile) - 1)
    is_significant = mismatches.min() < _MIN_CROPPED_IMPROVEMENT * mismatches[len(first_profile) - 1]
    return (
        shift if not is_cropped or (is_significant and _MIN_CROPPED_SHIFT <= abs(shift) <= _CROPPED_SHIFT_RANGE) else 0
    )


def _get_energy_by_row(swept: SweptImage, rig: Rig) -> np.ndarray:
    """Return the scene's energy at each row of deflection."""
    amplitudes = EventEdges(swept, rig.get_geometry()).get_amplitudes()
    rows = np.arange(len(swept.image) - len(swept.mask) + 1)
    return np.interp(rows, np.arange(swept.frames) * swept.shear, amplitudes / (amplitudes.max() or 1)) ** 2


def _estimate_gain(measurement: Measurement, first: SweptImage, second: ViewData) -> float:
    """Return the signal of `second`, which is rotated by 180°, over what the first view predicts for its mask."""
    shot = measurement.shot(torch.device("cpu"))
    flat_field = project_flat_field(first, second.view.mask.flip(0, 1), 1)
    expected = float((flat_field * shot.flat_corrected).sum() * shot.scale) / measurement.transmission
    gain = float(second.image.sum(dtype=np.float64)) / max(expected, 1e-30)
    return round(gain, 3) if gain > 0.01 and abs(gain - 1) > _GAIN_TOLERANCE else 1.0
