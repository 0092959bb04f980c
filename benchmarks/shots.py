"""Inputs for the benchmarks, of a type of scene that no model was trained or tuned on."""

from pathlib import Path

from unfold.config.data import MaskConfig
from unfold.data.canvas import RandomSampler
from unfold.data.masks import sample_mask
from unfold.data.scenes import sample_scene
from unfold.evaluation.simulation import Simulation, create_rig, simulate_shot


def make_shot(shape: tuple[int, int, int], directory: Path | None = None, seed: int = 900) -> Simulation:
    """Return a shot: noisy through a grey mask if it is long, else clean through a binary one."""
    truth, is_long = sample_scene("cavitation", shape, seed).numpy(), shape[0] > 10
    mask = sample_mask(RandomSampler(900), *shape[1:], MaskConfig(element=(2, 2), grey=1)) if is_long else None
    shot = simulate_shot(truth, create_rig(truth, mask), peak=30_000 if is_long else None)
    if directory:
        shot.save(directory)
    return shot
