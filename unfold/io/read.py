"""Images and videos, from any format that a lab saves."""

import re
from os import PathLike, fspath
from os.path import expanduser
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from unfold.errors import InputError, wrap_read_errors
from unfold.io import containers, hamamatsu
from unfold.io.codecs import VIDEO_SUFFIXES, decode_frames
from unfold.io.frame_directory import list_frames
from unfold.io.limits import Layout, check_size, format_shape, validate_shape
from unfold.io.raster import BITMAP_SUFFIXES, TIFF_SUFFIXES, read_bitmap, read_tiff
from unfold.io.text_matrix import read_matrix

Source: TypeAlias = Any  # a path, an array or a tensor
_CONTAINER_READERS = {
    ".mat": containers.read_mat,
    ".npz": containers.read_npz,
    ".h5": containers.read_hdf5,
    ".hdf5": containers.read_hdf5,
    ".hdf": containers.read_hdf5,
}
_TEXT_SUFFIXES = {".csv", ".txt", ".tsv", ".dat", ".asc"}
IMAGE_SUFFIXES = {".img", ".npy", *_CONTAINER_READERS, *_TEXT_SUFFIXES, *TIFF_SUFFIXES, *BITMAP_SUFFIXES}
_MAX_MAGNITUDE = 1e30  # sums of larger values overflow float32


class Image(NamedTuple):
    """One grayscale image from a file.

    Attributes:
        pixels: (H, W), in the stored type and units.
        times: (H,), the time of each row in seconds, or None if the file has no time axis.
    """

    pixels: np.ndarray
    times: np.ndarray | None = None


def read_image(source: str | PathLike[str]) -> Image:
    """Read one grayscale image.

    Args:
        source: A file. `file.mat:name` selects an array from a .mat, HDF5 or npz file.

    Returns:
        The pixels (H, W) as stored, and the time of each row in seconds if the file has a time axis.

    Raises:
        InputError: The file is unreadable, ambiguous, in color, not one image, or past the size limit.
    """
    return _read_source(source, "image")


def read_video(source: str | PathLike[str], frames: int | None = None) -> np.ndarray:
    """Read a grayscale video.

    Args:
        source: A file, or a directory of numbered frames. `file.mat:name` selects an array from a .mat, HDF5 or npz
            file.
        frames: The number of frames to return, from the first. By default, all.

    Returns:
        (T, H, W), in the stored type and units.

    Raises:
        InputError: The source is unreadable, ambiguous, not a video, past the size limit, or shorter than `frames`.
    """
    video = _read_source(source, "video", frames).pixels
    if frames is not None and len(video) < frames:
        raise InputError(f"{source} has {len(video)} frames, not {frames}")
    return video[:frames]


def as_image(source: Source, description: str, allow_nonfinite: bool = False) -> Image:
    """Convert a path, an array or a tensor to an image. `description` names it in error messages."""
    if is_path(source):
        source, description = read_image(source), f"{description} {source}"
    pixels, times = source if isinstance(source, Image) else (source, None)
    pixels = as_array(pixels, description, allow_nonfinite)
    return Image(pixels.reshape(validate_shape(pixels.shape, "image", description)), times)


def as_mean_image(source: Source, description: str, allow_nonfinite: bool = False) -> np.ndarray:
    """Return the float32 mean (H, W) of a stack of exposures (N, H, W). A single image is returned unchanged."""
    if is_path(source):
        source, description = _read_source(source, "stack"), f"{description} {source}"
    stack = as_array(source.pixels if isinstance(source, Image) else source, description, allow_nonfinite)
    stack = stack.reshape(validate_shape(stack.shape, "stack", description))
    return stack[0] if len(stack) == 1 else stack.mean(0, np.float64).astype(np.float32)


