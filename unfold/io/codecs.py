"""Grayscale frames from video containers, through FFmpeg."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from unfold.errors import InputError
from unfold.io.limits import check_size

VIDEO_SUFFIXES = {".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".gif"}


def decode_frames(path: Path, max_frames: int | None = None) -> Iterator[np.ndarray]:
    """Yield each frame's luminance: uint8, or uint16 in the stored range for more than 8 bits."""
    import av

    # FFmpeg gets a file object, because it would follow URLs in a name. Demuxing counts frames without decoding them.
    with path.open("rb") as file, av.open(file, "r") as container:
        stream = container.streams.video[0]
        shape = stream.codec_context.height, stream.codec_context.width
        frame_count = sum(packet.size > 0 for packet in islice(container.demux(stream), max_frames))
    check_size((frame_count, *shape), path)
    with path.open("rb") as file, av.open(file, "r") as container:
        for frame in islice(container.decode(video=0), frame_count):
            if (frame.height, frame.width) != shape:
                raise InputError(f"{path} holds frames of different shapes")
            bit_depth = min(frame.format.components[0].bits, 16)
            if bit_depth <= 8:
                yield frame.to_ndarray(format="gray")
            else:
                yield np.right_shift(frame.to_ndarray(format="gray16le"), 16 - bit_depth)
