"""PSNR on shots whose true video is known, over the whole video against its peak.

    python benchmarks/lab_shots.py DIRECTORY --models pnp-ffdnet cup-lab

Each subdirectory is a shot, with streak.tif and truth.npz (one video, in counts), and one of:
- mask.npy: images cut to the field and swept down, with a dark level of --dark. The shear follows from the shapes.
  If there is an unsheared.tif, the shot is also scored with that view.
- static.tif and dark.tif: whole-sensor frames, swept towards --sweep. They have no time zero, so the score is that of
  the best shift and gain. If there is a calibrated.npz (`streak` and `mask`, cut and turned to sweep down), it is
  scored in the same way.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.ndimage
import scipy.signal

import unfold
from unfold.evaluation.metrics import compute_psnr
from unfold.evaluation.tables import Table


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--models", nargs="+", default=["auto"], help="names, configs or checkpoints")
    parser.add_argument("--shots", nargs="+", help="names of subdirectories; all by default")
    parser.add_argument("--dark", type=float, default=100)
    parser.add_argument("--sweep", default="up")
    return parser.parse_args()


def compute_registered_psnr(video: np.ndarray, truth: np.ndarray) -> float:
    """Return the PSNR of `video` after the shift of highest correlation with `truth`, and the least-squares gain."""
    correlation = scipy.signal.correlate(truth, video, method="fft")
    shifts = np.subtract(np.unravel_index(correlation.argmax(), correlation.shape), video.shape) + 1
    registered = scipy.ndimage.affine_transform(video, np.ones(3), -shifts, truth.shape, np.float64, order=0)
    gain = np.vdot(registered, truth) / np.vdot(registered, registered)
    return compute_psnr(gain * registered, truth)


def score_cropped_shot(directory: Path, model: str, dark: float) -> Iterator[tuple[str, float]]:
    truth, streak = unfold.read_video(directory / "truth.npz"), unfold.read_image(directory / "streak.tif").pixels
    frame_count, height, _ = truth.shape
    settings = {"dark": dark, "frames": frame_count, "shear": (len(streak) - height) / (frame_count - 1)}
    views = {directory.name: None}
    if (directory / "unsheared.tif").exists():
        views[f"{directory.name}, with the unsheared view"] = directory / "unsheared.tif"
    for name, unsheared in views.items():
        result = unfold.reconstruct(streak, directory / "mask.npy", model, unsheared=unsheared, **settings)
        yield name, compute_psnr(result.video, truth)


def score_whole_sensor_shot(directory: Path, model: str, dark: float, sweep: str) -> Iterator[tuple[str, float]]:
    truth, calibrated = unfold.read_video(directory / "truth.npz"), directory / "calibrated.npz"
    streak, static, dark_frame = (directory / f"{name}.tif" for name in ("streak", "static", "dark"))
    result = unfold.reconstruct(streak, static, model, dark=dark_frame, sweep=sweep)
    yield f"{directory.name}, from whole-sensor frames", compute_registered_psnr(result.video, truth)
    if calibrated.exists():
        video = unfold.reconstruct(f"{calibrated}:streak", f"{calibrated}:mask", model, dark=dark).video
        video = result.get_measurement().rig.to_sensor_orientation(video)
        yield f"{directory.name}, perfectly calibrated", compute_registered_psnr(video, truth)


def main(arguments: argparse.Namespace) -> None:
    names = arguments.shots or sorted(path.parent.name for path in arguments.directory.glob("*/truth.npz"))
    rows: dict[str, list[str]] = {}
    for model in arguments.models:
        for directory in (arguments.directory / name for name in names):
            if (directory / "static.tif").exists():
                scores = score_whole_sensor_shot(directory, model, arguments.dark, arguments.sweep)
            else:
                scores = score_cropped_shot(directory, model, arguments.dark)
            for name, psnr in scores:
                rows.setdefault(name, [name]).append(f"{psnr:.2f}")
    means = np.mean([[float(cell) for cell in row[1:]] for row in rows.values()], 0)
    mean_row = ["mean", *(f"{mean:.2f}" for mean in means)]
    print(Table("PSNR (dB)", ["shot", *arguments.models], [*rows.values(), mean_row]).to_markdown())


if __name__ == "__main__":
    main(parse_arguments())
