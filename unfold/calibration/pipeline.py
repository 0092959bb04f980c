"""From the files of a shot to a calibrated measurement, and from one or more shots to a rig."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from unfold.calibration.measurement import Measurement, ViewData
from unfold.calibration.rectification import estimate_view_noise, rectify_view
from unfold.calibration.refinement import create_layout, refine_geometry
from unfold.calibration.rig import Rig, RigSource, assemble_rig
from unfold.calibration.second_view import add_second_streak
from unfold.calibration.selection import select_geometry
from unfold.calibration.settings import RigSettings
from unfold.calibration.static import compute_transmission, find_field
from unfold.calibration.streak import AlignedStreak, align_streak
from unfold.calibration.swept_image import SweptImage
from unfold.calibration.window import crop_to_event
from unfold.errors import InputError
from unfold.io.limits import check_size, format_shape
from unfold.io.read import Image, Source, as_image, is_path
from unfold.physics.detector import Detector

_MAX_TEXTURE_GAIN = 1e-3  # of the peak: noise of 3 % there
# The threads of NumPy's BLAS spin after each product, and stall those of torch. These matrices are too small for them.
_limit_blas_threads = ThreadpoolController().wrap(limits=1, user_api="blas")


@_limit_blas_threads
def calibrate(
    streak: Source | list[Source],
    mask: Source = None,
    *,
    rig: RigSource = None,
    unsheared: Source = None,
    second_streak: Source = None,
    check_mask: bool = True,
    **settings: Unpack[RigSettings],
) -> Rig:
    """Estimate a rig from one or more of its shots. Images are arrays, tensors or paths.

    Args:
        streak: A streak image (L, W) in counts, or a list of them. A flat shot, of even and steady light, is best.
        mask: A transmission (H, W), or a static image in counts. With the shape of `streak`, it covers the sensor.
        rig: A rig, or its file, whose settings are kept.
        unsheared: The image of a camera without mask or sweep, of the first shot.
        second_streak: The streak image of the opposite sweep, of the first shot.
        check_mask: Whether to reject a mask that does not fit a streak image.
        **settings: The settings of `Rig` (`dark`, `sweep`, `shear`, `tilt`, ...), which override those of `rig`.

    Returns:
        The rig with the transmission, the geometry and its standard errors, the noise, and the further views.

    Raises:
        InputError: An input cannot be used, or the mask does not fit a streak image.
    """
    is_list = (
        isinstance(streak, list | tuple) and not isinstance(streak, Image) and all(_is_image(each) for each in streak)
    )
    sources = list(streak) if is_list else [streak]
    if not sources:
        raise InputError("the list of streak images is empty")
    assembled = assemble_rig(mask, rig, settings).with_input_files([*sources, unsheared, second_streak])
    images = [_read_streak(source, assembled) for source in sources]
    assembled = _with_transmission(assembled, images[0].pixels)
    streaks = [align_streak(image.pixels, assembled, check_mask) for image in images]
    if not streaks[0].swept.image.max() > 0:
        raise InputError("the streak image holds no signal above the dark, so nothing can be calibrated from it")
    assembled = _with_geometry(assembled, streaks)
    has_further_views = unsheared is not None or second_streak is not None
    return _measure(streaks[0], images[0], assembled, unsheared, second_streak, check_mask, has_further_views).rig


@_limit_blas_threads
@torch.no_grad()
def calibrate_measurement(
    streak: Source, rig: Rig, unsheared: Source, second_streak: Source, check_mask: bool
) -> Measurement:
    """Calibrate the images of one shot against `rig`, and estimate what that leaves open."""
    image = _read_streak(streak, rig)
    rig = _with_transmission(rig, image.pixels)
    aligned = align_streak(image.pixels, rig, check_mask)
    return _measure(aligned, image, _with_geometry(rig, [aligned]), unsheared, second_streak, check_mask, True)


def _is_image(source: Source) -> bool:
    """Return whether `source` is a whole image, and not one row of an image that is given as nested lists."""
    return is_path(source) or isinstance(source, Image) or np.ndim(source) >= 2


def _read_streak(source: Source, rig: Rig) -> Image:
    image = as_image(source, "the streak image", allow_nonfinite=True)
    if np.shape(rig.dark) not in ((), image.pixels.shape):
        shapes = format_shape(np.shape(rig.dark)), format_shape(image.pixels.shape)
        raise InputError("the dark frame is {}, but the streak image is {}".format(*shapes))
    return image


def _with_transmission(rig: Rig, streak: np.ndarray) -> Rig:
    return rig.model_copy(
        update={"mask": compute_transmission(rig.mask, rig.dark, rig.mask.shape == streak.shape, streak)}
    )


def _with_geometry(rig: Rig, streaks: list[AlignedStreak]) -> Rig:
    """Return `rig` with the geometry that fits all `streaks`."""
    nominal, free = rig.get_geometry(), rig.get_free_parameters()
    fitted = [streak for streak in streaks if streak.alignment.fit is not None]
    fits = [streak.alignment.fit for streak in fitted if streak.alignment.fit is not None]
    if not free or not fits:
        return rig.with_geometry(nominal, {})
    if len(fits) > 1:  # a shot that shows little may have settled on another optimum than the best one
        start = select_geometry([max(fits, key=lambda fit: fit.information[0, 0])], nominal, free)[0]
        for index, streak in enumerate(fitted):
            if not streak.alignment.window:  # a confirmed spot keeps its own fit, which is the more accurate one
                layout = create_layout(streak.swept.deblur(streak.blur_variance), start)
                fits[index] = refine_geometry(layout, start, nominal, free)
    return rig.with_geometry(*select_geometry(fits, nominal, free))


def _measure(
    streak: AlignedStreak,
    image: Image,
    rig: Rig,
    unsheared: Source,
    second_streak: Source,
    check_mask: bool,
    needs_window: bool,
) -> Measurement:
    """Cut the time window, rectify the streak image, and add the further views."""
    geometry, swept, full_sweep = rig.get_geometry(), streak.swept, None
    sensor_times = _get_sweep_times(image.times, rig)
    full = estimate_view_noise(rectify_view(swept, geometry)[0], swept, rig)
    if streak.is_exact and rig.read_noise is None:
        full = full._replace(detector=_remove_texture(full, rig))
    noise = {
        "gain": full.detector.gain,
        "read_noise": full.detector.read_noise,
        "noise_correlation": full.noise_correlation,
    }
    rig = rig.model_copy(update={name: float(f"{value:.4g}") for name, value in noise.items()})
    measurement = _rectify(swept, streak, rig, sensor_times)
    if streak.field_corner is not None and needs_window:
        full_sweep, blur_variance = measurement, measurement.views[0].amplifier_variance
        swept = crop_to_event(swept, geometry, rig.frames, blur_variance, streak.alignment.window)
        measurement = replace(_rectify(swept, streak, rig, sensor_times), full_sweep=full_sweep)
        check_size(measurement.shape, "the video")
    if second_streak is not None:
        pixels = as_image(second_streak, "the second streak image", allow_nonfinite=True).pixels
        measurement = add_second_streak(measurement, swept, pixels, check_mask)
    if unsheared is not None:
        from unfold.calibration.unsheared import add_unsheared  # SciPy is slow to import

        measurement = add_unsheared(
            measurement, as_image(unsheared, "the unsheared image", allow_nonfinite=True).pixels, check_mask
        )
    return measurement


def _remove_texture(data: ViewData, rig: Rig) -> Detector:
    """Return the detector of an image that is known to have no read noise. A small estimated gain is its texture."""
    is_texture = rig.gain is None and data.detector.gain < _MAX_TEXTURE_GAIN * float(data.image.max())
    return Detector(0.0 if is_texture else data.detector.gain, 0.0)


def _rectify(swept: SweptImage, streak: AlignedStreak, rig: Rig, sensor_times: np.ndarray | None) -> Measurement:
    """Return the measurement of `swept`, which is `streak.swept` or some of its frames."""
    data, transform = rectify_view(swept, rig.get_geometry())
    first_row = (streak.field_corner or (0, 0))[0] - swept.origin[0]
    metadata: dict[str, Any] = {
        "warnings": list(streak.warnings),
        "saturated_pixels": int(streak.sensor.saturated.sum()),
        "defective_pixels": int(streak.sensor.defective.sum()),
        "background": float(f"{streak.background:.4g}"),
    }
    first_frame = -swept.origin[0] / rig.shear
    if streak.field_corner is not None:
        origin = [span.start for span in find_field(rig.mask)]
        deflection = -swept.origin[0] * (1 if rig.sweep in ("down", "right") else -1)
        first_pixel = origin[rig.quarter_turns % 2] + deflection
        metadata |= {"field_origin": origin, "first_frame": first_frame, "first_row": first_pixel}
    row_times = None
    if sensor_times is not None:
        margin = len(data.image)  # frames may lie partly off the sensor, where the axis is extrapolated
        extended = np.pad(sensor_times, margin, "reflect", reflect_type="odd")
        row_times = extended[margin + first_row - transform.padding[0] :][: len(data.image)]
    view = estimate_view_noise(data, swept, rig)
    return Measurement(rig, [view], swept.frames, transform, first_frame, row_times, metadata=metadata)


def _get_sweep_times(times: np.ndarray | None, rig: Rig) -> np.ndarray | None:
    """Return a file's time axis along the sweep. Where it runs against the assumed sweep, only its steps are kept."""
    if times is None or rig.sweep in ("left", "right"):
        return None
    times = times[::-1] if rig.sweep == "up" else times
    return times if times[-1] >= times[0] else times[0] - times
