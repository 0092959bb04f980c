"""A result directory holds one consistent result, whatever ran before or at the same time."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import tifffile
from shot_files import FAST_OPTIONS, STREAK, list_names, read_tree, write_shot_files

import unfold
from unfold.io.atomic import atomic_write, lock_directory

RELEASE = Path(__file__).parent / "fixtures" / "0.1.0"
SINGLE = ("reconstruct", "shots/a.tif", *FAST_OPTIONS, "--no-report", "-o", "out")
BATCH = ("reconstruct", "shots", *FAST_OPTIONS, "--no-report", "-o", "out")


@pytest.fixture(autouse=True)
def _inputs():
    write_shot_files()


def test_overwrite_removes_the_old_result_and_keeps_user_files(cli):
    cli(*SINGLE, "--format", "tif", "--format", "h5")
    Path("out/video.mp4").write_text("user data")
    Path("out/.partial-results").mkdir()
    cli(*SINGLE, "--format", "npy", "--overwrite")
    assert list_names("out") == [".partial-results", "about.json", "video.mp4", "video.npy"]


def test_manifest_cannot_name_other_files_for_deletion(cli):
    Path("out").mkdir()
    Path("out/notes.txt").write_text("user data")
    Path("out/about.json").write_text(json.dumps({"format": 1, "files": ["notes.txt", "../base.yaml", 3]}))
    cli(*SINGLE, "--overwrite")
    assert Path("out/notes.txt").exists()
    assert Path("base.yaml").exists()


def test_user_file_named_like_the_manifest_needs_overwrite(cli):
    Path("out").mkdir()
    Path("out/about.json").write_text('{"owner": "user"}')
    assert "about.json exists already" in cli(*SINGLE, fails=True)


def test_staging_directory_is_removed_only_after_its_process_has_ended(cli):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended_process:
        names = [f".partial-cup-unfold-{pid}-0123abcd" for pid in (os.getpid(), ended_process.pid)]
    for name in names:
        Path("out", name).mkdir(parents=True)
    cli(*SINGLE)
    assert list_names("out") == [names[0], "about.json", "video.tif"]


def test_report_is_added_later_and_a_changed_region_is_reported(cli):
    cli(*BATCH)
    video_inode = Path("out/a/video.tif").stat().st_ino
    cli(*BATCH, "--report", "--region", "2,3,4,5")
    cli(*BATCH, "--format", "npy")
    assert Path("out/a/video.tif").stat().st_ino == video_inode
    assert json.loads(Path("out/a/about.json").read_text())["files"] == list_names("out/a")
    assert "done already" in cli(*BATCH, "--report", "--region", "2,3,4,5")
    assert "--region" in cli(*BATCH, "--report", "--region", "2,2,5,5", fails=True)
    cli(*BATCH, "--overwrite")
    assert list_names("out/a") == ["about.json", "video.tif"]


def scale_weights(path):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = safetensors.torch.load(Path(path).read_bytes())
    scaled = {name: 0.5 * tensor if tensor.ndim > 1 else tensor for name, tensor in tensors.items()}
    safetensors.torch.save_file(scaled, path, metadata)


@pytest.mark.parametrize(
    "change", ["streak", "mask", "parent config", "weights", "version", "--precision", "--dark", "--comment"]
)
def test_changed_input_is_neither_done_nor_overwritten(cli, monkeypatch, change):
    shutil.copy(RELEASE / "ffdnet.safetensors", "mine.safetensors")
    Path("base.yaml").write_text("model: {denoiser: ffdnet, weights: mine.safetensors, iterations: 2}")
    cli(*BATCH)
    before, options = read_tree("out"), []
    match change:
        case "streak":
            tifffile.imwrite("shots/a.tif", 2 * STREAK)
        case "mask":
            np.save("mask.npy", 0.9 * np.load("mask.npy"))
        case "parent config":
            Path("base.yaml").write_text(Path("base.yaml").read_text().replace("2", "3"))
        case "weights":
            scale_weights("mine.safetensors")
        case "version":
            monkeypatch.setattr(unfold, "__version__", "99.0")
        case option:
            options = [option, "bfloat16" if option == "--precision" else "0.01"]
    assert "exists already" in cli(*BATCH, *options, "--format", "h5", fails=True)
    assert "exists already" in cli(*BATCH, *options, fails=True)
    assert read_tree("out") == before
    assert "wrote" in cli(*BATCH, *options, "--overwrite")


def test_moved_inputs_are_the_same_shot(cli):
    cli(*BATCH)
    Path("shots").rename("moved")
    Path("mask.npy").rename("code.npy")
    command = "reconstruct moved --mask code.npy --model base.yaml --no-report -o out"
    assert "done already" in cli(*command.split())


def test_one_file_of_a_result_is_not_replaced_alone(cli):
    cli(*SINGLE)
    error = cli("reconstruct", "shots/a.tif", *FAST_OPTIONS, "-o", "out/video.tif", "--overwrite", fails=True)
    assert "part of the result" in error


def test_run_that_finishes_second_does_not_replace_the_first(cli, monkeypatch):
    original_adjoint = unfold.CUPOperator.adjoint

    def run_competitor_then_adjoint(*arguments, **keywords):
        monkeypatch.setattr(unfold.CUPOperator, "adjoint", original_adjoint)
        cli(*SINGLE, "--comment", "first to finish")
        return original_adjoint(*arguments, **keywords)

    monkeypatch.setattr(unfold.CUPOperator, "adjoint", run_competitor_then_adjoint)
    assert "exists already" in cli(*SINGLE, "--device", "cpu", fails=True)  # a CUDA graph would not call `adjoint`
    assert unfold.load_result("out/video.tif").record["comment"] == "first to finish"


def test_directory_lock_is_exclusive_and_leaves_no_file():
    def increment_counter():
        for _ in range(10):
            with lock_directory(Path("out")):
                counter.write_text(str(int(counter.read_text()) + 1))

    counter = Path("counter.txt")
    counter.write_text("0")
    threads = [threading.Thread(target=increment_counter) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counter.read_text() == "40"
    with lock_directory(Path("out")), pytest.raises(unfold.InputError, match="another process"):
        lock_directory(Path("out"), wait=False).__enter__()
    assert list_names("out") == []


def test_staging_directory_has_the_default_permissions():
    """On Windows, files inherit their access list from it."""
    with atomic_write(Path("out/notes.txt")) as temporary_path:
        assert temporary_path.parent.stat().st_mode == Path("out").stat().st_mode
