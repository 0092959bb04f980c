"""A first reconstruction, from nothing but the package."""

import time
from pathlib import Path

from unfold.config.data import MaskConfig
from unfold.data.canvas import RandomSampler
from unfold.data.masks import sample_mask
from unfold.data.scenes import sample_scene
from unfold.evaluation.metrics import compute_psnr
from unfold.evaluation.plots import plot_frames
from unfold.evaluation.simulation import create_rig, simulate_shot
from unfold.inference.reconstruction import reconstruct
from unfold.inference.runtime import choose_device, get_cached_model
from unfold.io.atomic import atomic_write

MODELS = ("pnp-ffdnet", "cup-lab")


def run_demo(figure_path: Path) -> str:
    """Reconstruct a simulated discharge with each of `MODELS`, write the figure, and return a line per model.

    No model was trained on this type of scene. The mask is grey and the detector noisy.
    """
    truth = sample_scene("discharge", (32, 96, 96), 0).numpy()
    mask = sample_mask(RandomSampler(0), 96, 96, MaskConfig(element=(2, 2), grey=1))
    shot = simulate_shot(truth, create_rig(truth, mask), peak=20_000)
    videos = {}
    for model in MODELS:
        get_cached_model(model, None, choose_device(), "auto")  # keeps loading out of the time
        start_time = time.perf_counter()
        video = reconstruct(shot.streak, rig=shot.rig, model=model).video
        seconds = time.perf_counter() - start_time
        videos[f"{model}: {compute_psnr(video, shot.truth):.1f} dB in {seconds:.2f} s"] = video
    with atomic_write(figure_path) as temporary_path:
        plot_frames(temporary_path, {"truth: 4 of 32 frames": shot.truth} | videos, shot.truth.max(), shot.streak)
    return "\n".join(videos)
