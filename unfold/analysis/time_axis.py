"""The time axis of a video, in the units that the fits use."""

from typing import NamedTuple

import numpy as np

from unfold.errors import InputError


class TimeAxis(NamedTuple):
    """time = origin + interval · position. Positions count mean frame intervals from the first frame."""

    positions: np.ndarray  # (T,)
    origin: float = 0.0
    interval: float = 1.0
    unit: str = "frames"  # of origin and interval: "s", or "frames" without a time axis

    @classmethod
    def from_times(cls, times: np.ndarray | None, frame_count: int) -> "TimeAxis":
        """Return the axis for `times` (T,) in seconds, or for frame indices if that is None."""
        if times is None:
            return cls(np.arange(frame_count, dtype=np.float64))
        times = np.asarray(times, np.float64)
        if times.shape != (frame_count,) or not np.all(np.diff(times) > 0):
            raise InputError(f"times must be {frame_count} increasing values, one for each frame")
        interval = float(np.diff(times).mean()) if frame_count > 1 else 1.0
        return cls((times - times[0]) / interval, float(times[0]), interval, "s")

    @property
    def times(self) -> np.ndarray:
        """The time of each frame, in `unit`."""
        return self.origin + self.interval * self.positions
