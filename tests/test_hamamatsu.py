import struct
from pathlib import Path

import numpy as np
import pytest
from camera_files import make_img_bytes

from unfold import InputError, read_image

PIXELS = np.arange(35, dtype=np.uint16).reshape(5, 7) * 1801


@pytest.mark.parametrize(("marker", "entry_count"), [("*", 1024), ("+", 1280)])
@pytest.mark.parametrize(("first_row", "binning"), [(0, 1), (0, 2), (100, 4)])
def test_old_time_tables_are_indexed_by_chip_row(marker, entry_count, first_row, binning):
    row_count = (entry_count - first_row) // binning
    settings = f',pntOrigCh="8,{first_row}",pntBinning="1,{binning}"'
    pixels, table = np.zeros((row_count, 3), np.uint16), 2.0 * np.arange(entry_count)
    Path("a.img").write_bytes(make_img_bytes(pixels, table, "µs", marker + "{offset:07}", settings))
    center_rows = first_row + binning * np.arange(row_count) + (binning - 1) / 2
    np.testing.assert_allclose(read_image("a.img").times, 2e-6 * center_rows)


@pytest.mark.parametrize(("pointer", "cause"), [("*{offset}", "too few for 600 rows"), ("#12x", "damaged time axis")])
def test_an_unusable_time_table_is_reported(pointer, cause):
    pixels = np.zeros((600, 3), np.uint16)
    Path("a.img").write_bytes(make_img_bytes(pixels, np.arange(1024), "ps", pointer, ',pntBinning="2,2"'))
    with pytest.raises(InputError, match=cause):
        read_image("a.img")


@pytest.mark.parametrize("seed", range(12))
def test_img_round_trip(seed):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(0, 255, rng.integers(2, 30, 2)).astype(rng.choice(["u1", "u2", "u4"]))
    times, (unit, seconds) = rng.uniform(0.5, 1, len(pixels)).cumsum(), [("ps", 1e-12), ("us", 1e-6)][seed % 2]
    Path("a.img").write_bytes(make_img_bytes(pixels, times, unit))
    image = read_image("a.img")
    np.testing.assert_array_equal(image.pixels, pixels, strict=True)
    np.testing.assert_allclose(image.times, times * seconds, rtol=1e-6)


def test_a_damaged_img_is_read_or_rejected_by_the_parser(rng):
    content, path = make_img_bytes(PIXELS, np.arange(5.0)), Path("a.img")
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"truncated|empty|not a Hamamatsu"):
            read_image(path)
    for _ in range(400):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[rng.integers(0, rng.choice([14, len(content)]), 2)] = rng.integers(0, 256, 2)
        path.write_bytes(damaged.tobytes())
        try:
            outcome = read_image(path).pixels.nbytes <= len(content)
        except InputError as error:
            outcome = error.__cause__ is None  # the parser named the cause itself
        assert outcome


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ((b"IM", 0, 65535, 65535, 0, 0, 3), "limit"),
        ((b"IM", 0, 4, 4, 0, 0, 1), "compressed"),
        ((b"\0\1", 0, 4, 4, 0, 0, 2), "not a Hamamatsu"),
    ],
)
def test_foreign_and_oversized_img_headers(header, cause):
    Path("a.img").write_bytes(struct.pack("<2s6H", *header).ljust(200, b"\0"))
    with pytest.raises(InputError, match=cause):
        read_image("a.img")


@pytest.mark.parametrize(
    ("name", "shape", "total", "ends"),
    [
        ("operate_mode.img", (512, 672), 7_061_710_453, (0, 16.009e-6)),
        ("photon_counting.img", (512, 672), 110_996, (0, 4.632e-9)),
        ("xaxis_other.img", (508, 672), 137_039_886, None),
        ("hpdta_scan.tif", (508, 672), 581_793, (649.5e-12, 1826.5e-12)),
    ],
)
def test_real_camera_files(shared, name, shape, total, ends):
    pixels, times = read_image(shared / "streak" / name)
    assert (pixels.shape, pixels.sum(dtype=np.int64)) == (shape, total)
    assert times is None if ends is None else times[[0, -1]] == pytest.approx(ends, rel=1e-4, abs=1e-18)