def as_array(values: Source, description: str, allow_nonfinite: bool = False) -> np.ndarray:
    """Convert an array, nested lists or a tensor to a real array, which must be finite unless `allow_nonfinite`."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{description} has rows of different lengths") from None
    if array.dtype.kind not in "biuf" or not array.size:
        raise InputError(f"{description} must be an array of real numbers, or a path")
    check_size(array.shape, description)
    if array.dtype.kind == "f" and not allow_nonfinite:
        magnitude = float(np.abs([array.min(), array.max()]).max())
        if not magnitude < _MAX_MAGNITUDE:
            raise InputError(f"{description} holds NaN or infinite values")
    return array


def is_path(source: Source) -> bool:
    """Return whether `source` names a file or a directory."""
    return isinstance(source, str | PathLike)


def split_name(source: str | PathLike[str]) -> tuple[Path, str | None]:
    """Split `file.mat:name` into the file and the array's name."""
    match = re.fullmatch(r"(.+?\.(?:mat|npz|h5|hdf5?)):(.+)", fspath(source), re.IGNORECASE)
    file, name = match.groups() if match else (source, None)
    return Path(expanduser(file)), name  # noqa: PTH111 (Path.expanduser raises on a name such as ~backup.tif)


def _read_source(source: str | PathLike[str], layout: Layout, max_frames: int | None = None) -> Image:
    path, name = split_name(source)
    with wrap_read_errors(path):
        if path.is_dir():
            return Image(_read_directory(path, layout, max_frames))
        if not path.stat().st_size:
            raise InputError(f"{path} is empty")
        pixels, times = _read_file(path, name, layout, max_frames)
    return Image(pixels.reshape(validate_shape(pixels.shape, layout, source)), times)


def _read_file(path: Path, name: str | None, layout: Layout, max_frames: int | None) -> Image:
    suffix = path.suffix.lower()
    if suffix in _CONTAINER_READERS:
        return Image(_CONTAINER_READERS[suffix](path, name, layout))
    if suffix == ".img":
        return Image(*hamamatsu.read_img(path))
    if suffix in TIFF_SUFFIXES:
        pixels, comment = read_tiff(path, layout)
        pixels = _to_grayscale(pixels, path)
        return Image(pixels, hamamatsu.read_time_axis(path, comment, pixels.shape[-2]))
    if suffix in BITMAP_SUFFIXES:
        return Image(_to_grayscale(read_bitmap(path), path))
    if suffix in _TEXT_SUFFIXES:
        return Image(read_matrix(path))
    if suffix == ".npy":
        mapped = np.lib.format.open_memmap(path, "r")
        if mapped.dtype.kind not in "biufc":
            raise InputError(f"{path} holds values of type {mapped.dtype}, not numbers")
        return Image(np.array(mapped.reshape(validate_shape(mapped.shape, layout, path))[:max_frames]))
    if suffix in VIDEO_SUFFIXES:
        # For an image, a second frame suffices to reject the file.
        frames = list(decode_frames(path, 2 if layout == "image" else max_frames))
        if layout == "image" and len(frames) > 1:
            raise InputError(f"{path} is a video, not one image")
        return Image(np.stack(frames))
    supported = " ".join(sorted(IMAGE_SUFFIXES | VIDEO_SUFFIXES))
    raise InputError(f"{path} is of an unknown type; these can be read: {supported}")


def _read_directory(directory: Path, layout: Layout, max_frames: int | None) -> np.ndarray:
    if layout == "image":
        raise InputError(f"{directory} is a directory, not a file")
    paths = list_frames(directory, IMAGE_SUFFIXES, require_even_steps=layout == "video")[:max_frames]
    frames = [read_image(paths[0]).pixels]
    check_size((len(paths), *frames[0].shape), directory)
    for path in paths[1:]:
        frames.append(read_image(path).pixels)
        if frames[-1].shape != frames[0].shape:
            shape, expected = format_shape(frames[-1].shape), format_shape(frames[0].shape)
            raise InputError(f"{path} is {shape}, but {paths[0].name} is {expected}")
    return np.stack(frames)


def _to_grayscale(pixels: np.ndarray, path: Path) -> np.ndarray:
    if (pixels[..., 1:] != pixels[..., :1]).any():
        raise InputError(f"{path} is in colour, so its values are not the camera's counts; save it in grayscale")
    return pixels[..., 0]
