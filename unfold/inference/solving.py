"""From a calibrated measurement to its video."""

import numpy as np

from unfold.calibration.measurement import Measurement
from unfold.inference.divergence import check_convergence
from unfold.inference.strips import solve
from unfold.solvers.base import Solver


def reconstruct_video(solver: Solver, measurement: Measurement, progress: bool | None) -> np.ndarray:
    """Return the video (T, h, w) in counts, on the solver grid."""
    shot = measurement.shot(solver.device)
    video = solve(solver, shot, progress)
    check_convergence(shot, video)
    counts = video.numpy()
    counts /= measurement.transmission
    return counts
