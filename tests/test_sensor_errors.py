"""Defects, background and noise."""

from dataclasses import replace

import numpy as np
import pytest
from imperfect_rig import DARK_LEVEL, ImperfectRig, simulate_shot
from scipy import ndimage
from simulator import add_noise, make_decaying_discs, make_mask, psnr, simulate_streak

import unfold
from unfold.calibration.background import estimate_background
from unfold.calibration.defects import _filter_median
from unfold.calibration.pipeline import calibrate_measurement
from unfold.calibration.rig import assemble_rig
from unfold.calibration.sensor import subtract_dark
from unfold.data.scenes import sample_scene
from unfold.numerics.tensors import to_tensor

MASK = make_mask((48, 48), element=2, blur=0.6)
TRUTH = 800 * make_decaying_discs(20, 48)[0]
RIG = ImperfectRig(field_shape=(48, 56), frame_count=24)


def measure(streak, mask, **settings):
    return calibrate_measurement(streak, assemble_rig(mask, None, settings), None, None, True)


def test_median_filter_equals_that_of_scipy(rng):
    image = rng.normal(size=(9, 13))
    np.testing.assert_array_equal(_filter_median(image), ndimage.median_filter(image, 3, mode="mirror"))


@pytest.mark.parametrize(
    ("index", "value", "count"),
    [
        (np.s_[25, 12], 60000, 1),
        (np.s_[[30, 31, 32], [20, 21, 22]], 20000, 3),
        (np.s_[25, 12], np.nan, 1),
        (np.s_[:, 13], 0, 67),
        (np.s_[24, :], 0, 48),
        (np.s_[30:36, 20], 60000, 6),
    ],
    ids=["hot pixel", "cosmic ray", "NaN", "dead column", "dead row", "track along the sweep"],
)
def test_defects_are_counted_and_left_out(rng, index, value, count):
    streak = add_noise(simulate_streak(TRUTH, MASK), rng).astype(float)
    intact = unfold.reconstruct(streak, MASK, "pnp-tv", dark=100)
    streak[index] = value
    result = unfold.reconstruct(streak, MASK, "pnp-tv", dark=100)
    assert (intact.record["defective_pixels"], result.record["defective_pixels"]) == (0, count)
    assert psnr(result.video, TRUTH) > psnr(intact.video, TRUTH) - 0.3


