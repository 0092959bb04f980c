"""The blur that the amplifier adds to the streak image and to the static one."""

import numpy as np
import pytest
import torch
from imperfect_rig import DARK_LEVEL, ImperfectRig, simulate_shot
from scipy import ndimage
from simulator import make_mask, psnr, simulate_streak

import unfold
from unfold.calibration.mask_statistics import estimate_edge_blur
from unfold.calibration.measurement import ViewData
from unfold.calibration.noise import estimate_noise
from unfold.calibration.static import compute_transmission
from unfold.physics.operator import View


@pytest.mark.parametrize("sigma", [0.8, 1.2, 1.6])
def test_edge_blur_matches_gaussian_filter(sigma):
    mask = ndimage.gaussian_filter(make_mask((96, 96), element=6), sigma)
    assert estimate_edge_blur(mask) == pytest.approx(sigma, rel=0.1)


@pytest.mark.parametrize(("element", "sigma"), [(2, 1.1), (3, 1.5), (3, 0), (8, 1.2)])
def test_blur_of_static_image_does_not_change_its_transmission(element, sigma, rng):
    mask = make_mask((80, 80), element=element, blur=sigma)
    transmission = compute_transmission(30000 * mask + rng.normal(100, 60, mask.shape), 100.0, whole_sensor=False)
    assert transmission.sum() / mask.sum() == pytest.approx(1, abs=0.015)


def test_view_with_sharp_mask_is_not_deblurred(rng):
    image = rng.random((39, 32), np.float32)
    data = ViewData(View(torch.tensor(make_mask((32, 32))).float()), image, image >= 0, unfold.Detector(16, 5), 1.2)
    assert data.deblur() is data


@pytest.mark.parametrize("scene", ["spot", "fringes"])
def test_removing_amplifier_blur_improves_video(scene):
    images, truth = simulate_shot(ImperfectRig((48, 56), 32, 3, cropped=True, noise_correlation=1), scene, seed=1)
    deblurred, blurred = (
        psnr(unfold.reconstruct(images["streak"], images["static"], dark=DARK_LEVEL, **settings).video, truth)
        for settings in ({}, {"noise_correlation": 0})
    )
    assert deblurred > blurred + 1


def test_noise_of_a_flat_field_is_unbiased(rng):
    mask = make_mask((90, 112), element=3, blur=1.2)
    imprints = np.stack(
        [simulate_streak(ramp[:, None, None] * np.ones((90, 112)), mask) for ramp in np.eye(3).repeat(16, 1)]
    )
    signal = 200 * imprints.sum(0)
    photon_noise = ndimage.gaussian_filter(rng.normal(0, np.sqrt(14 * signal)), 1)
    # The static image's blur bounds the estimate. This one is too large for the bound to act.
    noise = estimate_noise(
        signal + photon_noise + rng.normal(0, 6, signal.shape), signal >= 0, imprints, static_blur=1.6
    )
    assert noise.correlation == pytest.approx(1, abs=0.05)
    assert noise.detector.gain == pytest.approx(14, rel=0.3)


@pytest.mark.parametrize("scene", ["spot", "decay", "fringes"])
@pytest.mark.parametrize("sigma", [0, 1])
def test_gain_of_a_dim_shot_holds_under_amplifier_blur(scene, sigma):
    rig = ImperfectRig((64, 64), 40, 3, noise_correlation=sigma, peak_counts=700, gain=14)
    images, _ = simulate_shot(rig, scene, seed=2)
    found = unfold.calibrate(images["streak"], images["static"], dark=DARK_LEVEL, offset=0, tilt=0)
    assert 14 / 2.5 < found.gain < 14 * 2.5
    assert found.noise_correlation == pytest.approx(sigma, abs=0.2)


def test_ringing_beside_the_field_is_left_out():
    sharp = np.pad(make_mask((40, 40), element=3), 5)
    mask = ndimage.gaussian_filter(sharp, 1.2).astype(np.float32)
    image = simulate_streak(np.ones((20, *mask.shape)), mask).astype(np.float32)
    data = ViewData(View(torch.from_numpy(mask)), image, image > -1, unfold.Detector(16, 5), 1.0).deblur()
    is_negative = data.image.sum(0) < -1e-3 * data.image.sum(0).max()
    assert is_negative.any()
    assert not data.valid[:, is_negative].any()
    assert data.valid[:, 6:-6].all()
