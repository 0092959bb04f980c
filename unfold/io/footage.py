"""Ordinary videos and photographs, as 8-bit grayscale frames for training."""

from pathlib import Path

import numpy as np

from unfold.errors import wrap_read_errors
from unfold.io.codecs import VIDEO_SUFFIXES, decode_frames
from unfold.io.raster import BITMAP_SUFFIXES, TIFF_SUFFIXES, read_bitmap, read_tiff

FOOTAGE_SUFFIXES = VIDEO_SUFFIXES | BITMAP_SUFFIXES | TIFF_SUFFIXES


def read_footage(path: Path, max_frames: int, max_side: int) -> np.ndarray:
    """Return (T, H, W) uint8, reduced by an integer factor until the short side is at most `max_side`.

    8-bit videos keep their values. All other input is scaled to a maximum of 255.
    """
    from PIL import Image

    def reduce_frame(frame: np.ndarray) -> np.ndarray:
        frame = frame if frame.dtype == np.uint8 else frame.astype(np.float32)
        return np.asarray(Image.fromarray(frame).reduce(-(-min(frame.shape) // max_side)))

    suffix = path.suffix.lower()
    with wrap_read_errors(path):
        if suffix in VIDEO_SUFFIXES:
            frames = np.stack([reduce_frame(frame) for frame in decode_frames(path, max_frames)])
        else:
            pixels = read_tiff(path, "stack")[0][:max_frames] if suffix in TIFF_SUFFIXES else read_bitmap(path)[None]
            frames = np.stack([reduce_frame(frame.mean(-1, np.float32).clip(0)) for frame in pixels])
    return frames if frames.dtype == np.uint8 else np.rint(frames * 255 / (frames.max() or 1)).astype(np.uint8)
