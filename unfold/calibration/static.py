"""From a mask or its static image to a transmission, and the coded field in it."""

import numpy as np

from unfold.calibration.defects import fill_defects, find_dead_lines, find_nonfinite, find_spikes
from unfold.calibration.geometry import FieldTransform
from unfold.calibration.mask_statistics import estimate_open_level, estimate_peak_attenuation, sum_neighbors
from unfold.calibration.rig import Rig
from unfold.calibration.sensor import subtract_dark
from unfold.errors import InputError
from unfold.numerics.tensors import to_tensor
from unfold.physics.operator import View

Box = tuple[slice, slice]
_WHOLE_IMAGE: Box = np.s_[:, :]
_TRANSMISSION_MARGIN = 0.5  # noise may carry a measured transmission this far past 0..1
_FULL_SCALE = 65535  # the divisor of MATLAB's im2double
_MAX_DIM_OPEN_LEVEL = 0.9  # a transmission is scaled to about 1; a static image stays clear of saturation
_MAX_SATURATED_FRACTION = 0.02
_MAX_CLOSED_LEVEL = 0.6  # of the open level: with less contrast, an image shows no code
_MAX_GAP = 24  # closed rows or columns inside one field
_EDGE_DEPTH = 4  # pixels inside the field's edge at which the blur no longer dims it
_MIN_SKIRT_LEVEL = 0.04  # of the field's mean: the blur's skirt belongs to the field while it is brighter
_MIN_FIELD_VALUE = 1e-6  # inside the field nothing is 0, so that a saved transmission still shows the field's extent


def get_transmission(rig: Rig) -> np.ndarray:
    """Return the transmission of the rig's mask, as the sensor sees it."""
    return compute_transmission(rig.mask, rig.dark, whole_sensor=np.shape(rig.dark) == rig.mask.shape)


def get_rig_view(rig: Rig) -> View:
    """Return the streak view as the solver gets it: on the solver grid, and with open elements of 1."""
    sensor, geometry = rig.to_canonical_orientation(get_transmission(rig)), rig.get_geometry()
    field = to_tensor(sensor[find_field(sensor)])
    mask = FieldTransform.from_geometry(geometry, field.shape).resample_mask(field, geometry.defocus)
    return View(mask / estimate_open_level(mask.numpy()), rig.shear, rig.blur)


def compute_transmission(
    image: np.ndarray, dark: float | np.ndarray, whole_sensor: bool, streak: np.ndarray | None = None
) -> np.ndarray:
    """Return the float32 transmission. On a `whole_sensor`, it is 0 outside the coded field.

    A static image gets open elements of 1. `streak` tells whether all images were divided by their full scale.
    """
    pixels = fill_defects(image, find_nonfinite(image, "the mask"))
    low, high = float(pixels.min()), float(pixels.max())
    if high <= 0:
        raise InputError("the mask is empty: no pixel is open")
    is_fraction = low >= -_TRANSMISSION_MARGIN and high <= 1 + _TRANSMISSION_MARGIN
    is_binary = np.all((pixels == low) | (pixels == high))
    if is_fraction and (is_binary or streak is None or not _is_scaled_static_image(pixels, dark, streak)):
        has_surroundings = pixels[find_field(pixels > 0)].size < pixels.size  # of exact zeros, as in a rig file
        return _isolate_field(
            pixels.clip(0), _find_illuminated_field(pixels) if whole_sensor and not has_surroundings else None
        )
    if low == high:
        raise InputError(f"the static image is saturated or empty: every pixel is {high:g}")
    return (pixels == high).astype(np.float32) if is_binary else _normalize_static_image(pixels, dark, whole_sensor)


