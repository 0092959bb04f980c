"""Writers for single images."""

from pathlib import Path
from typing import Any

import numpy as np

from unfold.errors import InputError
from unfold.io.atomic import atomic_write

_MIN_PNG_PEAK = 8  # a smaller range leaves too few integer levels
_OVERSHOOT = 1.1  # a denoiser may exceed the white level slightly


def check_image_path(path: Path) -> None:
    """Reject a path whose extension `write_image` does not support."""
    if path.suffix.lower() not in (".tif", ".tiff", ".npy", ".png"):
        raise InputError(f"cannot write {path.name}: an image's extension is .tif, .npy or .png")


def write_image(path: Path, image: np.ndarray, unit: str | None = None, pixel_size: float | None = None) -> None:
    """Write (H, W) atomically. TIFF and npy keep the values; PNG rounds them to 8 or 16 bits.

    With a `unit` for the values, a TIFF is float32 and carries that unit and `pixel_size` (meters) for ImageJ.
    """
    import PIL.Image
    import tifffile

    check_image_path(path)
    with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, image)
        elif path.suffix.lower() == ".png":
            PIL.Image.fromarray(_quantize(image, path)).save(file, "png")
        elif unit is None:
            tifffile.imwrite(file, image, photometric="minisblack")
        else:
            options = make_imagej_options({"axes": "YXS", "vunit": unit}, pixel_size)
            tifffile.imwrite(file, image.astype(np.float32)[..., None], **options)


def make_imagej_options(metadata: dict[str, Any], pixel_size: float | None) -> dict[str, Any]:
    """Return the keywords of `tifffile.imwrite` for an ImageJ file whose pixels measure `pixel_size` meters."""
    if pixel_size is None:
        return {"imagej": True, "metadata": metadata}
    pixels_per_micrometer = 1e-6 / pixel_size
    return {"imagej": True, "metadata": metadata | {"unit": "um"}, "resolution": (pixels_per_micrometer,) * 2}


def _quantize(image: np.ndarray, path: Path) -> np.ndarray:
    peak = image.max()
    if image.dtype != np.uint8 and not _MIN_PNG_PEAK <= peak < _OVERSHOOT * 65535:
        raise InputError(f"{path.name}: values up to {peak:.3g} do not survive as integers in a PNG; write a .tif")
    dtype = np.uint8 if peak < _OVERSHOOT * 255 else np.uint16
    return image.round().clip(0, np.iinfo(dtype).max).astype(dtype)