@pytest.mark.parametrize("seed", range(12))
def test_clean_shot_is_not_changed(seed):
    rng = np.random.default_rng(seed)
    shape = int(rng.choice([3, 8, 14])), *map(int, rng.integers(40, 80, 2))
    mask = make_mask(shape[1:], seed, element=1 + seed % 3 // 2)
    streak = simulate_streak(sample_scene(["layers", "event"][seed % 2], shape, seed).numpy(), mask).astype(np.float32)
    measurement = measure(streak, mask)
    np.testing.assert_array_equal(measurement.views[0].image, streak)
    np.testing.assert_array_equal(measurement.views[0].view.mask, mask)
    assert measurement.views[0].valid.all()
    assert measurement.metadata["warnings"] == []


@pytest.mark.parametrize(("scene", "tolerance"), [("decay", 2), ("fringes", 60)])
@pytest.mark.parametrize("dark_error", [-DARK_LEVEL, 500])
def test_wrong_dark_level_is_corrected_on_cropped_shot(scene, tolerance, dark_error):
    images, _ = simulate_shot(replace(RIG, cropped=True), scene, seed=1)
    mask = (images["static"] - DARK_LEVEL) / 25000
    measurement = measure(images["streak"], mask, dark=DARK_LEVEL + dark_error)
    assert measurement.metadata["background"] == pytest.approx(-dark_error, abs=tolerance)


@pytest.mark.parametrize("scene", ["spot", "shadow"])
def test_glow_is_removed_also_under_signal(scene):
    images, _ = simulate_shot(replace(RIG, background_glow=200), scene)
    rows, columns = np.indices(RIG.sensor_shape) / np.reshape(RIG.sensor_shape, (2, 1, 1))
    glow = 200 * np.exp(-((rows - 0.45) ** 2 / 0.15 + (columns - 0.55) ** 2 / 0.25))
    signal = to_tensor(images["streak"] - DARK_LEVEL)
    background = estimate_background(signal, flat_field=0 * signal).numpy()
    assert np.abs(background - glow).mean() < 10


@pytest.mark.parametrize("seed", [3, 47, 91, 130, 147, 185, 196])  # a smooth surface fits the troughs of these
def test_troughs_of_fringes_are_not_taken_for_a_glow(seed):
    rig = ImperfectRig((52, 60), 40, 4, 0.8, mask_seed=seed, cropped=True, peak_counts=2000)
    images, _ = simulate_shot(rig, "fringes", seed)
    measurement = measure(images["streak"], images["static"], dark=DARK_LEVEL)
    assert abs(measurement.metadata["background"]) < 0.03 * rig.peak_counts


@pytest.mark.parametrize(("pattern", "dark_noise"), [(0, 5), (5, 5), (20, 5), (5, 0)])
def test_dark_frame_removes_its_fixed_pattern_and_adds_little_noise(rng, pattern, dark_noise):
    level = 100 + rng.normal(0, pattern, (120, 90))
    signal = np.pad(rng.uniform(0, 3000, (80, 60)), ((20, 20), (15, 15)))
    level[rng.integers(120, size=10), rng.integers(90, size=10)] += 4000
    pixels, dark = level + signal + rng.normal(0, 5, level.shape), level + rng.normal(0, dark_noise, level.shape)
    counts, defective = subtract_dark(pixels, dark, "the image")
    wiener_variance = 5**2 + (pattern * dark_noise) ** 2 / (pattern**2 + dark_noise**2)
    assert (counts - signal)[~defective].std() < 1.06 * wiener_variance**0.5


@pytest.mark.parametrize("correlation", [0, 0.8, 1.2])
def test_noise_parameters_hold_under_amplifier_blur_and_at_any_scale(correlation):
    images, _ = simulate_shot(replace(RIG, noise_correlation=correlation), "shadow", seed=2)
    mask = (images["static"] - DARK_LEVEL).clip(0) / 25000
    rig, scaled = (unfold.calibrate(images["streak"] * scale, mask, dark=DARK_LEVEL * scale) for scale in (1.0, 1e-6))
    assert rig.noise_correlation == pytest.approx(correlation, abs=0.15)
    assert 0.5 < rig.gain / RIG.gain < 2
    assert rig.read_noise == pytest.approx(RIG.read_noise, rel=0.15)
    assert (scaled.gain, scaled.read_noise) == pytest.approx((1e-6 * rig.gain, 1e-6 * rig.read_noise), rel=0.01)


def test_read_noise_does_not_become_bright_spots_at_ends_of_sweep(rng):
    truth, mask = np.zeros((32, 160, 32)), make_mask((160, 32), element=2, blur=0.6)
    truth[:, 64:96] = 300 * make_decaying_discs(32, 32)[0]
    video = unfold.reconstruct(add_noise(simulate_streak(truth, mask), rng), mask, dark=100).video
    assert video[:, np.r_[:6, -6:0]].max() < 2.5  # half of the read noise


def test_smooth_signal_of_long_tilted_sweep_is_not_taken_for_glow(rng):
    mask, fringes = make_mask((160, 160), element=3, blur=1), 0.55 + 0.45 * np.cos(np.pi * np.arange(160)[:, None] / 10)
    streak, flat_field = (
        np.pad(ndimage.convolve1d(np.pad(image, ((100, 100), (0, 0))), np.ones(200), 0, mode="constant"), 10)
        for image in (mask * fringes, mask)
    )
    tilted = add_noise(ndimage.rotate(8000 * streak / streak.max(), 1.5, reshape=False, order=1), rng) - 70.0
    assert float(estimate_background(to_tensor(tilted), to_tensor(flat_field)).mean()) == pytest.approx(30, abs=15)


@pytest.mark.parametrize("margin", [9, 12, 15])
def test_background_is_found_in_narrow_margins_beside_a_lit_field(margin):
    rig = replace(RIG, sensor_margins=(10, 10, margin, margin), background_level=20, tilt=1, noise_correlation=1)
    images, _ = simulate_shot(rig, "fringes", seed=2)
    measurement = measure(images["streak"], images["static"], dark=DARK_LEVEL)
    assert measurement.metadata["background"] == pytest.approx(20, abs=2)
    assert (measurement.first_frame, measurement.frames) == (0, rig.frame_count)
