"""The geometry of a real rig."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from imperfect_rig import (
    DARK_LEVEL,
    ImperfectRig,
    align_to_truth,
    bin_pixels,
    make_grid,
    sample_transmission,
    simulate_shot,
)
from scipy import ndimage
from simulator import psnr

import unfold
from unfold.calibration.geometry import FieldTransform
from unfold.calibration.pipeline import calibrate_measurement
from unfold.calibration.rig import assemble_rig

RIG = ImperfectRig(field_shape=(48, 56), frame_count=24, noise_correlation=0.8)
GEOMETRY = {"tilt": 2.5, "rotation": -1.0, "magnification": 1.02}
NOMINAL = {"offset": 0, "tilt": 0, "rotation": 0, "magnification": 1, "defocus": 0}


def measure(streak, static, **settings):
    return calibrate_measurement(streak, assemble_rig(static, None, settings), None, None, True)


@pytest.mark.parametrize(("sweep", "offset_sign"), [("down", 1), ("up", -1), ("left", 1), ("right", -1)])
def test_flat_shot_gives_geometry_within_its_standard_errors(sweep, offset_sign):
    images, _ = simulate_shot(replace(RIG, sweep=sweep, offset=2.4, defocus=0.9, **GEOMETRY), "flat")
    rig = unfold.calibrate(images["streak"], images["static"], dark=images["dark"], sweep=sweep)
    for name, expected in (GEOMETRY | {"offset": 2.4 * offset_sign}).items():
        assert getattr(rig, name) == pytest.approx(expected, abs=3 * rig.standard_errors[name])
    assert rig.standard_errors["tilt"] < 0.3
    assert rig.defocus == pytest.approx(0.9, abs=0.15)


@pytest.mark.parametrize("scene", ["spot", "fringes"])
def test_ideal_rig_keeps_nominal_geometry(scene):
    images, _ = simulate_shot(RIG, scene, seed=1)
    rig = unfold.calibrate(images["streak"], images["static"], dark=images["dark"])
    assert {name: getattr(rig, name) for name in NOMINAL} == NOMINAL


def test_video_of_misaligned_rig_matches_that_of_ideal_rig():
    def measure_psnr(geometry, settings, seed):
        images, truth = simulate_shot(replace(RIG, sweep="left", **geometry), "fringes", seed)
        result = unfold.reconstruct(
            images["streak"], images["static"], "cup-lab", dark=DARK_LEVEL, sweep="left", check_mask=False, **settings
        )
        return psnr(align_to_truth(result, truth), truth)

    # The noise alone moves the difference on one shot by 0.6 dB either way.
    ideal, corrected, uncorrected = (
        np.mean([measure_psnr(*case, seed) for seed in (2, 3, 4)])
        for case in (({}, {}), (GEOMETRY, {}), (GEOMETRY, NOMINAL))
    )
    assert corrected > ideal - 0.5 > uncorrected


def test_several_shots_lower_standard_errors():
    shots = [simulate_shot(replace(RIG, **GEOMETRY), "front", seed)[0] for seed in range(2)]
    one, both = (
        unfold.calibrate([shot["streak"] for shot in shots[:count]], shots[0]["static"], dark=DARK_LEVEL)
        for count in (1, 2)
    )
    assert both.standard_errors["offset"] < 0.9 * one.standard_errors["offset"]
    assert both.tilt == pytest.approx(GEOMETRY["tilt"], abs=3 * both.standard_errors["tilt"])


def test_offset_beyond_first_search_range_is_found():
    images, _ = simulate_shot(replace(RIG, offset=-19, sensor_margins=(8, 8, 26, 10)), "decay", seed=3)
    assert unfold.calibrate(images["streak"], images["static"], dark=DARK_LEVEL).offset == pytest.approx(-19, abs=0.3)


@pytest.mark.parametrize("sweep", ["up", "left"])
def test_solver_grid_maps_agree_with_each_other_and_with_camera(sweep):
    images, truth = simulate_shot(replace(RIG, sweep=sweep, cropped=True, gain=0.01, **GEOMETRY), "fringes", seed=4)
    settings = NOMINAL | GEOMETRY | {"dark": DARK_LEVEL, "sweep": sweep}
    measurement = measure(images["streak"], images["static"], **settings)
    video, inner = torch.tensor(truth.copy(), dtype=torch.float32), np.s_[..., 8:-8, 8:-8]
    predicted = measurement.operator(torch.device("cpu"))(measurement.to_solver_grid(video)[None])[0].numpy()[inner]
    image = measurement.views[0].image[inner]
    assert psnr(predicted * image.mean() / predicted.mean(), image) > 32
    assert psnr(measurement.to_static_grid(measurement.to_solver_grid(video)).numpy()[inner], truth[inner]) > 40
    indices = torch.tensor(np.indices(truth.shape[1:]), dtype=torch.float32)
    coordinates = torch.stack(measurement.get_static_coordinates())
    torch.testing.assert_close(coordinates[inner], measurement.to_solver_grid(indices)[inner], atol=0.1, rtol=0)


@pytest.mark.parametrize(("seed", "tilt"), [(1, 5), (2, -6), (6, -5)])
def test_large_tilt_is_found_under_small_spot(seed, tilt):
    images, _ = simulate_shot(ImperfectRig((68, 76), 44, 3, mask_seed=seed, tilt=tilt), "spot", seed)
    rig = unfold.calibrate(images["streak"], images["static"], dark=DARK_LEVEL)
    displacement = rig.offset + 22 * (np.tan(np.radians(rig.tilt)) - np.tan(np.radians(tilt)))
    assert abs(displacement) < 0.3  # pixels, in the middle frame


@pytest.mark.parametrize("magnification", [0.96, 1.04])
def test_magnified_mask_has_the_contrast_that_the_sensor_shows(magnification):
    rows, columns = make_grid((76, 76))
    static, expected = (
        bin_pixels(sample_transmission(ImperfectRig((64, 64), element_size=2.7), rows / scale, columns / scale), 1.2)
        for scale in (1, magnification)
    )
    transform = FieldTransform(magnification * np.eye(2), static.shape)
    actual = transform.resample_mask(torch.from_numpy(static), defocus=0).numpy()
    assert actual[10:-10, 10:-10].std() == pytest.approx(expected[10:-10, 10:-10].std(), rel=0.01)


@pytest.mark.parametrize("blur", [3, 8])
def test_magnifying_a_soft_mask_does_not_amplify_its_noise(rng, blur):
    code = np.pad(np.kron(rng.random((4, 4)) < 0.7, np.ones((8, 8))), 32)
    mask = ndimage.gaussian_filter(code, blur) + rng.normal(0, 0.002, code.shape)
    actual = FieldTransform(1.05 * np.eye(2), mask.shape).resample_mask(torch.from_numpy(mask).float(), defocus=0)
    assert actual.diff(2).std() < 5 * np.diff(mask, 2).std()  # the largest gain of `deblur_images`
