"""Writers of camera and MATLAB files, independent of the package's readers."""

import struct

import numpy as np


def make_img_bytes(pixels, times=None, unit="ps", pointer="#{offset:07},{count:04}", settings=""):
    """Return a Hamamatsu .img file whose time table follows the pixels."""
    comment_length = 240
    offset = 64 + comment_length + pixels.nbytes
    table = "Focus mode" if times is None else pointer.format(offset=offset, count=len(times))
    comment = f'[Acquisition],Name="x"{settings}[Scaling],ScalingYUnit="{unit}",ScalingYScalingFile="{table}"[Comment]'
    pixel_type = {1: 0, 2: 2, 4: 3}[pixels.itemsize]
    header = struct.pack("<2s6H", b"IM", comment_length, *pixels.shape[::-1], 0, 0, pixel_type).ljust(64, b"\0")
    time_table = b"" if times is None else np.array(times, "<f4").tobytes()
    return header + comment.encode("cp1252").ljust(comment_length) + pixels.tobytes() + time_table


def make_mat_object(name, class_name):
    """Return the top-level element in which MATLAB saves a `string`, `datetime` or `table`."""

    def pack_element(element_type, payload):
        return struct.pack("<2I", element_type, len(payload)) + payload + bytes(-len(payload) % 8)

    def pack_flags(array_class):
        return pack_element(6, struct.pack("<2I", array_class, 0))

    reference = pack_flags(13) + pack_element(5, struct.pack("<2i", 6, 1)) + pack_element(1, b"")
    reference += pack_element(6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    names = b"".join(pack_element(1, text.encode()) for text in (name, "MCOS", class_name))
    return pack_element(14, pack_flags(17) + names + pack_element(14, reference))
