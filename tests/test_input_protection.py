"""No command or save function writes over one of its inputs."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import tifffile
from shot_files import FAST_OPTIONS, MASK, STREAK, TRUTH, read_tree, write_shot_files

import unfold

RELEASE = Path(__file__).parent / "fixtures" / "0.1.0"
RECONSTRUCT = "reconstruct shots/a.tif --model model.yaml"


@pytest.fixture(autouse=True)
def _inputs():
    write_shot_files()
    scipy.io.savemat("shot.mat", {"y": STREAK, "mask": MASK})
    np.save("truth.npy", TRUTH)
    Path("own").mkdir()
    for name, image in (("mask", MASK), ("video", STREAK), ("peak", MASK), ("truth", TRUTH)):
        tifffile.imwrite(f"own/{name}.tif", image, photometric="minisblack")
    Path("own/rig.yaml").write_text("mask: mask.tif")
    Path("own/scores.md").write_text("extends: pnp-tv")
    shutil.copy(RELEASE / "ksvd.safetensors", ".")


def assert_rejected(cli, command):
    before = read_tree()
    assert "is the input" in cli(*command.split(), "--overwrite", fails=True)
    assert read_tree() == before


@pytest.mark.parametrize(
    "command",
    [
        "reconstruct shot.mat:y --mask shot.mat:mask -o shot.mat",
        f"{RECONSTRUCT} --mask mask.npy -o shots/../shots/a.tif",
        f"{RECONSTRUCT} --mask mask.npy -o missing/../mask.npy",
        f"{RECONSTRUCT} --rig own/rig.yaml -o own/mask.tif",
        f"{RECONSTRUCT} --mask mask.npy --dark own/video.tif -o own/video.tif",
        f"{RECONSTRUCT} --mask mask.npy --unsheared own/peak.tif -o own/peak.tif",
        f"{RECONSTRUCT} --mask mask.npy --truth truth.npy -o truth.npy",
        f"{RECONSTRUCT} --mask own/peak.tif -o own",
        "reconstruct own/video.tif --mask mask.npy -o own --no-report",
        "simulate own/truth.tif -o own",
        "simulate truth.npy --mask own/mask.tif -o own",
        "denoise mask.npy --denoiser tv -o ./mask.npy",
        "denoise own/mask.tif --denoiser ksvd --reference mask.npy -o mask.npy",
        "denoise mask.npy --denoiser ksvd --save-dictionary mask.npy -o out.tif",
        "denoise mask.npy --denoiser ksvd --set side=4 --set dictionary=ksvd.safetensors"
        " --save-dictionary ksvd.safetensors -o out.tif",
        "evaluate truth.npy --model own/scores.md -o own",
        "calibrate shots/a.tif --rig own/rig.yaml -o own/rig.yaml",
        "calibrate shots/a.tif --mask mask.npy -o shots/a.tif",
    ],
)
def test_command_rejects_an_input_as_output(cli, command):
    assert_rejected(cli, command)


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize(
    "command",
    [
        "reconstruct link.tif --mask mask.npy --model model.yaml -o shots/a.tif",
        f"{RECONSTRUCT} --mask mask.npy -o link.tif",
    ],
)
def test_link_counts_as_the_same_file(cli, link, command):
    link("shots/a.tif", "link.tif")
    assert_rejected(cli, command)


def test_parent_config_is_an_input(cli):
    os.link("base.yaml", "out.tif")
    assert_rejected(cli, f"{RECONSTRUCT} --mask mask.npy -o out.tif")


def test_one_shot_of_a_batch_does_not_replace_another(cli):
    Path("out/a").mkdir(parents=True)
    shutil.copy("shots/a.tif", "out/a/video.tif")
    batch = ("reconstruct", "shots", "out/a/video.tif", *FAST_OPTIONS, "--no-report", "-o", "out", "--overwrite")
    assert "is the input" in cli(*batch, fails=True)
    np.testing.assert_array_equal(tifffile.imread("out/a/video.tif"), STREAK)


def test_stale_file_is_not_deleted_if_it_is_an_input(cli):
    cli(*f"{RECONSTRUCT} --mask mask.npy --no-report --format npy -o out".split())
    assert_rejected(cli, f"{RECONSTRUCT} --mask mask.npy --no-report --truth out/video.npy -o out")


def test_save_functions_reject_an_input_as_output(monkeypatch):
    result = unfold.reconstruct("shot.mat:y", rig="own/rig.yaml", model="model.yaml")
    rig = unfold.calibrate("shots/a.tif", rig="own/rig.yaml")
    monkeypatch.chdir("own")
    before = read_tree("..")
    for save in (
        lambda: result.save("../shot.mat", overwrite=True),
        lambda: result.save("mask.tif", overwrite=True),
        lambda: unfold.write_report(result, "../base.yaml", overwrite=True),
        lambda: rig.save("rig.yaml", overwrite=True),
        lambda: unfold.denoise("mask.tif", "ksvd", save_dictionary="mask.tif", overwrite=True),
    ):
        with pytest.raises(unfold.InputError, match="is the input"):
            save()
    assert read_tree("..") == before
