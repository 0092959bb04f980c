import itertools
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import pytest
import tifffile
from shot_files import FAST_OPTIONS, MASK, STREAK, TRUTH, list_names, write_shot_files

from unfold.cli.directory_names import name_directories

BATCH = ("reconstruct", "shots", *FAST_OPTIONS, "--no-report", "-o", "out")


@pytest.fixture(autouse=True)
def _inputs():
    write_shot_files()
    tifffile.imwrite("shots/b é.TIF", 2 * STREAK)


def test_batch_continues_after_a_bad_file_and_resumes(cli):
    Path("shots/0 bad.tif").write_bytes(b"II*\0")
    assert "0 bad.tif" in cli(*BATCH, fails=True)
    first, second = Path("out/a/video.tif"), Path("out/b é/video.tif")
    np.testing.assert_allclose(tifffile.imread(second), 2 * tifffile.imread(first), atol=1e-4)
    modification_time = first.stat().st_mtime_ns
    second.unlink()
    Path("shots/0 bad.tif").unlink()
    assert cli(*BATCH).count("done already") == 1
    assert second.exists()
    assert first.stat().st_mtime_ns == modification_time


def test_each_shot_gets_a_directory_and_ranks_share_the_shots(cli, monkeypatch):
    np.save("shots/a.npy", 3 * STREAK)
    np.save("shots/a_tif.npy", 4 * STREAK)
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        assert cli(*BATCH, "--overwrite").count("wrote") == 2
    totals = {name: tifffile.imread(f"out/{name}/video.tif").sum() for name in list_names("out")}
    factors = {name: round(total / totals["a_tif"]) for name, total in totals.items()}
    assert factors == {"a_npy": 3, "a_tif": 1, "a_tif_npy": 4, "b é": 2}


def test_shared_inputs_and_repeated_paths_are_not_further_shots(cli):
    np.save("shots/mask.npy", MASK)
    np.save("shots/truth.npy", TRUTH)
    output = cli(*BATCH, Path("shots/a.tif").absolute(), "--mask", "shots/mask.npy", "--truth", "shots/truth.npy")
    assert output.count("PSNR") == 2
    assert list_names("out") == ["a", "b é"]


def test_batch_spans_windows_drives():
    paths = ["C:/shots/a.tif", "D:/shots/a.tif", "//server/share/a.tif", "D:/b.tif"]
    names = name_directories([(PureWindowsPath(path), None) for path in paths])
    assert names == ["C_shots_a_tif", "D_shots_a_tif", "server_share_a_tif", "b"]


def test_directory_names_are_distinct_plain_names(rng):
    parts = itertools.product(
        ["/", "/a/", "/a_a/", "/a/a/"], ["a", "A", "a_a", "a_mat", "a.", ".."], [None, "a", "../a"]
    )
    shots = [(PurePosixPath(f"{directory}{stem}.mat"), array_name) for directory, stem, array_name in parts]
    for _ in range(100):
        names = name_directories([shots[index] for index in rng.choice(len(shots), 12, replace=False)])
        assert len({name.lower() for name in names}) == 12
        assert not any("/" in name or name.endswith(".") for name in names)
