"""A reconstructed video, and the metadata of how it was made."""

from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from unfold.calibration.measurement import Measurement
from unfold.errors import InputError
from unfold.inference.runtime import copy_if_cached
from unfold.inference.strips import reproject
from unfold.inference.summary import format_summary
from unfold.io.atomic import atomic_write
from unfold.io.overwrite import check_outputs
from unfold.io.video import StoredVideo, get_writer, read_stored_video
from unfold.solvers.base import Solver


@dataclass(frozen=True, eq=False)
class Result:
    """What `reconstruct` and `load_result` return.

    Attributes:
        video: (T, H, W) float32, in the streak image's units and the static image's pixels.
        times: (T,), the time of each frame in seconds, or None without a time axis or a frame interval.
        record: The metadata that is saved with the video: inputs, geometry, model, version and warnings.
        measurement: The calibrated images. None in a result that was loaded from a file.
        input_files: The absolute paths of the files that were read. `save` never replaces them.
    """

    video: np.ndarray = field(repr=False)
    times: np.ndarray | None = field(repr=False)
    record: dict[str, Any]
    measurement: Measurement | None = field(default=None, repr=False)
    _solver: Solver | None = field(default=None, repr=False)
    input_files: tuple[Path, ...] = field(default=(), repr=False)

    @cached_property
    def solver(self) -> Solver | None:
        """The solver that made the video. None in a result that was loaded from a file."""
        return None if self._solver is None else copy_if_cached(self._solver)

    @property
    def model(self) -> str:
        """The model that ran; with `auto`, the one that it selected."""
        return self.record["model"]

    @property
    def warnings(self) -> list[str]:
        """What the data could not decide. Empty for a shot that fits."""
        return list(self.record.get("warnings", []))

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write the video. TIFF, HDF5 and .mat keep counts, times and metadata; npy keeps the counts.

        Args:
            path: The file, whose extension selects the format.
            overwrite: Whether to replace an existing file. One of `input_files` is never replaced.

        Raises:
            InputError: The format is unknown, or the file exists already or is an input.
        """
        path = Path(path)
        write = get_writer(path)
        check_outputs([path], self.input_files, overwrite)
        with atomic_write(path) as partial:
            write(partial, StoredVideo(self.video, self.times, self.record))

    def get_measurement(self) -> Measurement:
        """Return `measurement`, or raise `InputError` for a result that was loaded from a file."""
        if self.measurement is None:
            raise InputError("a result that was loaded from a file no longer has its streak image and mask")
        return self.measurement

    def reprojection(self) -> np.ndarray:
        """Return the streak image that the video predicts: calibrated as the measured one, and 0 at invalid pixels."""
        measurement = self.get_measurement()
        operator = measurement.operator(torch.device("cpu"))
        video = measurement.to_solver_grid(torch.from_numpy(np.ascontiguousarray(self.video))).numpy()
        return measurement.rig.to_sensor_orientation(operator.split(reproject(operator, video))[0].numpy())

    def summary(self) -> str:
        """Return a few lines of text: what was estimated, what was assumed, and the warnings."""
        return format_summary(self.video.shape, self.times, self.record)


def load_result(path: str | PathLike[str]) -> Result:
    """Read a result that was saved as TIFF, HDF5 or .mat.

    Args:
        path: The file.

    Returns:
        The video, its times and its metadata, without `measurement` and `solver`.

    Raises:
        InputError: The file is unreadable, or is not a result.
    """
    return Result(*read_stored_video(Path(path)))
