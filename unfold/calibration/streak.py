"""One streak image against its rig: defects, background, geometry and the verdict, in that order."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from unfold.calibration.alignment import MAX_OFFSET, Alignment, MaskAligner
from unfold.calibration.background import estimate_background
from unfold.calibration.crop_check import find_outside_signal
from unfold.calibration.geometry import SweepGeometry
from unfold.calibration.mask_statistics import estimate_edge_blur
from unfold.calibration.measurement import ViewData
from unfold.calibration.onset import MIN_ONSET_SIGNIFICANCE, find_onset
from unfold.calibration.rectification import estimate_view_noise, project_flat_field, rectify_view
from unfold.calibration.rig import Rig
from unfold.calibration.search import OFFSET_RANGE
from unfold.calibration.selection import select_background
from unfold.calibration.sensor import SensorImage, correct_image
from unfold.calibration.static import find_field
from unfold.calibration.swept_image import SweptImage
from unfold.calibration.tiles import estimate_code_width
from unfold.calibration.window import crop_to_signal
from unfold.errors import InputError
from unfold.io.limits import check_size, format_shape
from unfold.numerics.tensors import to_tensor
from unfold.physics.shear import count_streak_rows

_MIN_SWEEP_ROOM = 0.05  # of the sensor's rows; a mask that leaves fewer, and dark ones, shows a single frame
_MIN_OPTICAL_BLUR = 0.5  # σ in pixels, from which no signal is one pixel wide
_MAX_SATURATED_FRACTION = 0.1  # more than this leaves regions of the video without data
_CLOSED_FLAT_FIELD, _ROUNDING_ERROR, _MIN_CLOSED_PIXELS = 1e-5, 1e-6, 12
_MIN_DEBLURRED_PEAK = 130  # counts over the gain; in a dimmer shot, deblurring raises more noise than code
_OVERRIDE_ADVICE = "pass --no-check-mask (check_mask=False) to go on regardless"


class AlignedStreak(NamedTuple):
    """A streak image without its background, and what was found about it."""

    swept: SweptImage
    alignment: Alignment
    sensor: SensorImage
    field_corner: tuple[int, int] | None  # on a whole sensor: the field's first row and column in `sensor`
    background: float  # its mean, in counts
    warnings: list[str]
    is_exact: bool = False  # see `_matches_exactly`
    blur_variance: float = 0.0  # of the amplifier, which `alignment` was fitted without


def align_streak(
    pixels: np.ndarray, rig: Rig, check_mask: bool, description: str = "the streak image"
) -> AlignedStreak:
    """Correct one streak image and fit the geometry to it. `rig.mask` is a transmission.

    Raises:
        InputError: The shapes do not fit, or with `check_mask` the mask does not.
    """
    mask = to_tensor(rig.to_canonical_orientation(rig.mask))
    field_mask = mask[find_field(mask.numpy())]
    is_blurred = estimate_edge_blur(field_mask.numpy()) > _MIN_OPTICAL_BLUR
    sensor = correct_image(pixels, rig, description, estimate_code_width(field_mask) > 1, is_blurred)
    if not sensor.valid.any():
        raise InputError(f"{description} is saturated everywhere")
    swept, field_corner = _locate_field(sensor, mask, rig)
    is_cropped, nominal = field_corner is None, rig.get_geometry()
    check_size((swept.frames if is_cropped else 1, *swept.mask.shape), "the video")
    left, width = swept.origin[1], swept.mask.shape[1]
    flat_field = F.pad(project_flat_field(swept, swept.mask, 1)[0], (left, swept.image.shape[1] - left - width))
    if is_cropped and nominal == SweepGeometry() and _matches_exactly(swept, flat_field):
        return AlignedStreak(swept, Alignment(nominal), sensor, field_corner, 0.0, [], is_exact=True)
    raw_image, background = swept.image, estimate_background(swept.image, flat_field)
    free = rig.get_free_parameters()
    if background is None:
        free.add("background")
    else:
        swept = swept._replace(image=swept.image - background)
    level = 0.0 if background is None else float(background.mean())
    if not is_cropped:
        swept = crop_to_signal(swept, rig.frames or 1)
    warnings = []
    if sensor.saturated.mean() > _MAX_SATURATED_FRACTION:
        warnings.append(f"{sensor.saturated.mean():.0%} of {description} is saturated, and was left out")
    if not swept.image.max() > 0:
        warnings.append(f"{description} holds no signal above the dark")
    if not swept.image.max() > 0 or (is_cropped and not free and not check_mask):
        return AlignedStreak(swept, Alignment(nominal), sensor, field_corner, level, warnings)

    noise = estimate_view_noise(rectify_view(swept, nominal)[0], swept, rig)
    depth = min(math.ceil(swept.frames * swept.shear), len(swept.mask))
    lit_ends = find_outside_signal(raw_image, flat_field, depth, noise.detector)
    if any(lit_ends) and not is_cropped:
        swept = swept.extend_frames(*lit_ends)
        warnings.append(f"the event runs off {description}: part of the field was not recorded in the outermost frames")
    elif any(lit_ends) and check_mask:
        raise InputError(
            f"{description} holds signal from outside the mask at an end of the sweep: crop streak image and mask "
            f"across the sweep only, or give whole-sensor frames; {_OVERRIDE_ADVICE}"
        )
    blur_variance = _choose_blur_variance(swept, nominal, noise)
    alignment = MaskAligner(swept.deblur(blur_variance), nominal, free, noise.detector).align()
    if background is None and alignment.fit is not None:
        level = select_background(alignment.fit, free)
        swept = swept._replace(image=swept.image - level)
    advice = "the given geometry"
    if "offset" in free:
        advice = f"that the offset is within {MAX_OFFSET} pixels (a small event may need a rig from a flat shot)"
    problem = {
        "fits": None,
        "undecided": f"{description} shows too little of the code to confirm the mask and its geometry",
        "rejected": f"the mask fits {description} no better than a random one: check it, the sweep and {advice}",
    }[alignment.outcome]
    if alignment.correction:
        problem = f"the mask does not fit {description}, but would if {alignment.correction}"
    if check_mask and alignment.outcome == "rejected":
        raise InputError(f"{problem}; {_OVERRIDE_ADVICE}")
    warnings += [problem] if problem else []
    return AlignedStreak(swept, alignment, sensor, field_corner, level, warnings, False, blur_variance)


def _choose_blur_variance(swept: SweptImage, nominal: SweepGeometry, noise: ViewData) -> float:
    """Return the blur to remove for the alignment: the amplifier's, or none in a dim shot without a sudden onset."""
    variance = noise.amplifier_variance
    if not variance or swept.image.max() > _MIN_DEBLURRED_PEAK * noise.detector.gain:
        return variance
    has_onset = find_onset(swept.deblur(variance), nominal, OFFSET_RANGE).significance > MIN_ONSET_SIGNIFICANCE
    return variance if has_onset else 0.0


