"""The names and shapes of the numeric arrays in a MATLAB v5 to v7 file, from its headers alone.

`scipy.io.whosmat` fails on objects (`string`, `datetime`, `table`), and does not list the fields of a struct.
The layout is that of the MathWorks manual "MAT-File Format", chapter 1.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_FILE_HEADER_BYTES = 128
_COMPRESSED_TYPE = 15
_STRUCT_CLASS = 2
_NUMERIC_CLASSES = range(5, 16)  # sparse, double, single and the integer classes
_CHUNK_BYTES = 2**16


class _ElementStream:
    """Forward-only access to the data elements of one top-level variable, which may be zlib-compressed."""

    def __init__(self, file: BinaryIO, byte_order: str, is_compressed: bool) -> None:
        self.file, self.byte_order, self.position = file, byte_order, 0
        self.decompressor = zlib.decompressobj() if is_compressed else None

    def read(self, byte_count: int) -> bytes:
        data = b""
        while len(data) < byte_count:
            missing_count = min(byte_count - len(data), _CHUNK_BYTES)
            if self.decompressor is None:
                source = chunk = self.file.read(missing_count)
            else:
                source = self.decompressor.unconsumed_tail or self.file.read(_CHUNK_BYTES)
                chunk = self.decompressor.decompress(source, missing_count)
            if not source and not chunk:
                raise ValueError("it is truncated")
            data += chunk
        self.position += byte_count
        return data

    def skip_to(self, position: int) -> None:
        while self.position < position:
            self.read(min(position - self.position, _CHUNK_BYTES))

    def unpack_integers(self, data: bytes) -> tuple[int, ...]:
        return struct.unpack(f"{self.byte_order}{len(data) // 4}I", data)

    def read_element(self) -> bytes:
        """Return the payload of the next element. Up to 4 bytes are packed into the tag; more are padded to 8."""
        tag = self.read(8)
        type_field, byte_count = self.unpack_integers(tag)
        if packed_count := type_field >> 16:
            return tag[4 : 4 + packed_count]
        return self.read(byte_count + -byte_count % 8)[:byte_count]


def list_mat5_arrays(path: Path) -> dict[str, tuple[int, ...]]:
    """Return each numeric array's shape by name. Fields of scalar structs are named as in `shot.y`."""
    shapes: dict[str, tuple[int, ...]] = {}
    with path.open("rb") as file:
        byte_order = "<" if file.read(_FILE_HEADER_BYTES).endswith(b"IM") else ">"
        while tag := file.read(8):
            element_type, byte_count = struct.unpack(f"{byte_order}2I", tag)
            end = file.tell() + byte_count
            stream = _ElementStream(file, byte_order, element_type == _COMPRESSED_TYPE)
            if element_type == _COMPRESSED_TYPE:
                stream.read(8)  # the tag of the matrix inside
            shapes |= dict(_list_matrix(stream))
            file.seek(end)
    shapes.pop("", None)  # the unnamed array that stores the objects' data
    return shapes


def _list_matrix(stream: _ElementStream, field_path: str | None = None) -> Iterator[tuple[str, tuple[int, ...]]]:
    array_class = stream.unpack_integers(stream.read_element())[0] & 0xFF
    if array_class != _STRUCT_CLASS and array_class not in _NUMERIC_CLASSES:
        return
    shape = stream.unpack_integers(stream.read_element())
    stored_name = stream.read_element().decode("latin-1")
    name = field_path or stored_name
    if array_class != _STRUCT_CLASS:
        yield name, shape
    elif math.prod(shape) == 1:
        (name_length,) = stream.unpack_integers(stream.read_element())
        field_names = stream.read_element()
        field_end = stream.position
        for start in range(0, len(field_names), name_length or 1):
            stream.skip_to(field_end)
            _, byte_count = stream.unpack_integers(stream.read(8))
            field_end = stream.position + byte_count
            field_name = field_names[start : start + name_length].split(b"\0")[0].decode("latin-1")
            if byte_count:
                yield from _list_matrix(stream, f"{name}.{field_name}")
