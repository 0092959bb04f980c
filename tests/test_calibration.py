"""Static images, rig settings and rig files."""

import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
from imperfect_rig import ImperfectRig, simulate_shot
from simulator import add_noise, make_mask, make_moving_spot, pad_to_sensor, psnr, simulate_streak

import unfold
from unfold import InputError
from unfold.calibration.settings import RigSettings
from unfold.io.read import Image

MASK = make_mask((40, 48), element=3, blur=0.7)
TRUTH = 2000 * make_moving_spot()
STREAK = simulate_streak(TRUTH, MASK)
SENSOR_SHAPE = (70, 80)


def simulate_sensor(rng):
    """Return the streak image, the static image and the dark frame of a whole sensor."""
    signals = pad_to_sensor(STREAK, 12, 19, SENSOR_SHAPE), pad_to_sensor(30000 * MASK, 10, 16, SENSOR_SHAPE)
    return [add_noise(signal, rng) for signal in (*signals, np.zeros(SENSOR_SHAPE))]


def test_keywords_and_rig_file_have_same_settings():
    assert set(RigSettings.__annotations__) == set(unfold.Rig.model_fields) - {"format", "mask", "standard_errors"}


def test_transmission_and_offset_are_found_without_dark_frame(rng):
    streak, static, _ = simulate_sensor(rng)
    static[5, 7] = static[20, 30] = 60000
    rig = unfold.calibrate(streak, static)
    assert rig.offset == 3
    assert np.abs(rig.mask - pad_to_sensor(MASK, 10, 16, SENSOR_SHAPE)).mean() < 0.01
    assert rig.mask.max() < 1.1


def test_static_image_scaled_to_one_shows_its_field(rng):
    streak, static, dark = simulate_sensor(rng)
    rig = unfold.calibrate(streak, (static - 100.0).clip(0) / 30000, dark=dark)
    assert rig.offset == 3
    assert not rig.mask[:10].any()


@pytest.mark.parametrize(("static_peak", "is_rounded"), [(3000, False), (62000, True)])
def test_dividing_all_images_by_full_scale_scales_video(rng, static_peak, is_rounded):
    streak = add_noise(STREAK, rng)
    static = add_noise(static_peak * MASK, rng) + (0 if is_rounded else rng.uniform(-0.5, 0.5, MASK.shape))
    counts, fractions = (
        unfold.reconstruct(streak / scale, static / scale, "pnp-tv", dark=100 / scale).video * scale
        for scale in (1, 65535)
    )
    assert psnr(fractions, counts) > 60


def test_stacks_of_dark_and_static_frames_are_averaged(rng):
    darks, statics = (np.stack([add_noise(signal, rng) for _ in range(5)]) for signal in (0 * STREAK, 9000 * MASK))
    tifffile.imwrite("darks.tif", darks)
    streak = add_noise(STREAK, rng)
    stacked = unfold.reconstruct(streak, statics, "pnp-tv", dark="darks.tif")
    assert psnr(stacked.video, unfold.reconstruct(streak, statics.mean(0), "pnp-tv", dark=darks.mean(0)).video) > 60


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda static, dark: static.clip(max=16383), "saturated"),
        (lambda static, dark: np.full_like(static, 65535), "saturated"),
        (lambda static, dark: dark[::-1], "empty"),
        (lambda static, dark: static[:, :-1], "do not fit"),
    ],
)
def test_unusable_static_image_is_rejected(rng, corrupt, cause):
    streak, static, dark = simulate_sensor(rng)
    with pytest.raises(InputError, match=cause):
        unfold.calibrate(streak, corrupt(static, dark), dark=dark)


def test_rig_file_gives_same_video_in_windows_encodings():
    shape = {"field_shape": (40, 48), "frame_count": 12}
    images, _ = simulate_shot(ImperfectRig(**shape, sweep="left", offset=1.4, rotation=1), "shadow")
    streak, settings = images["streak"], {"dark": images["dark"], "sweep": "left"}
    path = Path("é/rig.yaml")
    unfold.calibrate(streak, images["static"], **settings, frame_interval="3ps", pixel_size="20 um").save(path)
    direct = unfold.reconstruct(streak, images["static"], "pnp-tv", **settings)
    text = path.read_text(encoding="utf-8").replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(text.encode(encoding))
        result = unfold.reconstruct(streak, rig=path, model="pnp-tv")
        assert psnr(result.video, direct.video) > 60
        assert np.diff(result.times) == pytest.approx(3e-12, abs=1e-18)
        assert result.record["geometry"]["pixel_size"] == pytest.approx(20e-6)


def test_uneven_time_axis_of_file_reaches_result_and_frame_interval_is_reported_unused():
    rows = 1e-9 * (np.arange(47) + 0.001 * np.arange(47) ** 2)
    result = unfold.reconstruct(Image(STREAK, rows), MASK, "pnp-tv", frame_interval=1)
    middle = np.arange(8) + 19.5
    np.testing.assert_allclose(result.times, 1e-9 * (middle + 0.001 * middle**2), rtol=1e-4)
    assert "not used for this shot: frame_interval" in result.summary()


def test_save_never_replaces_an_input(cli):
    tifffile.imwrite("streak.tif", STREAK)
    tifffile.imwrite("rig.mask.tif", MASK)
    with pytest.raises(InputError, match="is the input"):
        unfold.reconstruct("streak.tif", "rig.mask.tif", "pnp-tv").save("./streak.tif", overwrite=True)
    arguments = "calibrate", "streak.tif", "--mask", "rig.mask.tif", "--overwrite", "-o"
    assert "is the input" in cli(*arguments, "rig.yaml", fails=True)
    assert "is the input" in cli(*arguments, "streak.tif", fails=True)
    np.testing.assert_array_equal(tifffile.imread("streak.tif"), STREAK)
    np.testing.assert_array_equal(tifffile.imread("rig.mask.tif"), MASK)


def test_calibrate_command_takes_several_shots_and_prints_standard_errors(cli):
    np.save("mask.npy", MASK)
    np.save("a.npy", STREAK)
    np.save("b.npy", simulate_streak(TRUTH[::-1], MASK))
    output = cli("calibrate", "a.npy", "b.npy", "--mask", "mask.npy", "--tilt", "0", "-o", "rig.yaml")
    assert re.search(r"^rotation: 0.0 \+/- 0\.\d+$", output, re.MULTILINE)
    assert "tilt: 0.0\n" in output
