"""What `cup-lab` gains on a scene type that it has never seen, with and without the true videos.

python benchmarks/adaptation.py fine-tune --minutes 20
python benchmarks/adaptation.py self-supervised --minutes 20

Both train with the shipped config of that name. The gain is measured through `unfold.reconstruct`: on the test split of
200 videos, or on the 50 shots that the model was adapted to. The rig has a grey mask and a noisy detector.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import unfold
from unfold.config.data import MaskConfig
from unfold.config.loading import parse_assignments
from unfold.data.canvas import RandomSampler
from unfold.data.masks import sample_mask
from unfold.data.scenes import sample_scene
from unfold.evaluation.metrics import compute_psnr
from unfold.physics.simulation import Exposure, simulate_measurement

SEED = 2024
VIDEO_COUNTS = {"fine-tune": 200, "self-supervised": 50}
PEAK_COUNTS, GAIN, READ_NOISE = 20_000, 16, 5
CALIBRATION = {"offset": 0, "tilt": 0, "rotation": 0, "magnification": 1, "defocus": 0, "noise_correlation": 0}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config", choices=VIDEO_COUNTS)
    parser.add_argument("--minutes", type=float, default=20, help="The time budget of training.")
    parser.add_argument("--scene", default="rotor", help="The scene type.")
    parser.add_argument("--shape", type=int, nargs=3, default=(32, 48, 48), metavar=("T", "H", "W"))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="Change a key of the config.")
    return parser.parse_args()


def write_data(directory: Path, scene_type: str, shape: tuple[int, int, int], count: int) -> dict[str, np.ndarray]:
    """Write a rig file, videos and their shots; return each video in counts, by the name of its files."""
    mask = sample_mask(RandomSampler(SEED), shape[1], shape[2], MaskConfig(element=2, grey=1))
    mask /= mask.max()
    unfold.Rig(mask=mask.numpy(), gain=GAIN, read_noise=READ_NOISE, **CALIBRATION).save(directory / "rig.yaml")
    operator, videos = unfold.CUPOperator(mask, shape[0]), {}
    for name in ("videos", "shots"):
        (directory / name).mkdir()
    for index in range(count):
        video, name = sample_scene(scene_type, shape, SEED, index), f"{index}.npy"
        exposure = Exposure(PEAK_COUNTS, [unfold.Detector(GAIN, READ_NOISE)], index)
        streak, factor = simulate_measurement(operator, video[None], [exposure])
        videos[name] = (video * factor).numpy()
        np.save(directory / "videos" / name, videos[name])
        np.save(directory / "shots" / name, streak[0].numpy())
    return videos


def score_model(model: str | Path, directory: Path, videos: dict[str, np.ndarray]) -> np.ndarray:
    options = {"model": unfold.load_model(model), "rig": directory / "rig.yaml", "check_mask": False, "progress": False}
    results = (unfold.reconstruct(directory / "shots" / name, **options) for name in videos)
    return np.array([compute_psnr(result.video, truth) for result, truth in zip(results, videos.values(), strict=True)])


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        videos = write_data(directory, arguments.scene, tuple(arguments.shape), VIDEO_COUNTS[arguments.config])
        source = "videos" if arguments.config == "fine-tune" else "shots"
        overrides = {f"data.{source}": str(directory / source), "data.rig": str(directory / "rig.yaml")}
        overrides |= {"train.minutes": arguments.minutes} | parse_assignments(arguments.set)
        config = unfold.load_config(arguments.config, overrides)
        start = time.process_time()
        result = unfold.train(config, directory / "run", progress=False)
        cpu_minutes = (time.process_time() - start) / 60
        log = (directory / "run" / "metrics.csv").read_text().splitlines()
        print(*(row for row in log if "val/psnr" in row or "val/held_out" in row), sep="\n")
        if source == "videos":
            test_files = json.loads((directory / "run" / "split.json").read_text())["test"]
            videos = {Path(path).name: videos[Path(path).name] for path in test_files}
        before, after = (score_model(model, directory, videos) for model in (config.train.init, result.checkpoint))
    step_count, gains = config.train.steps - result.steps_left, after - before
    print(f"{step_count} steps in {cpu_minutes:.1f} CPU minutes on {torch.get_num_threads()} threads")
    print(f"kept the weights of step {result.checkpoint_step}")
    print(f"{len(gains)} shots: {before.mean():.2f} dB before, {after.mean():.2f} dB after")
    print(f"gain: {gains.mean():.2f} ± {gains.std(ddof=1) / len(gains) ** 0.5:.2f} dB (standard error)")


if __name__ == "__main__":
    main()
