"""Matrices in CSV and text files, as MATLAB, ImageJ, pandas and spreadsheets save them."""

import csv
import re
from pathlib import Path

import numpy as np

from unfold.errors import InputError
from unfold.io.limits import MAX_PIXELS, MAX_TEXT_BYTES
from unfold.text import read_text

Row = tuple[int, list[str]]  # the line's number, and its cells
_NUMBER = re.compile(r"[-+]?([.,]?\d[\d.,]*([eE][-+]?\d+)?|nan|inf)", re.IGNORECASE)
_COMMENT = re.compile(r"\s*(%|#(?![A-Z]+[/!?]))")  # but not a spreadsheet's #N/A or #REF!
_INDEX_NAMES = {"", "index", "row", "rows", "unnamed: 0"}  # the corner cell above a row index
_MAX_HEADER_LINES = 16  # allowance in the size check, which precedes parsing
_MIN_INDEX_LENGTH = 9  # real pixels can count 0, 1, 2, ... by chance, but not for this long
_GROUPED = {mark: re.compile(rf"[-+]?(0|[1-9]\d{{0,2}}(\{mark}\d{{3}})*)") for mark in ".,"}


def read_matrix(path: Path) -> np.ndarray:
    """Return the float64 matrix (H, W) in a text file, without its titles, column names and row index."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_TEXT_BYTES // 2**20} MiB for a text matrix")
    lines = read_text(path).replace("\N{MINUS SIGN}", "-").splitlines()
    numbered = [(n, line) for n, line in enumerate(lines, 1) if line.strip(' \t,;"\x1a') and not _COMMENT.match(line)]
    if not numbered:
        raise InputError(f"{path} holds no numbers")
    middle_line = numbered[len(numbered) // 2][1]
    delimiter = _detect_delimiter(middle_line)
    column_count = len(_split_cells(middle_line, delimiter))
    if (len(numbered) - _MAX_HEADER_LINES) * (column_count - 1) > MAX_PIXELS:
        raise InputError(f"{path} is {len(numbered)} x {column_count}, past the limit of {MAX_PIXELS:,} pixels")
    rows = _remove_labels([(n, _split_cells(line, delimiter)) for n, line in numbered])
    if not rows:
        raise InputError(f"{path} holds no row of numbers alone")
    for number, cells in rows:
        if len(cells) != len(rows[0][1]):
            raise InputError(f"{path}, line {number}: {len(cells)} values, but line {rows[0][0]} has {len(rows[0][1])}")
    _reject_grouped_digits(path, rows, delimiter)
    return np.stack([_parse_numbers(path, *row) for row in rows])


def _detect_delimiter(line: str) -> str | None:
    """Return the delimiter, or None for white space. A comma is tried last, since it may be the decimal mark."""
    unquoted = re.sub(r'"[^"]*"', "0", line)
    for mark in ";\t":
        if mark in unquoted.strip():
            return mark
    return None if re.search(r"\d +[-+]?\d", unquoted) or "," not in unquoted else ","


def _split_cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        return [cell.strip('"') for cell in line.split()]
    return [
        cell.strip()
        for cell in next(csv.reader([line.rstrip(f"{delimiter} ")], delimiter=delimiter, skipinitialspace=True))
    ]


def _remove_labels(rows: list[Row]) -> list[Row]:
    """Drop an empty margin, titles, column names, and the axes or indices that R, pandas and ImageJ add."""
    while rows and all(cells[:1] == [""] for _, cells in rows):
        rows = _drop_first_column(rows)
    # A row that is mostly numbers is data with an error, and must be reported, not skipped.
    headers = []
    while rows and 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in rows[0][1]) <= len(rows[0][1]):
        headers.append(rows.pop(0)[1])
    if len(rows) < 2:
        return rows
    first_row = rows[0][1]
    has_corner = first_row[0].lower() in _INDEX_NAMES
    if has_corner and _is_axis(first_row[1:]) and _is_axis([cells[0] for _, cells in rows[1:]]):
        return _drop_first_column(rows[1:])
    if len(first_row) >= _MIN_INDEX_LENGTH and _is_index(first_row):
        rows = rows[1:]
    return _drop_first_column(rows) if _has_row_index(headers, rows) else rows


def _has_row_index(headers: list[list[str]], rows: list[Row]) -> bool:
    """Return whether the first column labels the rows. `headers` are the lines of text above them."""
    first_column, column_count = [cells[0] for _, cells in rows], len(rows[0][1])
    if column_count < 2:
        return False
    if any(len(names) >= column_count and names[0].lower() in _INDEX_NAMES and all(names[1:]) for names in headers):
        return True
    # R's write.table names the data columns only: V1 V2 ...
    omits_index_name = any(
        len(names) == column_count - 1 and len({name.rstrip("0123456789") for name in names}) == 1 for names in headers
    )
    return _is_index(first_column) and (omits_index_name or len(rows) >= _MIN_INDEX_LENGTH)


def _drop_first_column(rows: list[Row]) -> list[Row]:
    return [(number, cells[1:]) for number, cells in rows]


def _is_index(cells: list[str]) -> bool:
    """Return whether the cells count up from 0 or 1."""
    return any(cells == [str(start + index) for index in range(len(cells))] for start in (0, 1))


def _is_axis(cells: list[str]) -> bool:
    """Return whether the cells are numbers that rise or fall in nearly even steps."""
    try:
        steps = np.diff([float(cell.replace(",", ".")) for cell in cells])
    except ValueError:
        return False
    return len(steps) > 0 and bool(np.all(np.abs(steps - steps.mean()) < 0.5 * abs(steps.mean())))


def _reject_grouped_digits(path: Path, rows: list[Row], delimiter: str | None) -> None:
    """Reject a matrix in which `,` or `.` may separate thousands: both marks occur, or no cell rules that out."""
    examples = {
        mark: next(((number, cell) for number, cells in rows for cell in cells if mark in cell), None) for mark in ",."
    }
    for mark in ",." if delimiter == ";" else ",":
        example = examples[mark]
        if example and (all(examples.values()) or all(_GROUPED[mark].fullmatch(c) for _, row in rows for c in row)):
            raise InputError(
                f"{path}, line {example[0]}: is the {mark!r} in {example[1][:40]} for decimals or thousands? "
                "Save it ungrouped, with one decimal mark"
            )


def _parse_numbers(path: Path, line: int, cells: list[str]) -> np.ndarray:
    try:
        return np.array([cell.replace(",", ".") for cell in cells], dtype=np.float64)
    except ValueError:
        invalid = next((cell for cell in cells if not _NUMBER.fullmatch(cell) or len(re.findall("[.,]", cell)) > 1), "")
        raise InputError(f"{path}, line {line}: {invalid[:40]!r} is not a plain number") from None
