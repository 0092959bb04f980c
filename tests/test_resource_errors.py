"""A lack of memory or disk space ends in one line with the cause and the file."""

import re
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from shot_files import FAST_OPTIONS, STREAK, TRUTH, list_names, read_tree, write_shot_files

import unfold

resource = pytest.importorskip("resource")


@pytest.fixture(autouse=True)
def _inputs():
    write_shot_files()
    np.save("truth.npy", TRUTH)


@contextmanager
def limit_file_size(byte_count):
    """Make writes fail as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def allocate_too_much(*_, **__):
    torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize(
    "command",
    [
        ("reconstruct", "shots/a.tif", *FAST_OPTIONS, "-o", "out.tif"),
        ("simulate", "truth.npy", "-o", "out"),
        ("evaluate", "truth.npy", *FAST_OPTIONS, "-o", "out"),
        ("denoise", "mask.npy", "-o", "out.tif"),
    ],
)
def test_failed_allocation_names_the_input(cli, monkeypatch, command):
    monkeypatch.setattr(unfold.CUPOperator, "__init__", allocate_too_much)
    monkeypatch.setattr(unfold, "denoise", allocate_too_much)
    assert f"not enough memory to {command[0]} {command[1]}" in cli(*command, fails=True)


def test_batch_continues_after_a_failed_allocation(cli, monkeypatch):
    def fail_once(*_, **__):
        monkeypatch.setattr(unfold.CUPOperator, "adjoint", original_adjoint)
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has ...")

    original_adjoint = unfold.CUPOperator.adjoint
    monkeypatch.setattr(unfold.CUPOperator, "adjoint", fail_once)
    np.save("shots/b.npy", STREAK)
    error = cli("reconstruct", "shots", *FAST_OPTIONS, "--no-report", "-o", "out", fails=True)
    assert re.search("not enough GPU memory .*a.tif.* 2.00 GiB", error)
    assert list_names("out") == ["b"]


@pytest.mark.parametrize("suffix", ["tif", "h5", "mat", "npy", "mp4", "gif"])
def test_failed_write_names_the_file_and_keeps_the_old_result(cli, suffix):
    command = ("reconstruct", "shots/a.tif", *FAST_OPTIONS, "--no-report", "--format", suffix, "-o", "out")
    cli(*command)
    path, before = Path("out", f"video.{suffix}"), read_tree("out")
    for byte_count in (path.stat().st_size // 2, path.stat().st_size - 1):  # the last byte may be in a buffer
        with limit_file_size(byte_count):
            error = cli(*command, "--overwrite", fails=True)
        assert re.match(rf"error: {re.escape(str(path))}: .*(too large|size limit)", error)
        assert read_tree("out") == before
