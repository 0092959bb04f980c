import json
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from imperfect_rig import ImperfectRig
from physical_scenes import get_known_settings, make_decay, make_fringes, make_front, make_pulse, reconstruct_scene
from simulator import add_noise, make_decaying_discs, make_mask, simulate_streak

import unfold
from unfold.analysis import parameter_vector, streak_model
from unfold.analysis.fit_result import format_parameter

RIG = ImperfectRig(field_shape=(48, 52), frame_count=32, cropped=True, noise_correlation=0.7)
SETTINGS = get_known_settings(RIG.gain, RIG.read_noise, RIG.noise_correlation)
MASK = make_mask((40, 40), element=2, blur=0.6)


@cache
def reconstruct_pulse():
    return reconstruct_scene(replace(RIG, sweep="left"), make_pulse, frame_interval="2 ps", pixel_size="20 um")[:2]


def assert_consistent(fit, name, expected, relative_tolerance):
    """The value is close to the truth, and its standard error is neither absent nor far too small."""
    value, error = np.ravel(fit.parameters[name])[0], np.ravel(fit.errors[name])[0]
    assert fit.describes_shot, fit.summary()
    assert value == pytest.approx(expected, rel=relative_tolerance, abs=0)
    assert abs(value - expected) / 3.5 < error < relative_tolerance * abs(expected)


def test_the_speed_of_a_pulse_is_in_meters_per_second():
    result, truth = reconstruct_pulse()
    fit = unfold.fit_scene(result, "pulse")
    assert (fit.units["speed"], fit.units["width"], fit.units["reference_time"]) == ("m/s", "m", "s")
    assert_consistent(fit, "speed", truth["speed"] * 20e-6 / 2e-12, 0.02)
    assert_consistent(fit, "width", truth["width"] * 20e-6, 0.05)


@pytest.mark.parametrize("options", [{"planar": True}, {"shadow": True}, {"filled": True}])
def test_the_speed_of_a_front(options):
    result, truth, _ = reconstruct_scene(RIG, partial(make_front, **options), **SETTINGS)
    fit = unfold.fit_scene(result, "front")
    assert (fit.units["speed"], "direction" in fit.parameters) == ("pixels/frame", "planar" in options)
    assert_consistent(fit, "speed", truth["speed"], 0.04)


def test_the_exponent_of_a_blast_wave_is_fitted_or_fixed():
    result, *_ = reconstruct_scene(RIG, partial(make_front, exponent=0.5), **SETTINGS)
    assert_consistent(unfold.fit_scene(result, "front"), "exponent", 0.5, 0.05)
    constant_speed = unfold.fit_scene(result, "front", exponent=1)
    assert (constant_speed.parameters["exponent"], constant_speed.errors["exponent"]) == (1, 0)
    assert not constant_speed.describes_shot


def test_a_speed_survives_a_misaligned_rig():
    rig = replace(RIG, cropped=False, tilt=1.5, rotation=-0.5, magnification=1.015, offset=2.4, hot_pixel_count=5)
    result, truth, _ = reconstruct_scene(rig, make_front, seed=1)
    assert_consistent(unfold.fit_scene(result, "front"), "speed", truth["speed"], 0.03)


def test_the_shift_of_fringes_also_on_column_blocks_and_knots(monkeypatch):
    result, truth, _ = reconstruct_scene(RIG, make_fringes, **SETTINGS)
    full = unfold.fit_scene(result, "fringes")
    monkeypatch.setattr(streak_model, "MAX_FIT_VOXELS", 0)
    monkeypatch.setattr(parameter_vector, "_MAX_KNOT_COUNT", 20)
    reduced = unfold.fit_scene(result, "fringes")
    assert reduced.measured.shape[1] < full.measured.shape[1]
    for fit in full, reduced:
        phase = fit.parameters["phase"]
        assert phase.shape == fit.errors["phase"].shape == (32,)
        assert phase[-1] - phase[0] == pytest.approx(truth["shift"], abs=0.06)
        assert_consistent(fit, "period", truth["period"], 0.01)


def test_two_lifetimes_in_one_region():
    result, truth, _ = reconstruct_scene(
        replace(RIG, frame_count=44), partial(make_decay, slow_fraction=0.3), **SETTINGS
    )
    fit = unfold.fit_scene(result, "decay", components=2)
    assert_consistent(fit, "lifetime", truth["lifetime"], 0.3)
    assert_consistent(fit, "slow_lifetime", truth["slow_lifetime"], 0.1)


