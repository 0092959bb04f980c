"""The unsheared camera and the second streak view."""

from dataclasses import replace

import numpy as np
import pytest
from imperfect_rig import DARK_LEVEL, ImperfectRig, align_to_truth, crop_image, simulate_shot
from scipy import ndimage
from simulator import add_noise, make_decaying_discs, make_mask, pad_to_sensor, psnr, simulate_streak

import unfold
from unfold import InputError

MASK = make_mask((56, 56), element=2, blur=0.6)
TRUTH = 3000 * make_decaying_discs(16, 56)[0]


@pytest.mark.parametrize("sweep", ["up", "right"])
def test_unsheared_view_is_registered_scaled_and_improves_video(rng, sweep):
    streak = add_noise(simulate_streak(TRUTH, MASK, 0.75, sweep), rng)
    image = add_noise(pad_to_sensor(0.4 * TRUTH.sum(0), 9, 20, (70, 90)), rng)
    alone, both = (
        unfold.reconstruct(streak, MASK, "pnp-tv", dark=100, sweep=sweep, shear=0.75, frames=16, unsheared=view)
        for view in (None, image)
    )
    assert both.record["geometry"]["registration"] == pytest.approx([1, 0, 9, 0, 1, 20], abs=0.3)
    assert both.video.sum() == pytest.approx(TRUTH.sum(), rel=0.07)
    assert psnr(both.video, TRUTH) > psnr(alone.video, TRUTH) + 1


def test_magnification_and_rotation_of_unsheared_view_are_found(rng):
    sweep, angle = "left", np.radians(3)
    matrix = np.array([[np.cos(angle), np.sin(angle), 4], [-np.sin(angle), np.cos(angle), 9]]) * 1.25
    inverse = np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))
    image = add_noise(ndimage.affine_transform(TRUTH.sum(0), inverse, output_shape=(90, 96), order=1), rng)
    streak = add_noise(simulate_streak(TRUTH, MASK, sweep=sweep), rng)
    found = np.reshape(unfold.calibrate(streak, MASK, dark=100, sweep=sweep, unsheared=image).registration, (2, 3))
    points = np.array([[14, 14, 1], [14, 42, 1], [42, 14, 1], [42, 42, 1]]).T
    assert np.abs((found - matrix) @ points).max() < 0.7


def test_mirrored_unsheared_view_needs_its_registration(rng):
    truth = TRUTH * np.linspace(0.1, 1, 56)
    streak, image = add_noise(simulate_streak(truth, MASK), rng), add_noise(truth.sum(0)[:, ::-1], rng)
    with pytest.raises(InputError, match="registration"):
        unfold.calibrate(streak, MASK, dark=100, unsheared=image)
    result = unfold.reconstruct(streak, MASK, "pnp-tv", dark=100, unsheared=image, registration=(1, 0, 0, 0, -1, 55))
    assert psnr(result.video.sum(0), truth.sum(0)) > 28


@pytest.mark.parametrize(("cropped", "has_second_static"), [(True, True), (False, False)])
def test_shifted_second_view_is_aligned(cropped, has_second_static):
    rig = ImperfectRig(field_shape=(48, 56), frame_count=24, cropped=cropped)
    images, truth = simulate_shot(rig, "fringes", seed=1)
    # A later deflection moves the second image down, which is against its sweep.
    second, _ = simulate_shot(replace(rig, offset=2, delay=0 if cropped else 5), "fringes", seed=1, second_view=True)
    views = {
        "second_streak": second["second_streak"],
        "second_mask": second["second_static"] if has_second_static else None,
    }
    alone, both = (
        unfold.reconstruct(images["streak"], images["static"], "pnp-tv", dark=DARK_LEVEL, **each)
        for each in ({}, views)
    )
    assert both.record["geometry"]["second_shift"] == pytest.approx([0 if cropped else -5 - 23, 2], abs=0.15)
    assert psnr(align_to_truth(both, truth), truth) > psnr(align_to_truth(alone, truth), truth) + 1


def test_shifted_second_view_of_small_spot_is_accepted():
    rig = ImperfectRig((68, 76), 44, 3, mask_seed=9)
    images, _ = simulate_shot(rig, "spot", seed=2, second_view=True)
    images["second_streak"] = np.roll(images["second_streak"], 2, 1)
    images = {name: crop_image(rig, image, 68 if "static" in name else 111) for name, image in images.items()}
    second = {"second_streak": images["second_streak"], "second_mask": images["second_static"]}
    assert unfold.calibrate(images["streak"], images["static"], dark=DARK_LEVEL, **second).second_shift == (0, 2)
