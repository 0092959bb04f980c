"""Time and peak memory of every feature, through Python and the command line, on a small and a large input.

python benchmarks/features.py [--small] [WORD ...]    # only the features whose names contain one of the words
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import scipy.io
from machine import describe_machine
from shots import make_shot

import unfold
from unfold.evaluation.meter import Meter
from unfold.evaluation.tables import Table
from unfold.io.write_image import write_image
from unfold.training.optimizer import build_optimizer

Job = Callable[[], object] | list[str]  # a call, or the arguments of a Python process
BM3D = ["bm3d"] if importlib.util.find_spec("bm3d") else []
TRAINED_MODELS = ["cup-fast", "cup-best", "unrolled-ffdnet", "pnp-matched"]
PRIORS = ["tv", "ffdnet", "dncnn", "ircnn", "ksvd", "msbtd", *BM3D]


class Size(NamedTuple):
    short_shape: tuple[int, int, int]
    long_shape: tuple[int, int, int]
    image_size: int  # of an image to denoise; one to read is four times as wide
    batch_size: int


SIZES = {"small": Size((8, 32, 32), (32, 64, 64), 128, 1), "large": Size((8, 96, 96), (200, 160, 160), 384, 4)}


def list_shot_jobs(size: Size) -> Iterator[tuple[str, Job]]:
    short, long = make_shot(size.short_shape, Path("short")), make_shot(size.long_shape, Path("long"))
    for model in (*TRAINED_MODELS, "twist", *(f"pnp-{prior}" for prior in PRIORS)):
        yield f"short shot, {model}", partial(unfold.reconstruct, short.streak, rig=short.rig, model=model)
    yield "long shot, cup-lab", partial(unfold.reconstruct, long.streak, rig=long.rig, model="cup-lab")
    yield "calibrate", partial(unfold.calibrate, long.streak, long.rig.mask)
    yield "generate a scene", partial(make_shot, size.long_shape)

    result = unfold.reconstruct(long.streak, rig=long.rig)
    yield "maps", partial(unfold.time_maps, result)
    yield "assess", partial(unfold.assess, result)
    yield "fit a front", partial(unfold.fit_scene, result, "front")
    yield "figure, montage as PDF", lambda: unfold.plot_montage(result).savefig("montage.pdf")
    yield "report", partial(unfold.write_report, result, "report.html", overwrite=True)
    for suffix in ("tif", "h5", "mat", "mp4", "gif"):
        yield f"write {suffix}", partial(result.save, f"video.{suffix}", overwrite=True)


def list_image_jobs(size: Size) -> Iterator[tuple[str, Job]]:
    rng = np.random.default_rng(0)
    frame = rng.poisson(300, (4 * size.image_size,) * 2).astype(np.uint16)
    scipy.io.savemat("frame.mat", {"y": frame})
    np.savetxt("frame.csv", frame, "%d", ",")
    for suffix in ("tif", "png"):
        write_image(Path(f"frame.{suffix}"), frame)
    for suffix in ("tif", "png", "mat", "csv"):
        yield f"read {suffix}", partial(unfold.read_image, f"frame.{suffix}")

    noisy = rng.normal(make_shot((2, size.image_size, size.image_size)).truth[1], 0.1)
    np.save("noisy.npy", noisy)
    for denoiser in (*PRIORS, "tikhonov", "sure"):
        yield f"denoise, {denoiser}", partial(unfold.denoise, noisy, denoiser)


def list_training_jobs(name: str, batch_size: int) -> Iterator[tuple[str, Job]]:
    config = unfold.load_config(name, {"data.batch": batch_size})
    dataset = unfold.ShotDataModule(config).train_dataloader().dataset
    module = unfold.UnfoldingModule(unfold.build_model(config), config)
    module.log = lambda *_, **__: None  # there is no trainer to log to
    optimizer = build_optimizer(module.parameters(), config.train)

    def sample_batches() -> list[object]:
        return [dataset[index] for index in range(3)]

    def train_on(batches: list[object]) -> None:
        for batch in batches:
            optimizer.zero_grad()
            module.training_step(batch).backward()
            optimizer.step()

    yield f"{name}: sample 3 batches", sample_batches
    yield f"{name}: 3 training steps", partial(train_on, sample_batches())


def list_process_jobs() -> Iterator[tuple[str, Job]]:
    """These read the files that the other jobs have written."""
    yield "python -c 'import torch'", ["-c", "import torch"]
    yield "cup-unfold --help", ["-m", "unfold", "--help"]
    commands = {
        "reconstruct, short, to TIFF": "reconstruct short/streak.tif --rig short/rig.yaml -o short.tif",
        "reconstruct, long, with report": "reconstruct long/streak.tif --rig long/rig.yaml -o result",
        "fit": "fit long/streak.tif --rig long/rig.yaml --scene front -o fit.json",
        "calibrate": "calibrate long/streak.tif --mask long/mask.tif -o rig.yaml",
        "simulate": "simulate long/truth.tif -o simulated",
        "denoise": "denoise noisy.npy -o denoised.tif",
        "evaluate": "evaluate short/truth.tif --model pnp-tv -o scores",
    }
    for name, arguments in commands.items():
        yield f"cup-unfold {name}", ["-m", "unfold", *arguments.split(), "--overwrite"]


def list_jobs(size: Size) -> Iterator[tuple[str, Job]]:
    yield from list_shot_jobs(size)
    yield from list_image_jobs(size)
    for name in ("quick", "cup-lab"):
        yield from list_training_jobs(name, size.batch_size)
    yield from list_process_jobs()


def measure_job(job: Job) -> tuple[float, float]:
    """Return seconds and megabytes: for a call, above the level before it; for a process, in all."""
    if callable(job):
        with Meter() as meter:
            job()
        return meter.seconds, meter.megabytes
    start_time, peak_bytes = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *job], stdout=subprocess.DEVNULL)
    while process.poll() is None:  # the system's own record of a child's peak starts at its parent's size
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.005)
    assert process.returncode == 0, job
    return time.perf_counter() - start_time, peak_bytes / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--small", action="store_true", help="skip the large inputs")
    arguments = parser.parse_args()
    rows: dict[str, list[str]] = {}
    header = ["feature"]
    for size_name in ["small"] if arguments.small else SIZES:
        header += [f"{size_name}: s", "MB"]
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            for name, job in list_jobs(SIZES[size_name]):
                if arguments.words and not any(word in name for word in arguments.words):
                    continue
                if callable(job) and name not in rows:
                    job()  # imports and weights load once
                seconds, megabytes = measure_job(job)
                rows.setdefault(name, [name]).extend([f"{seconds:.3f}", f"{megabytes:.0f}"])
                print(*rows[name], file=sys.stderr)
    print(Table(describe_machine(), header, list(rows.values())).to_markdown())


if __name__ == "__main__":
    main()
