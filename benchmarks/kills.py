"""Kill a training run and a batch twenty times each, at random moments, and compare them with undisturbed ones.

python benchmarks/kills.py [KILL_COUNT]
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
from shots import make_shot

import unfold
from unfold.io.write_image import write_image
from unfold.weights.identity import hash_weights

KILL_COUNT = int(sys.argv[1]) if len(sys.argv) > 1 else 20
TRAIN = (
    f"train quick --set train.steps={10 * KILL_COUNT} --set train.validate_every=1 --set train.validation_batches=1 "
)
TRAIN += "--set data.batch=1 --set validation.height=16 --set model.iterations=2 --set train.output={}"
BATCH = "reconstruct shots --rig shot/rig.yaml --model pnp-tv --no-report --format tif --format h5 -o {}"
READERS: dict[str, Callable[[Path], object]] = {
    ".ckpt": lambda path: torch.load(path, weights_only=True),
    ".safetensors": unfold.load_model,
    ".tif": unfold.load_result,
    ".h5": unfold.load_result,
    ".json": lambda path: json.loads(path.read_text()),
}


def start_command(command: str, directory: str) -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-m", "unfold", *command.format(directory).split()], stdout=subprocess.DEVNULL
    )


def list_results(directory: str) -> dict[Path, int]:
    """Return the modification time of each file outside the staging directories."""
    paths = (path for path in Path(directory).rglob("*") if path.suffix in READERS and ".partial" not in str(path))
    return {path: path.stat().st_mtime_ns for path in paths}


def wait_for_progress(process: subprocess.Popen, directory: str, before: dict[Path, int]) -> None:
    while process.poll() is None:
        try:
            if list_results(directory) != before:
                return
        except FileNotFoundError:  # a staging directory was removed while it was listed
            continue
        time.sleep(0.02)


def run_with_kills(command: str, directory: str) -> None:
    assert start_command(command, f"reference-{directory}").wait() == 0
    for _ in range(KILL_COUNT):
        before, process = list_results(directory), start_command(command, directory)
        wait_for_progress(process, directory, before)
        time.sleep(random.uniform(0, 0.3))
        assert process.poll() is None, "the work ended before the kill"
        process.kill()
        process.wait()
        assert before.keys() <= list_results(directory).keys()
        for path in list_results(directory):
            READERS[path.suffix](path)
    assert start_command(command, directory).wait() == 0


def main() -> None:
    run_with_kills(TRAIN, "run")
    unfold.load_config("run/config.yaml")
    models = (unfold.load_model(Path(directory, "model.safetensors")) for directory in ("run", "reference-run"))
    assert len(set(map(hash_weights, models))) == 1
    print(f"training: the same weights after {KILL_COUNT} kills")

    streak = make_shot((8, 48, 48), Path("shot")).streak
    Path("shots").mkdir()
    for index in range(8 * KILL_COUNT):
        write_image(Path(f"shots/{index}.tif"), streak * (1 + index))
    run_with_kills(BATCH, "videos")
    for path in list_results("reference-videos"):
        if path.suffix != ".json":
            videos = (unfold.load_result(file).video for file in (path, Path("videos", *path.parts[1:])))
            assert np.array_equal(*videos)
    print(f"batch: the same videos after {KILL_COUNT} kills")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        main()
