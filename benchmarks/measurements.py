"""The tables of docs/measurements.md: fits and maps against the truth, on the tests' independent simulator.

    python benchmarks/measurements.py [fits] [maps] [speed]

Every shot has its own random scene, mask, noise and misalignment, and calibrates itself.
"""

import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

import unfold

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import physical_scenes as scenes
from imperfect_rig import DARK_LEVEL, ImperfectRig, simulate_shot

FIT_SHOT_COUNT, MAP_SHOT_COUNT = 100, 4
FIRST_SEED = 2000  # the error factor was set on the shots from 1000
# The label, the model, the scene, and the parameter that is checked.
FIT_CASES = [
    ("pulse", "pulse", scenes.make_pulse, "speed"),
    ("bright front", "front", scenes.make_front, "speed"),
    ("fringes", "fringes", scenes.make_fringes, "shift"),
    ("decay", "decay", scenes.make_decay, "lifetime"),
    ("shadow front", "front", partial(scenes.make_front, shadow=True), "speed"),
    ("pulse", "pulse", scenes.make_pulse, "speed"),
    ("planar front", "front", partial(scenes.make_front, planar=True), "speed"),
    ("fringes", "fringes", scenes.make_fringes, "shift"),
    ("decay", "decay", scenes.make_decay, "lifetime"),
    ("blast wave", "front", partial(scenes.make_front, exponent=0.5), "exponent"),
]
# Frames, side and model. The first case also pays for the imports; a decay is the slowest case of the report.
SPEED_CASES = [(48, 72, "pulse"), (48, 72, "front"), (48, 72, "fringes"), (48, 72, "decay"), (300, 256, "decay")]


def sample_rig(seed: int, is_misaligned: bool) -> ImperfectRig:
    """Return a random rig: aligned and cropped, or misaligned on a whole sensor with defects."""
    rng = np.random.default_rng([seed, 2])
    settings = {
        "element_size": rng.uniform(2.2, 3.4),
        "peak_counts": rng.uniform(3000, 10000),
        "gain": rng.uniform(10, 18),
        "noise_correlation": rng.uniform(0.5, 1.1),
    }
    if is_misaligned:
        settings |= {
            "offset": rng.uniform(-3, 3),
            "tilt": rng.uniform(-1.5, 1.5),
            "rotation": rng.uniform(-0.5, 0.5),
            "magnification": rng.uniform(0.988, 1.012),
            "background_level": rng.uniform(0, 30),
            "hot_pixel_count": 15,
            "cosmic_ray_count": 1,
        }
    return ImperfectRig((64, 72), 44, mask_seed=seed, cropped=not is_misaligned, **settings)


def measure_fits() -> None:
    """Print, for each scene, the error of its main parameter and how often two standard errors hold the truth."""
    rows = defaultdict(list)
    for index in range(FIT_SHOT_COUNT):
        label, model, make_scene, name = FIT_CASES[index % len(FIT_CASES)]
        rig = sample_rig(FIRST_SEED + index, is_misaligned=index // len(FIT_CASES) % 2 == 1)
        try:
            result, truth, _ = scenes.reconstruct_scene(rig, make_scene, FIRST_SEED + index)
        except unfold.InputError as rejection:  # counts as a miss
            rows[f"{label}: {name}"].append((np.inf, np.inf, False, True))
            print(index, label, rejection, file=sys.stderr)
            continue
        fit = unfold.fit_scene(result, model)
        deviation, error = abs(np.ravel(fit.parameters[name])[0] - truth[name]), np.ravel(fit.errors[name])[0]
        row = deviation / abs(truth[name]), error / abs(truth[name]), deviation <= 2 * error, not fit.describes_shot
        rows[f"{label}: {name}"].append(row)
        print(index, label, np.round(row, 4), file=sys.stderr)
    rows["all"] = [row for group in rows.values() for row in group]
    print("| scene | shots | median error | median standard error | within two | rejected, or a poor fit |")
    for label, group in rows.items():
        deviations, errors, is_covered, is_poor = np.array(group).T
        medians = f"{100 * np.median(deviations):.2f} % | {100 * np.median(errors):.2f} %"
        print(f"| {label} | {len(group)} | {medians} | {is_covered.sum():.0f} | {is_poor.sum():.0f} |")


def measure_maps() -> None:
    """Print the errors of the lifetime map, and how often its intervals hold the truth."""
    print("| scene | median error | from the video alone | median half-width | intervals that hold the truth |")
    for layout in "cells", "inclusions", "gradient":
        pixels = []
        for seed in range(FIRST_SEED, FIRST_SEED + MAP_SHOT_COUNT):
            make_scene = partial(scenes.make_lifetime_map, layout=layout)
            try:
                result, truth, _ = scenes.reconstruct_scene(sample_rig(seed, seed % 2 == 1), make_scene, seed)
            except unfold.InputError as rejection:
                print(f"{layout}, seed {seed}, is left out: {rejection}")
                continue
            maps, expected = unfold.time_maps(result), truth["lifetime"]
            estimates = np.stack([maps.lifetime, unfold.time_maps(result.video).lifetime, maps.lifetime_error])
            top, left = np.subtract(maps.peak.shape, expected.shape) // 2
            ratios = estimates[:, top : top + expected.shape[0], left : left + expected.shape[1]] / expected
            pixels.append(ratios[:, np.isfinite(expected)])
        fitted, from_video, half_widths = np.concatenate(pixels, 1)
        medians = [np.nanmedian(values) for values in (abs(fitted - 1), abs(from_video - 1), half_widths)]
        fractions = [*medians, np.mean(abs(fitted - 1) <= half_widths)]
        print(f"| {layout} | {' | '.join(f'{100 * fraction:.1f} %' for fraction in fractions)} |")


def measure_speed() -> None:
    """Print the CPU time of a fit and of the report, as multiples of the reconstruction's."""
    print("| shot | scene | reconstruction | fit | maps, errors and report |")
    for frame_count, side, model in SPEED_CASES:
        rig = ImperfectRig((side, side), frame_count, cropped=True, noise_correlation=0.8)
        render, _ = getattr(scenes, f"make_{model}")(np.random.default_rng(FIRST_SEED), (frame_count, side, side))
        images, _ = simulate_shot(rig, lambda rng, shape, render=render: render)
        clock = [time.process_time()]
        result = unfold.reconstruct(images["streak"], images["static"], dark=DARK_LEVEL, progress=False)
        clock.append(time.process_time())
        fit = unfold.fit_scene(result, model)
        clock.append(time.process_time())
        with tempfile.TemporaryDirectory() as directory:
            unfold.write_report(result, Path(directory, "report.html"))
        base, fitting, reporting = np.diff([*clock, time.process_time()])
        times = f"{base:.1f} s | {fitting / base:.2f} | {reporting / base:.2f}"
        print(f"| {frame_count} x {side} x {side} | {model} | {times} |", *fit.warnings, flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["fits", "maps", "speed"]:
        {"fits": measure_fits, "maps": measure_maps, "speed": measure_speed}[part]()
