"""The verdict on whether a mask fits a streak image."""

from dataclasses import replace

import numpy as np
import pytest
from imperfect_rig import DARK_LEVEL, ImperfectRig, crop_image, simulate_shot, simulate_static
from physical_scenes import make_lifetime_map
from simulator import add_noise, make_decaying_discs, make_mask, simulate_streak

import unfold
from unfold import InputError
from unfold.calibration import alignment
from unfold.data.scenes import sample_scene

MASK = make_mask((64, 64), element=3, blur=0.7)
TRUTH = 3000 * make_decaying_discs(24, 64)[0]
WRONG_MASKS = {
    "mirrored across": MASK[:, ::-1],
    "mirrored along": MASK[::-1],
    "inverted": 1 - MASK,
    "random": make_mask((64, 64), seed=1, element=3, blur=0.7),
}


@pytest.mark.parametrize("cause", WRONG_MASKS)
def test_wrong_mask_is_rejected_with_its_cause(rng, cause):
    with pytest.raises(InputError, match=cause):
        unfold.calibrate(add_noise(simulate_streak(TRUTH, MASK), rng), WRONG_MASKS[cause], dark=100)


def test_wrong_mask_gives_warning_when_check_is_off(rng):
    streak = add_noise(simulate_streak(TRUTH, MASK), rng)
    result = unfold.reconstruct(streak, WRONG_MASKS["inverted"], "pnp-tv", dark=100, check_mask=False)
    assert "does not fit" in result.warnings[0]
    assert f"warning: {result.warnings[0]}" in result.summary()


def test_displaced_mask_is_corrected(rng):
    assert unfold.calibrate(
        add_noise(simulate_streak(TRUTH, MASK), rng), np.roll(MASK, 4, 1), dark=100
    ).offset == pytest.approx(-4, abs=0.3)


def test_wrong_sweep_axis_on_whole_sensor_is_rejected():
    images, _ = simulate_shot(ImperfectRig(field_shape=(48, 48), frame_count=20, sweep="right"), "fringes")
    with pytest.raises(InputError, match="sweep"):
        unfold.calibrate(images["streak"], images["static"], dark=DARK_LEVEL, sweep="down")


def test_crop_through_signal_from_outside_mask_is_rejected(rng):
    mask = make_mask((96, 48), element=2)
    streak = add_noise(simulate_streak(np.full((20, 96, 48), 200), mask), rng)
    with pytest.raises(InputError, match="crop"):
        unfold.calibrate(streak[24:91], mask[24:72], dark=100)


def test_shot_too_dim_to_tell_is_accepted_with_warning(rng):
    streak = add_noise(simulate_streak(TRUTH / 3000, MASK), rng)
    result = unfold.reconstruct(streak, WRONG_MASKS["random"], "pnp-tv", dark=100)
    assert "too little" in result.warnings[0]


@pytest.mark.parametrize("seed", range(10))
def test_right_mask_is_accepted_at_any_size_and_brightness(seed):
    rng = np.random.default_rng(seed)
    shape = int(rng.choice([2, 8, 30, 60])), *map(int, rng.integers(12, 80, 2))
    mask = make_mask(shape[1:], seed, int(rng.integers(1, 7)), rng.choice([0, 0.8]))
    signal = simulate_streak(sample_scene("event", shape, seed).numpy(), mask)
    rig = unfold.calibrate(add_noise(signal * 10 ** rng.uniform(1, 4.7) / signal.max(), rng), mask, dark=100)
    assert abs(rig.offset) < 1


def test_files_of_another_lab_accept_only_their_mask(shared):
    streak = shared / "streak" / "test_simulation.mat"
    mask = unfold.read_image(streak.with_name("experiment_mask.mat")).pixels
    assert unfold.calibrate(streak, mask, sweep="right").offset == 0
    with pytest.raises(InputError, match="mirrored"):
        unfold.calibrate(streak, mask[:, ::-1], sweep="right")


@pytest.mark.parametrize("seed", [8049, 8069])
def test_small_sharp_sources_are_aligned_by_their_onset(seed):
    rig = ImperfectRig((64, 72), 44, 3.2, mask_seed=seed, noise_correlation=1, offset=2.6, tilt=-1, magnification=1.01)
    images, _ = simulate_shot(rig, lambda rng, shape: make_lifetime_map(rng, shape)[0], seed)
    assert unfold.calibrate(images["streak"], images["static"], dark=DARK_LEVEL).offset == pytest.approx(2.6, abs=0.4)
    with pytest.raises(unfold.InputError, match="mask"):
        unfold.calibrate(images["streak"], images["static"][:, ::-1], dark=DARK_LEVEL)


def test_thin_front_along_the_sweep_is_not_rejected(monkeypatch):
    rig = ImperfectRig((68, 74), 53, 3, 0.53, 28, noise_correlation=1, tilt=-2.94, rotation=0.92, peak_counts=6000)
    images, _ = simulate_shot(rig, "front", seed=28)
    assert unfold.calibrate(images["streak"], images["static"], dark=DARK_LEVEL).tilt == pytest.approx(-2.94, abs=1)
    monkeypatch.setattr(alignment, "compute_complexity_ratio", lambda *_: 1.3)
    with pytest.raises(InputError, match="no better"):  # the first test alone does reject it
        unfold.calibrate(images["streak"], images["static"], dark=DARK_LEVEL)


def test_wrong_mask_that_fits_parts_of_a_front_by_chance_is_rejected(monkeypatch, rng):
    rig = ImperfectRig((76, 70), 64, mask_seed=13007, cropped=True, noise_correlation=1, peak_counts=15000)
    streak = simulate_shot(rig, "front", seed=13007)[0]["streak"]
    wrong = crop_image(rig, simulate_static(replace(rig, mask_seed=13507), rng), 76)
    with pytest.raises(InputError, match="no better"):
        unfold.calibrate(streak, wrong, dark=DARK_LEVEL)
    monkeypatch.setattr(alignment, "compute_complexity_ratio", lambda *_: 1.3)
    assert unfold.calibrate(streak, wrong, dark=DARK_LEVEL).offset == 0  # the first test alone accepts it


def simulate_short_shot(scene, seed):
    """Return the streak image of a short event on a whole sensor, its static image, and that of another mask."""
    rng = np.random.default_rng(seed)
    rig = ImperfectRig(
        field_shape=tuple(2 * rng.integers(32, 40, 2)),
        frame_count=int(rng.choice([8, 8, 16])),
        element_size=float(rng.choice([2, 2.5, 3, 4])),
        mask_seed=seed,
        peak_counts=10 ** rng.uniform(2.8, 4.4),
        noise_correlation=float(rng.choice([0, 1])),
        tilt=rng.uniform(-2, 2),
        rotation=0.5,
        magnification=1.01,
    )
    images, _ = simulate_shot(rig, scene, seed)
    return images["streak"], images["static"], simulate_static(replace(rig, mask_seed=seed + 500), rng)


@pytest.mark.parametrize(("scene", "seed"), [("decay", 22000), ("front", 22029)])
def test_short_event_accepts_only_its_mask(scene, seed):
    streak, static, wrong = simulate_short_shot(scene, seed)
    assert abs(unfold.calibrate(streak, static, dark=DARK_LEVEL).offset) < 1
    with pytest.raises(InputError, match="mask"):
        unfold.calibrate(streak, wrong, dark=DARK_LEVEL)
