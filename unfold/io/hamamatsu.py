"""Hamamatsu HPD-TA files: `.img`, and the time axis that its TIFF export shares."""

import re
import struct
from pathlib import Path

import numpy as np

from unfold.errors import InputError
from unfold.io.limits import check_size
from unfold.io.units import SECONDS

_HEADER = struct.Struct("<2s6H50x")  # magic, comment length, width, height, x and y offset, pixel type
_PIXEL_TYPES = {0: "u1", 2: "<u2", 3: "<u4"}
_COMPRESSED_TYPE = 1
# Older versions point at a table with `*offset` or `+offset`. It has one entry per row of the camera chip.
_CHIP_TABLE_LENGTHS = {"*": 1024, "+": 1280}


def read_img(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the pixels (H, W), and the time of each row in seconds or None."""
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
        if not header.startswith(b"IM"):
            raise InputError(f"{path} is not a Hamamatsu .img file: it does not start with IM")
        if len(header) < _HEADER.size:
            raise InputError(f"{path} is truncated in its header")
        _, comment_length, width, height, _, _, pixel_type = _HEADER.unpack(header)
        if pixel_type not in _PIXEL_TYPES:
            cause = "compressed pixels" if pixel_type == _COMPRESSED_TYPE else f"the unknown pixel type {pixel_type}"
            raise InputError(f"{path} has {cause}; save it uncompressed")
        if not width or not height:
            raise InputError(f"{path} declares an empty image of {height} x {width}")
        check_size((height, width), path)
        dtype = np.dtype(_PIXEL_TYPES[pixel_type])
        if path.stat().st_size < _HEADER.size + comment_length + height * width * dtype.itemsize:
            raise InputError(f"{path} is truncated: it is too short for its {height} x {width} pixels")
        comment = file.read(comment_length).decode(errors="replace")
        pixels = np.fromfile(file, dtype, height * width).reshape(height, width)
    return pixels, read_time_axis(path, comment, height)


def read_time_axis(path: Path, comment: str, row_count: int) -> np.ndarray | None:
    """Return the time of each row in seconds, from the table that the comment points at, or None without one."""
    pointer = _get_setting(comment, "ScalingYScalingFile")
    unit = SECONDS.get(_get_setting(comment, "ScalingYUnit").replace("\N{REPLACEMENT CHARACTER}", "µ"))
    if unit is None or not pointer.startswith(("#", "*", "+")):
        return None
    if match := re.fullmatch(r"#(\d{1,18}),(\d{1,18})", pointer):
        if int(match[2]) != row_count:
            raise InputError(f"{path} has a time axis of {int(match[2])} entries for {row_count} rows")
        times = _read_table(path, int(match[1]), row_count)
    elif match := re.fullmatch(r"([*+])(\d{1,18})", pointer):
        table = _read_table(path, int(match[2]), _CHIP_TABLE_LENGTHS[match[1]])
        times = table if len(table) == row_count else _select_chip_rows(path, table, comment, row_count)
    else:
        raise InputError(f"{path} has a damaged time axis: ScalingYScalingFile is {pointer[:40]!r}")
    if not np.isfinite(times).all() or not (np.all(np.diff(times) > 0) or np.all(np.diff(times) < 0)):
        raise InputError(f"{path} has a damaged time axis: its times are not monotonic")
    return times * unit


def _get_setting(comment: str, key: str) -> str:
    match = re.search(rf'\b{key}=("[^"]*"|[^,\s\[]*)', comment)
    return match[1].strip('"') if match else ""


def _read_table(path: Path, offset: int, count: int) -> np.ndarray:
    if offset + 4 * count > path.stat().st_size:
        raise InputError(f"{path} is truncated before the end of its time axis")
    with np.errstate(invalid="ignore"):  # a signaling NaN
        return np.fromfile(path, "<f4", count, offset=offset).astype(np.float64)


def _select_chip_rows(path: Path, table: np.ndarray, comment: str, row_count: int) -> np.ndarray:
    """Return the mean table entry of the chip rows that each image row covers, given its origin and binning."""
    origin, binning = (
        re.fullmatch(r"\d+,(\d{1,9})", _get_setting(comment, key)) for key in ("pntOrigCh", "pntBinning")
    )
    first_row, bin_size = int(origin[1]) if origin else 0, int(binning[1]) if binning else 1
    entries = table[first_row : first_row + row_count * bin_size]
    if not bin_size or len(entries) < row_count * bin_size:
        raise InputError(
            f"{path} has a time axis of {len(table)} entries, "
            f"too few for {row_count} rows from chip row {first_row} at a binning of {bin_size}"
        )
    return entries.reshape(row_count, bin_size).mean(1)
