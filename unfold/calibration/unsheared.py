"""A camera that sees the whole event without mask or sweep: its registration, gain and support."""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from unfold.calibration.measurement import Measurement, ViewData
from unfold.calibration.noise import estimate_noise
from unfold.calibration.registration import ColumnMatch
from unfold.calibration.sensor import SensorImage, correct_image
from unfold.errors import InputError
from unfold.numerics.tensors import to_tensor
from unfold.physics.detector import Detector
from unfold.physics.operator import View

_MAX_COLUMN_ERROR = 0.15  # relative, beyond the noise
_MIN_VALID_SIGNAL = 0.97  # of a column's sum; the rest may come from pixels that were filled in
_SUPPORT_BLUR, _SUPPORT_MARGIN = 2, 4  # pixels


def add_unsheared(measurement: Measurement, pixels: np.ndarray, check_mask: bool) -> Measurement:
    """Add the view of `pixels`, resampled onto the solver grid."""
    rig, streak = measurement.rig, measurement.views[0]
    sensor = correct_image(pixels, rig, "the unsheared image", is_smooth=False)
    mask, sums = streak.view.mask.numpy(), streak.image.sum(0, np.float64)
    usable = (np.abs(streak.image) * streak.valid).sum(0) >= _MIN_VALID_SIGNAL * np.abs(streak.image).sum(0)
    if not sensor.counts.max() > 0 or not sums[usable].sum() > 0:
        raise InputError("the unsheared image and the streak image share no light that is neither dark nor saturated")
    registration = rig.registration or _find_registration(measurement, sensor, sums, usable)
    field_coordinates = torch.stack(measurement.get_static_coordinates()).double().numpy()
    matrix = np.reshape(registration, (2, 3))
    coordinates = np.tensordot(matrix[:, :2], field_coordinates, 1) + matrix[:, 2, None, None]
    image = ndimage.map_coordinates(rig.to_sensor_orientation(sensor.counts), coordinates, mode="nearest")
    is_seen, is_valid = (
        ndimage.map_coordinates(
            rig.to_sensor_orientation(flags).astype(np.float32), coordinates, order=1, mode="grid-constant"
        )
        > 0.9
        for flags in (np.ones_like(sensor.valid), sensor.valid)
    )
    predicted = (mask * image).sum(0, np.float64)
    usable &= (mask * np.abs(image) * is_valid).sum(0) >= _MIN_VALID_SIGNAL * (mask * np.abs(image) * is_seen).sum(0)
    if not predicted[usable].sum() > 0 or not sums[usable].sum() > 0:
        raise InputError("the unsheared image and the streak image share no light that is neither dark nor saturated")
    # Seen through the mask, it holds as much light as the streak image.
    gain = float(sums[usable].sum() / predicted[usable].sum())
    variance = streak.detector.variance(to_tensor(streak.image).double()).sum(0).numpy()
    mismatch = np.square(sums - gain * predicted)[usable].sum()
    if check_mask and mismatch > (_MAX_COLUMN_ERROR**2 * sums**2 + 4 * variance)[usable].sum():
        raise InputError(
            "the unsheared image does not fit the streak image; if it is mirrored or turned, give its `registration`, "
            "or pass --no-check-mask (check_mask=False) to go on regardless"
        )
    noise = estimate_noise(sensor.counts, sensor.valid, correlation=0).detector  # before resampling smooths it
    detector = Detector(gain * noise.gain, gain * noise.read_noise)
    data = ViewData(View(torch.ones(mask.shape), shear=0), gain * image, is_valid, detector)
    has_signal = ndimage.gaussian_filter(image, _SUPPORT_BLUR) > max(0.5 * float(noise.read_noise), 1e-4 * image.max())
    return replace(
        measurement,
        views=[*measurement.views, data],
        support=ndimage.binary_dilation(has_signal, iterations=_SUPPORT_MARGIN) | ~is_seen,
        rig=rig.model_copy(update={"registration": registration}),
    )


def _find_registration(measurement: Measurement, sensor: SensorImage, sums: np.ndarray, usable: np.ndarray) -> tuple:
    """Return `Rig.registration`, which is on the axes of the sensors."""
    rig = measurement.rig
    assert measurement.transform is not None
    positions = (
        measurement.transform.get_field_coordinates().double().numpy()
        - (np.array(measurement.transform.field_shape) - 1) / 2
    )
    match = ColumnMatch(sensor.counts, measurement.views[0].view.mask.numpy(), positions, sums, usable)
    similarity = match.find_similarity()
    row, column = similarity[:2]
    for _ in range(rig.quarter_turns):
        row, column = column, -row
    matrix = similarity.get_matrix()
    image_center, field_center = (
        (np.array(shape) - 1) / 2
        for shape in (rig.to_sensor_orientation(sensor.counts).shape, measurement.video_shape[1:])
    )
    translation = image_center + np.array([row, column]) - matrix @ field_center
    return tuple((np.column_stack([matrix.round(5), translation.round(2)]) + 0.0).ravel().tolist())