def _is_scaled_static_image(pixels: np.ndarray, dark: float | np.ndarray, streak: np.ndarray) -> bool:
    """Return whether `pixels`, although within 0..1, is a static image in the units of `streak`."""
    if not np.nanmax(streak) <= 1:
        return False
    samples = [
        _FULL_SCALE * image.ravel()[:: max(1, image.size // 1000)].astype(np.float64) for image in (pixels, streak)
    ]
    if all(np.nanmax(np.abs(sample - sample.round())) < 0.02 and np.nanmax(sample) > 1 for sample in samples):
        return True
    closed_level, open_level = np.percentile(pixels, [1, 99.5])
    return bool(0 < np.nanmedian(dark) < 2 * closed_level and open_level < _MAX_DIM_OPEN_LEVEL)


def _normalize_static_image(pixels: np.ndarray, dark: float | np.ndarray, whole_sensor: bool) -> np.ndarray:
    counts, defective = subtract_dark(pixels, dark, "the static image")
    defective |= find_spikes(counts) | find_dead_lines(pixels, counts, is_smooth=False)
    counts = fill_defects(counts, defective)
    field = _find_illuminated_field(counts) if whole_sensor else None
    if field is not None:
        counts = counts - _estimate_surrounding_level(counts, field)
    inside = field or _WHOLE_IMAGE
    raw = pixels[inside][~defective[inside]]
    clipped_fraction = np.mean(raw == raw.max())
    # A drawn pattern with smoothed edges is also full of its highest value, but it is as full of exact zeros.
    if clipped_fraction > max(_MAX_SATURATED_FRACTION, 3 / raw.size) and np.mean(raw == 0) < 0.1:
        raise InputError(f"the static image is saturated: {clipped_fraction:.0%} of the field is at {raw.max():g}")
    closed_level, open_level = np.percentile(counts[inside], [0.5, 99.5])
    if open_level <= 0 or not -_TRANSMISSION_MARGIN < closed_level / open_level < _MAX_CLOSED_LEVEL:
        raise InputError("the static image is empty: no code stands out from the dark")
    open_level = _refine_open_level(counts[inside], open_level) * estimate_peak_attenuation(counts[inside])
    return _isolate_field((counts / np.float32(open_level)).clip(0, 1 + _TRANSMISSION_MARGIN), field)


def _refine_open_level(counts: np.ndarray, top: float) -> float:
    """Return the counts of the brightest open elements without their noise, from the high percentile `top`."""
    plateau = counts[counts > 0.9 * top]
    if plateau.size <= 0.1 * counts.size or min(counts.shape) < 3:
        return top
    # Blurred elements reach their full level only among open neighbors, whose noise is independent of theirs.
    neighbors = sum_neighbors(counts)
    surrounded = counts[1:-1, 1:-1][neighbors >= np.percentile(neighbors, 97)]
    return float(max(np.median(plateau), np.median(surrounded)))


def find_field(mask: np.ndarray) -> Box:
    """Return the smallest rectangle around all that a transmission passes."""
    (rows,), (columns,) = np.nonzero(mask.any(1)), np.nonzero(mask.any(0))
    return slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)


def _isolate_field(transmission: np.ndarray, field: Box | None) -> np.ndarray:
    if field is None:
        return transmission
    isolated = np.zeros_like(transmission)
    isolated[field] = transmission[field].clip(_MIN_FIELD_VALUE)
    return isolated


def _find_illuminated_field(image: np.ndarray) -> Box | None:
    """Return the illuminated rectangle of a static image with the skirt of its blur, or None if it fills the sensor.

    The edges are at half height and the skirt is as wide on opposite sides, so the center is that of the code.
    """
    faint, floor = np.percentile(image, [2, 16])
    bright = np.percentile(image, 100 * (1 - min(0.005, 250 / image.size)))  # past the hot pixels
    has_signal = image > floor + max(7 * (floor - faint), 0.06 * (bright - floor))
    if min(has_signal.sum(1).max(), has_signal.sum(0).max()) < 4:
        return None
    rows, columns = _find_longest_run(has_signal.sum(1)), _find_longest_run(has_signal.sum(0))
    signal = image - np.median(image[~has_signal])
    return _find_edges(signal[:, columns], rows), _find_edges(signal[rows].T, columns)


def _find_longest_run(signal_counts: np.ndarray) -> slice:
    (indices,) = np.nonzero(signal_counts >= max(3, 0.05 * signal_counts.max()))
    run = max(
        np.split(indices, np.flatnonzero(np.diff(indices) > _MAX_GAP) + 1), key=lambda part: signal_counts[part].sum()
    )
    return slice(int(run[0]), int(run[-1]) + 1)


def _find_edges(lines: np.ndarray, span: slice) -> slice:
    """Return the `span` of `lines`, shrunk to where it reaches half height, then widened by the skirt."""
    peaks, means = np.sort(lines, 1)[:, -2:].mean(1), lines.mean(1)
    first, last = span.start, span.stop - 1
    while last - first > 2 * _EDGE_DEPTH and peaks[first] < 0.5 * peaks[first : first + _EDGE_DEPTH].max():
        first += 1
    while last - first > 2 * _EDGE_DEPTH and peaks[last] < 0.5 * peaks[last - _EDGE_DEPTH + 1 : last + 1].max():
        last -= 1
    threshold = 2 * _MIN_SKIRT_LEVEL * means[first : last + 1].mean()
    for _ in range(min(_EDGE_DEPTH, first, len(lines) - 1 - last)):
        if means[first - 1] + means[last + 1] > threshold:
            first, last = first - 1, last + 1
    return slice(first, last + 1)


def _estimate_surrounding_level(counts: np.ndarray, field: Box) -> np.float32:
    """Return what is left of the dark outside the field: all of it, if none was given."""
    is_outside = np.ones(counts.shape, bool)
    is_outside[field] = False
    return np.float32(np.median(counts[is_outside]) if is_outside.mean() > 0.05 else 0)
