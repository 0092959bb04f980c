"""Shots of one small spot, on the independent rig."""

from dataclasses import replace

import numpy as np
import pytest
from imperfect_rig import DARK_LEVEL, ImperfectRig, make_decay, make_spot, simulate_shot, simulate_static
from scipy import special

import unfold
from unfold.calibration.pipeline import calibrate_measurement
from unfold.calibration.rig import assemble_rig

RIG = ImperfectRig((64, 72), 40, 3, noise_correlation=1)
MISALIGNED = replace(RIG, offset=-6.4, tilt=4, rotation=0.8, magnification=0.98)


def measure(images, check_mask=True):
    rig = assemble_rig(images["static"], None, {"dark": DARK_LEVEL})
    return calibrate_measurement(images["streak"], rig, None, None, check_mask)


def make_moving_spot(get_amplitude=lambda t: 1, curvature=0.0, sigma=4):
    def render(t, y, x):
        row, column = 0.3 * (t - 20) + curvature * (t - 20) ** 2, 0.9 * (t - 20)
        return get_amplitude(t) * np.exp(-((y - row) ** 2 + (x - column) ** 2) / (2 * sigma**2))

    return lambda rng, shape: render


def get_kept_fraction(measurement, truth):
    first = round(measurement.first_frame)
    return truth[max(first, 0) : first + measurement.frames].sum() / truth.sum()


@pytest.mark.parametrize("curvature", [0, 0.03], ids=["straight", "curved"])
@pytest.mark.parametrize("seed", range(2))
def test_spot_determines_geometry_and_window(curvature, seed):
    images, _ = simulate_shot(replace(MISALIGNED, mask_seed=seed), make_moving_spot(curvature=curvature), seed)
    measurement = measure(images)
    rig = measurement.rig
    assert rig.offset == pytest.approx(MISALIGNED.offset, abs=0.4)
    assert rig.tilt == pytest.approx(MISALIGNED.tilt, abs=1)
    assert rig.magnification == pytest.approx(MISALIGNED.magnification, abs=0.015)
    assert (measurement.first_frame, measurement.frames, measurement.metadata["warnings"]) == (0, 40, [])


@pytest.mark.parametrize("seed", range(4))
def test_spot_in_any_direction_keeps_ideal_rig_nominal(seed):
    images, _ = simulate_shot(replace(RIG, mask_seed=seed), make_spot, seed)
    measurement = measure(images)
    assert measurement.rig.get_geometry() == (0, 0, 0, 1, 0)
    assert (measurement.first_frame, measurement.frames) == (0, 40)


def test_large_spot_under_coarse_code_is_calibrated():
    rig = ImperfectRig((128, 128), 90, 6, optical_blur=1, offset=3, tilt=-2)

    def make_large_spot(rng, shape):
        return lambda t, y, x: np.exp(-((y - 0.5 * (t - 45)) ** 2 + (x + 0.6 * (t - 45)) ** 2) / (2 * 8**2))

    measurement = measure(simulate_shot(rig, make_large_spot)[0])
    assert (measurement.rig.offset, measurement.rig.tilt) == pytest.approx((3, -2), abs=0.5)
    assert (measurement.first_frame, measurement.frames) == pytest.approx((0, 90), abs=2)


def test_defocus_is_found_under_spot():
    images, _ = simulate_shot(replace(RIG, defocus=1, noise_correlation=0), make_moving_spot())
    assert measure(images).rig.defocus == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    "get_amplitude",
    [
        lambda t: np.exp(-((t - 20) ** 2) / 80),
        lambda t: special.expit((t - 8) / 1.5) * special.expit((31 - t) / 1.5),
        lambda t: (t > 3) * np.exp(-t / 6),
        lambda t: (t > 3) * (1 if t < 20 else 0.04),
        lambda t: (t < 14) + 0.3 * (t > 30),
    ],
    ids=["flash", "soft gate", "decay", "afterglow", "two flashes"],
)
def test_window_keeps_light_of_spot_that_fades(get_amplitude):
    images, truth = simulate_shot(RIG, make_moving_spot(get_amplitude), seed=1)
    assert get_kept_fraction(measure(images), truth) > 0.99


@pytest.mark.parametrize("seed", [5, 21])  # a step fits the dim ends of these
def test_step_does_not_cut_the_flanks_of_a_flash(seed):
    def make_flash(rng, shape):
        render = make_spot(rng, shape)
        return lambda t, y, x: render(t, y, x) * np.exp(-(((t - 20) / 10) ** 2))

    images, truth = simulate_shot(RIG, make_flash, seed)
    assert get_kept_fraction(measure(images, check_mask=False), truth) > 0.998


@pytest.mark.parametrize(("axis", "words"), [(0, "along"), (1, "across")])
def test_mirrored_mask_is_named(axis, words):
    images, _ = simulate_shot(replace(RIG, cropped=True), make_moving_spot())
    with pytest.raises(unfold.InputError, match=f"mirrored {words} the sweep"):
        measure(images | {"static": np.flip(images["static"], axis)})


def test_spot_that_moves_against_the_sweep_is_not_taken_for_its_mirror_image():
    rig = ImperfectRig((72, 76), 45, 3, 0.7511862338168532, 5, cropped=True, sensor_margins=(12, 10, 12, 13))
    rig = replace(rig, peak_counts=7238.882028410764, gain=14, noise_correlation=1)
    assert measure(simulate_shot(rig, "spot", seed=5)[0]).metadata["warnings"] == []


@pytest.mark.parametrize("seed", range(1, 3))
def test_unrelated_mask_is_not_confirmed(seed, rng):
    images, _ = simulate_shot(RIG, make_moving_spot())
    static = simulate_static(replace(RIG, mask_seed=seed), rng)
    [warning] = measure(images | {"static": static}, check_mask=False).metadata["warnings"]
    assert "mask" in warning


def test_window_of_several_sources_is_not_that_of_one_spot():
    def make_two_spots(rng, shape):
        first, second = make_moving_spot(lambda t: t < 22)(rng, shape), make_decay(rng, shape)
        return lambda t, y, x: first(t, y, x) + 0.1 * second(39 - t, y, x)

    images, truth = simulate_shot(RIG, make_two_spots, seed=2)
    assert get_kept_fraction(measure(images), truth) > 0.99
