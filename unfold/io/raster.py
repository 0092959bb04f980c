"""TIFF, PNG, BMP and JPEG files, as intensities (..., H, W, channels)."""

import math
import struct
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from unfold.errors import InputError
from unfold.io.limits import Layout, check_size, validate_shape

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

TIFF_SUFFIXES = {".tif", ".tiff"}
BITMAP_SUFFIXES = {".png", ".bmp", ".jpg", ".jpeg"}


def read_tiff(path: Path, layout: Layout) -> tuple[np.ndarray, str]:
    """Return the intensities in `layout` with a last axis of 1 or 3 channels, and the first page's description."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        check_tiff_complete(file)
        parts = [series for series in file.series if not series.keyframe.is_reduced]
        if len({series.shape for series in parts}) != 1:
            raise InputError(f"{path} holds frames of different shapes")
        page, shape = parts[0].keyframe, [len(parts), *parts[0].shape]
        # By default, tifffile writes an array of 3 or 4 frames as the planes of one RGB image.
        is_frame_array = file.is_shaped and page.planarconfig == tifffile.PLANARCONFIG.SEPARATE and layout != "image"
        has_channels = page.samplesperpixel > 1 and page.photometric >= tifffile.PHOTOMETRIC.RGB and not is_frame_array
        channel_axis = 1 + parts[0].axes.index("S") if has_channels else None
        if channel_axis is not None:
            del shape[channel_axis]
        layout_shape = validate_shape(shape[1:] if len(parts) == 1 and len(shape) > 3 else shape, layout, path)
        pixels = parts[0].asarray()[None] if len(parts) == 1 else np.stack([series.asarray() for series in parts])
        if channel_axis is not None:
            return np.moveaxis(pixels, channel_axis, -1).reshape(*layout_shape, -1)[..., :3], page.description
        return _to_intensities(pixels.reshape(layout_shape), page), page.description


def check_tiff_complete(file: "TiffFile") -> None:
    """Reject a truncated file. tifffile only logs that, and returns the pages before the damage."""
    if not file.pages:
        raise ValueError("it is truncated or damaged")
    file.filehandle.seek(file.pages.next_page_offset or 0)
    (next_page,) = struct.unpack(file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize))
    contradicts_shape = file.is_shaped and file.series[0].kind == "generic"
    declared_count = (file.imagej_metadata or {}).get("images", 1)
    stored_count = sum(series.size // math.prod(series.keyframe.shape) for series in file.series)
    if next_page or contradicts_shape or stored_count < declared_count:
        raise ValueError("it is truncated or damaged")


def _to_intensities(values: np.ndarray, page: "TiffPage") -> np.ndarray:
    """Apply a single-sample page's photometric interpretation, and append the channel axis."""
    import tifffile

    if page.parent.is_imagej:  # ImageJ stores counts; its palette or inversion is a lookup table for display only
        return values[..., None]
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
        palette = page.colormap.T
        # Writers scale 8-bit entries to the tag's 16 bits by 256 or 257, or not at all.
        if page.bitspersample <= 8:
            palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
        return palette[values.astype(np.uint16)]
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and values.dtype.kind in "bu":
        white = 2**page.bitspersample - 1
        values = ~values if values.dtype.kind == "b" else white - values
    return values[..., None]


def read_bitmap(path: Path) -> np.ndarray:
    """Return the intensities of a PNG, BMP or JPEG file, (H, W, 1) or (H, W, 3)."""
    import imagecodecs
    import PIL.Image

    with PIL.Image.open(path) as image:
        check_size(image.size[::-1], path)
        if image.format == "PNG" and image.mode in ("RGB", "RGBA"):  # Pillow would reduce 16 bits to 8
            pixels = imagecodecs.png_decode(path.read_bytes())
        else:
            pixels = np.asarray(image.convert("RGB") if image.mode in ("P", "CMYK") else image)
    pixels = np.atleast_3d(pixels)
    return pixels[..., : 3 if pixels.shape[-1] >= 3 else 1]  # without alpha
