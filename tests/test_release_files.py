"""Files that version 0.1.0 wrote (tests/fixtures/write_fixtures.py) open whole, and give what they gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import tifffile
import torch
import yaml

import unfold

RELEASE = Path(__file__).parent / "fixtures" / "0.1.0"
VIDEO = np.load(RELEASE / "result/video.npy")


def load_expected(name):
    with np.load(RELEASE / "expected.npz") as arrays:
        return arrays[name]


def assert_contains(actual, expected, key="root"):
    """Later versions may add keys, but keep every stored one."""
    if isinstance(expected, dict):
        for inner_key, value in expected.items():
            assert_contains(actual[inner_key], value, inner_key)
    else:
        assert actual == expected, key


@pytest.mark.parametrize("suffix", ["tif", "h5", "mat"])
def test_result_keeps_video_times_and_metadata(suffix):
    result = unfold.load_result(RELEASE / f"result/video.{suffix}")
    np.testing.assert_array_equal(result.video, VIDEO)
    np.testing.assert_allclose(result.times, 2e-12 * np.arange(8), rtol=1e-6)
    manifest = json.loads((RELEASE / "result/about.json").read_text())
    assert_contains(result.record, {key: manifest[key] for key in manifest.keys() - {"format", "fingerprint", "files"}})
    assert "8 frames of 20 x 24" in result.summary().replace("×", "x")
    result.save("copy.h5")
    assert unfold.load_result("copy.h5").record == result.record


def test_result_gives_maps_and_a_report():
    result = unfold.load_result(RELEASE / "result/video.tif")
    np.testing.assert_array_equal(unfold.time_maps(result).peak, VIDEO.max(0))
    unfold.write_report(result, "report.html")
    assert "pnp-tv" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("suffix", "tolerance"), [("gif", 0.6), ("mp4", 3)])
def test_preview_video_holds_all_frames(suffix, tolerance):
    frames = unfold.read_video(RELEASE / f"result/video.{suffix}")
    assert np.abs(frames - 255 * VIDEO.clip(0) / VIDEO.max()).mean() < tolerance


def test_result_directory_is_recognized_and_replaced_whole(cli):
    shutil.copytree(RELEASE / "result", "result")
    shot = (RELEASE / "shot/streak.tif", "--rig", RELEASE / "rig.yaml", "--model", "pnp-tv")
    assert "version" in cli("reconstruct", *shot, "-o", "result", fails=True)
    cli("reconstruct", *shot, "-o", "result", "--no-report", "--overwrite")
    assert sorted(path.name for path in Path("result").iterdir()) == ["about.json", "video.tif"]


def test_rig_keeps_settings_and_images():
    rig = unfold.calibrate(RELEASE / "shot/streak.tif", rig=RELEASE / "rig.yaml")
    assert (rig.sweep, rig.shear, rig.frame_interval, rig.gain, rig.read_noise) == ("down", 1, 2e-12, 16, 5)
    np.testing.assert_array_equal(rig.mask, tifffile.imread(RELEASE / "rig.mask.tif"))
    np.testing.assert_array_equal(rig.dark, np.full((27, 24), 90))


def test_config_keeps_every_key():
    config = unfold.load_config(RELEASE / "config.yaml")
    assert_contains(config.model_dump(mode="json"), yaml.safe_load((RELEASE / "config.yaml").read_text()))


@pytest.mark.parametrize("name", ["spacetime", "sketch", "ffdnet"])
def test_checkpoint_keeps_every_tensor(name):
    path = RELEASE / f"{name}.safetensors"
    loaded = unfold.load_model(path).state_dict()
    stored = {key: tensor.float() for key, tensor in safetensors.torch.load_file(path).items()}
    torch.testing.assert_close(dict(loaded), stored, rtol=0, atol=0)


# The spline fit amplifies rounding errors to 0.6 % of the peak on this shot. Untrained weights are off by 7.6 %.
@pytest.mark.parametrize(("name", "tolerance"), [("spacetime", 1e-4), ("sketch", 2e-2), ("ffdnet", 1e-4)])
def test_checkpoint_gives_the_same_video(name, tolerance):
    model, expected = RELEASE / f"{name}.safetensors", load_expected(name)
    result = unfold.reconstruct(RELEASE / "shot/streak.tif", rig=RELEASE / "rig.yaml", model=model, precision="float32")
    np.testing.assert_allclose(result.video, expected, atol=tolerance * expected.max())


@pytest.mark.parametrize(
    ("name", "options"),
    [("ksvd", {"side": 4, "atoms": 25}), ("msbtd", {"patch": (3, 4), "clusters": 3, "window": (8, 8)})],
)
def test_dictionary_gives_the_same_image(name, options):
    image = unfold.denoise(load_expected("noisy"), name, 100, dictionary=RELEASE / f"{name}.safetensors", **options)
    np.testing.assert_allclose(image, load_expected(name), atol=1e-4 * image.max())