def _matches_exactly(swept: SweptImage, flat_field: torch.Tensor) -> bool:
    """Return whether the image is 0 wherever the mask is closed in all frames, also right beside signal.

    Any background, read noise, displacement or wrong mask would put counts there, so nothing is left to estimate.
    """
    is_closed = (flat_field < _CLOSED_FLAT_FIELD * flat_field.max()) & swept.valid
    has_signal = swept.image.abs() > _ROUNDING_ERROR * swept.image.abs().max()
    between_signal = is_closed[:, 1:-1] & has_signal[:, :-2] & has_signal[:, 2:]
    return not (is_closed & has_signal).any() and int(between_signal.sum()) >= _MIN_CLOSED_PIXELS


def _locate_field(sensor: SensorImage, mask: torch.Tensor, rig: Rig) -> tuple[SweptImage, tuple[int, int] | None]:
    """Return the image with every frame that it holds, and the field's corner if it is a whole sensor."""
    image, valid = to_tensor(sensor.counts), torch.from_numpy(sensor.valid.copy())
    rows, columns = find_field(mask.numpy())
    height = rows.stop - rows.start
    if mask.shape == image.shape and height < len(mask):
        outside = torch.cat([image[: rows.start], image[rows.stop :]])
        if height < (1 - _MIN_SWEEP_ROOM) * len(mask) or outside.abs().mean() > 0.01 * image.abs().mean():
            frames = _count_frames(len(image) - height, rig.shear)
            if (rig.frames or 0) > frames:
                raise InputError(
                    f"{rig.frames} frames do not fit on the sensor: at a shear of {rig.shear:g} it holds {frames}"
                )
            corner = rows.start, columns.start
            return SweptImage(image, valid, mask[rows, columns], corner, frames, rig.shear, rig.blur), corner
    return SweptImage(
        image, valid, mask, (0, 0), _count_cropped_frames(sensor, rig), rig.shear, rig.blur, is_cropped=True
    ), None


def _count_cropped_frames(sensor: SensorImage, rig: Rig) -> int:
    (rows, columns), (height, width) = sensor.counts.shape, rig.to_canonical_orientation(rig.mask).shape
    streak_shape = format_shape(rig.to_sensor_orientation(sensor.counts).shape)
    shapes = f"the streak image is {streak_shape} and the mask {format_shape(rig.mask.shape)}"
    if columns != width or rows < height:
        other_axis = "down or up" if rig.sweep in ("left", "right") else "right or left"
        fits_other_axis = rows == height and columns > width
        hint = f"they fit a sweep {other_axis}" if fits_other_axis else "it must be larger along the sweep only"
        raise InputError(f"{shapes}, which do not fit a sweep {rig.sweep}: {hint}")
    frames = rig.frames or _count_frames(rows - height, rig.shear)
    expected_rows = count_streak_rows(height, frames, rig.shear)
    if expected_rows != rows:
        raise InputError(
            f"{shapes}, but {frames} frames at a shear of {rig.shear:g} span {expected_rows} pixels, not {rows}"
        )
    return frames


def _count_frames(travel: int, shear: float) -> int:
    """Return the most frames whose sweep spans at most `travel` rows."""
    return math.floor(round(travel / shear, 6)) + 1
