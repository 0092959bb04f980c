"""The tables of docs/deep-shots.md: what the steady components and the binning change, on generated scenes.

OMP_NUM_THREADS=1 python benchmarks/deep_shots.py
"""

import copy
import time

import numpy as np
import torch
from torch import Tensor

import unfold
from unfold.config.data import MaskConfig
from unfold.data.canvas import RandomSampler
from unfold.data.masks import sample_mask
from unfold.data.scenes import sample_scene
from unfold.evaluation.metrics import compute_psnr
from unfold.inference.strips import solve
from unfold.initializers.spline import SplineInitializer

SCENE_TYPES = "pulse", "oscillation", "decay", "backlit", "still"
SPLINE_SHAPE, SPLINE_SCENE_COUNT, BINNING_SHAPES = (48, 64, 48), 8, [(200, 192, 48), (400, 256, 48)]
DETECTOR, PEAK_COUNTS, FIRST_SEED = unfold.Detector(16, 5), 30_000, 500


def simulate_scene(scene_type: str, shape: tuple[int, int, int], seed: int) -> tuple[unfold.Shot, Tensor]:
    """Return a noisy shot through a grey mask, and its video in counts."""
    video = sample_scene("pulse" if scene_type == "backlit" else scene_type, shape, seed)
    if scene_type == "backlit":
        video = 1 - 0.9 * video
    elif scene_type == "still":
        video = video[:1].expand(shape)
    mask = sample_mask(RandomSampler(seed), *shape[1:], MaskConfig(element=(1, 3), grey=1))
    operator = unfold.CUPOperator(mask, shape[0])
    video = video * PEAK_COUNTS / operator(video[None]).max()
    streak = DETECTOR.add_noise(operator(video[None]), torch.Generator().manual_seed(seed))
    return unfold.Shot.of(operator, streak, DETECTOR), video


def compare_spline_fits() -> None:
    """Print the mean PSNR of each fit, and the worst difference on one scene."""
    for scene_type in SCENE_TYPES:
        scores = []
        for seed in range(FIRST_SEED, FIRST_SEED + SPLINE_SCENE_COUNT):
            shot, truth = simulate_scene(scene_type, SPLINE_SHAPE, seed)
            videos = [SplineInitializer(steady)(shot).render()[0] * shot.scale[0] for steady in (False, True)]
            scores.append([compute_psnr(video.numpy(), truth.numpy()) for video in videos])
        plain, steady = np.mean(scores, 0)
        print(f"{scene_type}: {plain:.1f} dB, steady {steady:.1f} dB, worst {np.diff(scores).min():+.1f}", flush=True)


def compare_binning(shape: tuple[int, int, int]) -> None:
    """Print the PSNR and the CPU time of cup-lab at full resolution and coarse to fine."""
    binned = unfold.load_model("cup-lab").eval()
    unbinned = copy.deepcopy(binned)
    unbinned.config = binned.config.model_copy(update={"max_solved_frames": None})
    for index, scene_type in enumerate(SCENE_TYPES):
        shot, truth = simulate_scene(scene_type, shape, FIRST_SEED + index)
        for name, solver in {"unbinned": unbinned, "binned": binned}.items():
            start_time = time.process_time()
            psnr = compute_psnr(solve(solver, shot, progress=False).numpy(), truth.numpy())
            print(f"{shape} {scene_type} {name}: {psnr:.1f} dB, {time.process_time() - start_time:.1f} s", flush=True)


if __name__ == "__main__":
    compare_spline_fits()
    for binning_shape in BINNING_SHAPES:
        compare_binning(binning_shape)
