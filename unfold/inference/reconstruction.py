"""`unfold.reconstruct`: from a streak image and its mask to a video."""

from os import fspath
from typing import Any, Unpack

import numpy as np
import torch

import unfold
from unfold.calibration.pipeline import calibrate_measurement
from unfold.calibration.rig import RigSource, assemble_rig
from unfold.calibration.settings import RigSettings
from unfold.denoisers.network import Denoiser
from unfold.errors import InputError
from unfold.inference.model_resolution import resolve_model
from unfold.inference.result import Result
from unfold.inference.runtime import Name, choose_device
from unfold.inference.solving import reconstruct_video
from unfold.io.read import Source, is_path
from unfold.solvers.base import Solver
from unfold.weights.identity import list_model_files

# The settings that act only on a further view, and the argument that gives that view.
_REQUIRED_VIEWS = {
    "registration": "unsheared",
    "second_mask": "second_streak",
    "second_gain": "second_streak",
    "second_shift": "second_streak",
}


def reconstruct(
    streak: Source,
    mask: Source = None,
    model: Name | Solver = "auto",
    *,
    weights: Name | None = None,
    denoiser: Denoiser | None = None,
    rig: RigSource = None,
    unsheared: Source = None,
    second_streak: Source = None,
    check_mask: bool = True,
    device: str | torch.device | None = None,
    precision: str = "auto",
    progress: bool | None = None,
    **settings: Unpack[RigSettings],
) -> Result:
    """Calibrate and reconstruct one shot. Images are arrays, tensors or paths.

    Args:
        streak: The streak image (L, W) in counts: the whole sensor, or cropped to the field and its sweep.
        mask: A transmission (H, W), or a static image in counts. With the shape of `streak`, it covers the sensor.
        model: A shipped name, a config file, a checkpoint or a solver. `auto` selects a shipped model for the shot.
        weights: Weights that replace those of the model's denoiser.
        denoiser: A function `denoiser(video, sigma)` that replaces the model's denoiser.
        rig: A rig from `calibrate`, or its file.
        unsheared: The image of a camera without mask or sweep, of any size.
        second_streak: The streak image of the opposite sweep.
        check_mask: Whether to reject a mask that does not fit the streak image.
        device: The torch device; by default CUDA if it is usable.
        precision: `auto`, `float32` or `bfloat16`.
        progress: Whether to show a progress bar; by default on a terminal.
        **settings: The settings of `Rig` (`dark`, `sweep`, `shear`, `tilt`, ...), which override those of `rig`.

    Returns:
        The video (T, H, W) in the streak image's units and the static image's pixels, with its metadata.

    Raises:
        InputError: An input cannot be used, a setting cannot act, or the mask does not fit the streak image.
    """
    device = choose_device(device)
    sources = {"streak": streak, "mask": mask, "rig": rig, "unsheared": unsheared, "second_streak": second_streak}
    sources |= {"dark": settings.get("dark"), "second_mask": settings.get("second_mask"), "weights": weights}
    assembled = assemble_rig(mask, rig, settings).with_input_files([streak, unsheared, second_streak])
    unused_settings = [
        name for name, view in _REQUIRED_VIEWS.items() if sources[view] is None and getattr(assembled, name) is not None
    ]
    for name in unused_settings:
        if settings.get(name) is not None:
            raise InputError(f"`{name}` has no effect without `{_REQUIRED_VIEWS[name]}`")

    measurement = calibrate_measurement(streak, assembled, unsheared, second_streak, check_mask)
    if measurement.row_times is not None and assembled.frame_interval is not None:
        unused_settings.append("frame_interval")
    solver, model_metadata = resolve_model(model, measurement, weights, denoiser, device, precision)
    video = reconstruct_video(solver, measurement, progress)

    metadata: dict[str, Any] = {
        "version": unfold.__version__,
        **model_metadata,
        "inputs": {
            key: fspath(source) if is_path(source) else "array" for key, source in sources.items() if _is_image(source)
        },
        "geometry": measurement.rig.get_parameters() | {"frames": measurement.frames},
        "mask_checked": check_mask,
        **measurement.metadata,
        "unused_settings": unused_settings,
    }
    video = measurement.to_static_grid(torch.from_numpy(video)).clamp_(min=0).numpy()
    input_files = assembled.with_input_files(list_model_files(model, weights)).input_files
    return Result(video, measurement.times(), metadata, measurement, solver, input_files)


def _is_image(source: Source) -> bool:
    """Return whether `source` is given, and is more than one number."""
    return source is not None and not isinstance(source, int | float | np.number)
