"""Calibration on the simulated rig of tests/imperfect_rig.py.

tolerance   dB lost to each imperfection, against the same scene on a perfect, cropped rig
verdict     how 200 shots are judged, half of them with a wrong mask
speed       CPU time of calibration, over that of the reconstruction
"""

import argparse
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

import unfold
from unfold.calibration.pipeline import calibrate_measurement
from unfold.calibration.rig import assemble_rig
from unfold.inference.solving import reconstruct_video

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from imperfect_rig import DARK_LEVEL, ImperfectRig, align_to_truth, crop_image, simulate_shot, simulate_static
from simulator import psnr

SCENES = ("spot", "decay", "front", "fringes", "shadow")
FIRST_SEED = 14000
BASE_RIG = ImperfectRig(element_size=3, noise_correlation=0.9, mask_seed=50)
ORDINARY = {"tilt": 1.5, "rotation": -0.5, "magnification": 1.015, "hot_pixel_count": 20, "background_level": 30}
IMPERFECTIONS = {
    "none (whole sensor)": {},
    "offset of 7.4 pixels": {"offset": 7.4},
    "tilt of 5 degrees": {"tilt": 5},
    "rotation of 1.5 degrees": {"rotation": 1.5},
    "magnification of 0.97": {"magnification": 0.97},
    "tilt of 1, ripple of 0.25 pixels": {"tilt": 1, "distortion": 0.25},
    "defocus of 1 pixel": {"defocus": 1},
    "40 hot pixels, 3 cosmic rays": {"hot_pixel_count": 40, "cosmic_ray_count": 3},
    "level of -2 %, glow of 3 %": {"background_level": -160, "background_glow": 240},
}


def score_shot(rig: ImperfectRig, scene: str) -> float:
    images, truth = simulate_shot(rig, scene, seed=50)
    try:
        result = unfold.reconstruct(images["streak"], images["static"], dark=DARK_LEVEL)
    except unfold.InputError:
        return np.nan
    return psnr(align_to_truth(result, truth), truth)


def measure_tolerance() -> None:
    references = np.array([score_shot(replace(BASE_RIG, cropped=True), scene) for scene in SCENES])
    print("reference", dict(zip(SCENES, references.round(1).tolist(), strict=True)))
    for name, changes in IMPERFECTIONS.items():
        losses = references - [score_shot(replace(BASE_RIG, **changes), scene) for scene in SCENES]
        print(f"{name:32} mean {losses.mean():5.2f}  worst {losses.max():5.2f}", losses.round(1), flush=True)


def measure_verdict(start: int = 0, stop: int = 100) -> None:
    outcomes: Counter[tuple[str, str]] = Counter()
    for seed in range(FIRST_SEED + start, FIRST_SEED + stop):
        rng = np.random.default_rng(seed)
        rig = ImperfectRig(
            field_shape=tuple(2 * rng.integers(32, 45, 2)),
            frame_count=int(rng.choice([8, 16, 32, 48, 64])),
            element_size=float(rng.choice([2, 2.5, 3, 4])),
            mask_seed=seed,
            peak_counts=10 ** rng.uniform(3.3, 4.4),
            noise_correlation=float(rng.choice([0, 1])),
            cropped=bool(seed % 3),
            **({} if seed % 3 else ORDINARY),
        )
        images, _ = simulate_shot(rig, SCENES[seed % len(SCENES)], seed)
        # Half of the wrong masks are unrelated, and half are the right one, mirrored.
        wrong = np.flip(images["static"], seed % 4 // 2)
        if seed % 2:
            wrong = simulate_static(replace(rig, mask_seed=seed + 500), rng)
            wrong = crop_image(rig, wrong, rig.field_shape[0]) if rig.cropped else wrong
        for kind, mask in (("right", images["static"]), ("wrong", wrong)):
            try:
                measurement = calibrate_measurement(
                    images["streak"], assemble_rig(mask, None, {"dark": DARK_LEVEL}), None, None, True
                )
                outcome = "accepted with a warning" if measurement.metadata["warnings"] else "accepted"
            except unfold.InputError:
                outcome = "refused"
            outcomes[kind, outcome] += 1
            if outcome != ("accepted" if kind == "right" else "refused"):
                print(
                    f"seed {seed}, {SCENES[seed % len(SCENES)]}, {rig.frame_count} frames: {kind} mask {outcome}",
                    flush=True,
                )
    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"{kind} mask {outcome}: {count}")


def measure_speed() -> None:
    solver = unfold.load_model("cup-lab")
    for frames, side, scene in ((48, 72, "shadow"), (48, 72, "fringes"), (48, 72, "decay"), (300, 256, "decay")):
        rig = replace(BASE_RIG, field_shape=(side, side), frame_count=frames, **ORDINARY)
        images, _ = simulate_shot(rig, scene, seed=50)
        settings, seconds = assemble_rig(images["static"], None, {"dark": DARK_LEVEL}), []
        for _ in range(2):  # from the shot itself, then with the rig that this gave
            start = time.process_time()
            measurement = calibrate_measurement(images["streak"], settings, None, None, True)
            seconds.append(time.process_time() - start)
            settings = measurement.rig
        start = time.process_time()
        reconstruct_video(solver, measurement, progress=False)
        own, stored = np.array(seconds) / (time.process_time() - start)
        print(
            f"{frames} x {side} x {side}, {scene}: from the shot {own:.2f}, with a rig file {stored:.2f}",
            settings.get_geometry(),
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["tolerance", "verdict", "speed"])
    parser.add_argument("shots", type=int, nargs="*", help="verdict: the first shot and the stop, of 100")
    arguments = parser.parse_args()
    {"tolerance": measure_tolerance, "verdict": measure_verdict, "speed": measure_speed}[arguments.task](
        *arguments.shots
    )
