"""One simulated shot with its truth, in the form that a lab would have it."""

import math
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unfold.calibration.geometry import FieldTransform, SweepGeometry, shift_rows
from unfold.calibration.rig import Rig, assemble_rig
from unfold.calibration.settings import RigSettings
from unfold.calibration.static import get_transmission
from unfold.errors import InputError
from unfold.io.atomic import check_not_exists, lock_directory, staging_directory
from unfold.io.limits import check_size, format_shape
from unfold.io.read import Source
from unfold.io.video import StoredVideo, get_writer
from unfold.io.write_image import write_image
from unfold.numerics.tensors import to_tensor
from unfold.physics.detector import Detector
from unfold.physics.operator import CUPOperator, View
from unfold.physics.shear import count_streak_rows
from unfold.physics.simulation import Exposure, simulate_measurement

SIMULATION_FILES = ("streak.tif", "mask.tif", "truth.tif", "rig.yaml", "rig.mask.tif")
DEFAULT_DETECTOR = Detector(gain=16, read_noise=5)
_MAX_COUNTS = 1e12  # far above any sensor, and the variance still fits float32


class Simulation(NamedTuple):
    """A streak image (L, W), the rig that recorded it, and the true video (T, H, W)."""

    streak: np.ndarray
    rig: Rig
    truth: np.ndarray  # in the streak image's units

    def save(self, directory: Path, overwrite: bool = False) -> None:
        """Write `SIMULATION_FILES`."""
        with lock_directory(directory):
            check_not_exists([directory / name for name in SIMULATION_FILES], overwrite)
            with staging_directory(directory, obsolete_names=SIMULATION_FILES) as staging:
                write_image(staging / "streak.tif", self.streak)
                write_image(staging / "mask.tif", self.rig.mask)
                get_writer(staging / "truth.tif")(staging / "truth.tif", StoredVideo(self.truth, None, {}))
                self.rig.save(staging / "rig.yaml")


def create_rig(truth: np.ndarray, mask: Source = None, seed: int = 0, **settings: Unpack[RigSettings]) -> Rig:
    """Return a rig that fits the video. Without `mask`, a binary one is drawn: with `seed` 0, the benchmark's."""
    mask = np.random.default_rng(seed).random(truth.shape[1:]) < 0.5 if mask is None else mask
    rig = assemble_rig(mask, None, settings)
    if rig.mask.shape != truth.shape[1:]:
        raise InputError(
            f"the mask is {format_shape(rig.mask.shape)}, but the video's frames are {format_shape(truth.shape[1:])}"
        )
    transmission = get_transmission(rig.model_copy(update={"dark": 0.0}))  # `dark` applies to the streak image only
    return rig.model_copy(update={"mask": transmission, "frames": len(truth)})


def create_detector(gain: float | None, read_noise: float | None) -> Detector:
    """Return `DEFAULT_DETECTOR` with the values that are not None."""
    values = {name: value for name, value in {"gain": gain, "read_noise": read_noise}.items() if value is not None}
    for name, value in values.items():
        if not 0 <= value <= _MAX_COUNTS:
            raise InputError(f"{name} must be between 0 and {_MAX_COUNTS:g}, not {value}")
    return DEFAULT_DETECTOR._replace(**values)


def simulate_shot(
    truth: np.ndarray, rig: Rig, peak: float | None = None, detector: Detector = DEFAULT_DETECTOR, seed: int = 0
) -> Simulation:
    """Record the video `truth` (T, H, W) through `rig`, with `peak` counts at the brightest pixel.

    Without `peak`, the shot has no noise and keeps the video's units.
    """
    if peak is not None and not 0 < peak <= _MAX_COUNTS:
        raise InputError(f"peak must be above 0 and at most {_MAX_COUNTS:g}, not {peak}")
    if peak is not None and not truth.max() > 0:
        raise InputError("the video is black, so it cannot be scaled to a peak")
    mask = to_tensor(rig.to_canonical_orientation(rig.mask))
    shape = count_streak_rows(len(mask), len(truth), rig.shear), mask.shape[1]
    check_size(shape, "the streak image")
    video = to_tensor(rig.to_canonical_orientation(truth))
    exposure = Exposure() if peak is None else Exposure(peak, [detector], seed)
    if rig.get_geometry() == SweepGeometry():
        streak, factor = _record_video(video, mask, rig, exposure)
    else:
        streak, factor = _record_misaligned(video, mask, rig, exposure, shape)
    pixels = rig.to_sensor_orientation(streak.numpy()) + rig.dark
    return Simulation(np.ascontiguousarray(pixels), rig, truth * factor)


def _record_video(video: Tensor, mask: Tensor, rig: Rig, exposure: Exposure) -> tuple[Tensor, float]:
    """Return the streak image (L, W), and the factor that converts the video to its units."""
    operator = CUPOperator([View(mask, rig.shear, rig.blur)], len(video))
    streaks, factors = simulate_measurement(operator, video[None], [exposure])
    return streaks[0], float(factors)


def _record_misaligned(
    video: Tensor, mask: Tensor, rig: Rig, exposure: Exposure, shape: tuple[int, int]
) -> tuple[Tensor, float]:
    """Record on the solver grid, and then invert `rectify_view`. What lands outside `shape` is lost."""
    geometry, (row_count, width) = rig.get_geometry(), shape
    transform = FieldTransform.from_geometry(geometry, mask.shape)
    row_starts = geometry.offset + geometry.slope * (torch.arange(row_count) - (len(mask) - 1) / 2)
    margin = math.ceil(row_starts.abs().max())  # dark columns, so that the whole image has noise
    if margin >= width:
        raise InputError(f"offset and tilt move the field by {margin} pixels, out of an image that is {width} wide")
    video, mask = transform.to_grid(video), transform.resample_mask(mask, geometry.defocus)
    streak, factor = _record_video(F.pad(video, (margin, margin)), F.pad(mask, (margin, margin)), rig, exposure)
    row_padding, column_padding = transform.padding
    rows = streak[row_padding : row_padding + row_count]
    return shift_rows(rows, margin + column_padding - row_starts, width), factor