def test_one_lifetime_per_region(rng):
    video = 3000 * make_decaying_discs(32, 40, lifetimes=(3, 5, 7, 9))[0]
    result = unfold.reconstruct(add_noise(simulate_streak(video, MASK), rng), MASK, dark=100, **get_known_settings())
    automatic = unfold.fit_scene(result, "decay").parameters
    order = np.lexsort([automatic["x"] > 20, automatic["y"] > 20])
    np.testing.assert_allclose(automatic["lifetime"][order], [3, 5, 7, 9], rtol=0.12)
    chosen = unfold.fit_scene(result, "decay", regions=[(20, 20, 20, 20), (0, 20, 20, 20)])
    np.testing.assert_allclose(chosen.parameters["lifetime"], [9, 5], rtol=0.12)
    with pytest.raises(unfold.InputError, match="overlap"):
        unfold.fit_scene(result, "decay", regions=[(0, 0, 9, 9), (8, 8, 9, 9)])


def orbit(t, y, x, angular_speed, brightness=1500.0, radius=9.0):
    angle = angular_speed * t
    return brightness * torch.exp(-((y - 20 - radius * angle.sin()) ** 2 + (x - 20 - radius * angle.cos()) ** 2) / 30)


def test_a_torch_function_is_fitted_and_its_errors_match_the_scatter(rng):
    t, y, x = torch.meshgrid(*(torch.arange(float(length)) for length in (20, 40, 40)), indexing="ij")
    signal = simulate_streak(orbit(t, y, x, 0.15, 2000, 10).numpy(), MASK)
    result = unfold.reconstruct(add_noise(signal, rng), MASK, dark=100, **get_known_settings())
    scores = []
    for _ in range(12):
        measurement = result.measurement.with_images([np.float32(add_noise(signal, rng)) - 100])
        fit = unfold.fit_scene(replace(result, measurement=measurement), orbit, initial={"angular_speed": 0.13})
        scores += [(fit.parameters[k] - v) / fit.errors[k] for k, v in (("angular_speed", 0.15), ("radius", 10))]
    assert (fit.scene, fit.describes_shot) == ("orbit", True)
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.5


def test_a_model_that_does_not_describe_the_shot_is_reported():
    fit = unfold.fit_scene(reconstruct_pulse()[0], "fringes")
    assert not fit.describes_shot
    assert "does not describe this shot" in fit.summary()


@pytest.mark.parametrize(
    ("scene", "options", "cause"),
    [
        ("wave", {}, "unknown scene 'wave'"),
        ("pulse", {"exponent": 1}, "exponent does not apply"),
        ("decay", {"components": 3}, "1 or 2"),
        (orbit, {}, "angular_speed"),
        (lambda t, y, x, level=1.0: torch.ones(3), {}, "broadcasts"),
        (lambda t, y, x, level=1.0: t * torch.nan, {}, "NaN"),
    ],
)
def test_invalid_requests_name_the_cause(scene, options, cause):
    with pytest.raises(unfold.InputError, match=cause):
        unfold.fit_scene(reconstruct_pulse()[0], scene, **options)


@pytest.mark.parametrize(
    ("value", "error", "unit", "expected"),
    [
        (2.00432e-12, 1.23e-14, "s", "2.004 ± 0.012 ps"),
        (299712345.0, 912345.0, "m/s", "(2.9971 ± 0.0091)e8 m/s"),
        (1.0, 0.0, "", "1"),
    ],
)
def test_a_value_is_rounded_to_its_error(value, error, unit, expected):
    fit = unfold.SceneFit("front", {"a": value}, {"a": error}, {"a": unit}, 1, [], np.arange(5), "frames", None, None)
    assert format_parameter(fit, "a") == expected


def test_the_fit_command_prints_and_saves_a_speed(cli, rng):
    t, y, x = np.ogrid[:20, :40, :40]
    video = 3000 * np.exp(-((y - 20) ** 2 + (x - 8 - 1.2 * t) ** 2) / 25)
    tifffile.imwrite("streak.tif", add_noise(simulate_streak(video, MASK), rng))
    np.save("mask.npy", MASK)
    command = "fit streak.tif --mask mask.npy --dark 100 --scene pulse --frame-interval 1ns --pixel-size 1mm"
    arguments = command.split()
    assert "m/s" in cli(*arguments, "-o", "fit.json", "-o", "fit.pdf")
    saved = json.loads(Path("fit.json").read_text())
    assert saved["describes_shot"]
    assert saved["parameters"]["speed"] == pytest.approx(1.2e6, rel=0.02)
    assert Path("fit.pdf").read_bytes().startswith(b"%PDF")
    assert "exists already" in cli(*arguments, "-o", "fit.json", fails=True)
    assert "extension" in cli(*arguments, "-o", "streak.tif", "--overwrite", fails=True)
