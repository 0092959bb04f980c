"""The time, memory and quality of a reconstruction of 1500 frames of 512 × 512.

OMP_NUM_THREADS=1 python benchmarks/full_size.py [--model cup-lab] [--baseline pnp-tv] [--cache DIRECTORY]

Simulating the shot takes about 10 GB, so the reconstruction runs in a process of its own.
"""

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile
from shots import make_shot

import unfold
from unfold.evaluation.meter import Meter
from unfold.evaluation.metrics import compute_psnr

SHAPE, STRIP_WIDTH = (1500, 512, 512), 24


def measure_reconstruction(directory: Path, model: str, baseline: str | None) -> None:
    """Print the figures of `model`, and those of `baseline` on the two scored strips alone."""
    start_time = time.process_time()
    with Meter() as meter:
        video = unfold.reconstruct(directory / "streak.tif", rig=directory / "rig.yaml", model=model).video
    cpu_seconds = time.process_time() - start_time
    print(f"{meter.seconds:.0f} s, {cpu_seconds:.0f} CPU-s, at most {meter.total_megabytes:.0f} MB", flush=True)

    truth, streak, mask = (tifffile.imread(directory / f"{name}.tif") for name in ("truth", "streak", "mask"))
    change = np.convolve(truth[::10].var(0).sum(0), np.ones(STRIP_WIDTH), "valid")
    for name, left in {"the middle strip": len(change) // 2, "the strip that changes most": change.argmax()}.items():
        strip = np.s_[..., left : left + STRIP_WIDTH]
        print(f"{name}: {model} {compute_psnr(video[strip], truth[strip]):.2f} dB", flush=True)
        if baseline:
            baseline_video = unfold.reconstruct(streak[strip], mask[strip], baseline, check_mask=False).video
            print(f"{name}: {baseline} {compute_psnr(baseline_video, truth[strip]):.2f} dB", flush=True)


def main() -> None:
    """Simulate the shot unless it is cached, and measure."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="cup-lab")
    parser.add_argument("--baseline", help="a second model, which solves only the scored strips")
    parser.add_argument("--cache", type=Path, help="a directory that keeps the simulated shot between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.cache or Path(temporary_directory, "shot")
        if not (directory / "rig.yaml").exists():
            make_shot(SHAPE, directory)
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=measure_reconstruction, args=[directory, arguments.model, arguments.baseline])
        process.start()
        process.join()
    raise SystemExit(process.exitcode)


if __name__ == "__main__":
    main()
