"""The settings of a rig, as keywords and command-line options. Imports nothing heavy, so that `--help` is instant."""

from typing import Annotated, Any, TypedDict


class RigSettings(TypedDict, total=False):
    """The keywords of `reconstruct` and `calibrate` that describe a rig.

    Each is also a command-line option, whose help is the annotation, and a key of the rig file. `Rig` documents the
    units and validates the values. None means the default.
    """

    dark: Annotated[Any, "The dark level, a dark frame, or a stack of dark frames."]
    sweep: Annotated[str | None, "down (default), up, left or right."]
    shear: Annotated[float | None, "Pixels per frame along the sweep; 1 by default."]
    blur: Annotated[float | None, "Gaussian blur after a sharp mask, in pixels."]
    frames: Annotated[int | None, "The number of frames; by default it follows from the images."]
    frame_interval: Annotated[float | str | None, "Time between frames, such as 2ps, where the file has no time axis."]
    pixel_size: Annotated[float | str | None, "The size of one pixel in the scene, such as 20um."]
    offset: Annotated[float | None, "Pixels that the sweep moves the image right or down, across itself; estimated."]
    tilt: Annotated[float | None, "Degrees from the sensor's axis to the sweep, counterclockwise; estimated."]
    rotation: Annotated[float | None, "Degrees from the static image to the swept one, clockwise; estimated."]
    magnification: Annotated[float | None, "Size of the swept image over that of the static one; estimated."]
    defocus: Annotated[float | None, "Extra Gaussian blur of the swept image, in pixels; estimated."]
    saturation: Annotated[float | None, "Counts from which a pixel is left out."]
    gain: Annotated[float | None, "Noise variance per count; estimated."]
    read_noise: Annotated[float | None, "In counts; estimated."]
    noise_correlation: Annotated[float | None, "Gaussian blur of the photon noise, in pixels; estimated."]
    second_mask: Annotated[Any, "The mask of the second streak view; by default the complement of the first."]
    second_gain: Annotated[float | None, "Gain of the second streak camera over the first; estimated."]
    second_shift: Annotated[
        tuple[float, float] | None, "Pixels that the second view lies along its sweep and across it; estimated."
    ]
    registration: Annotated[
        tuple[float, float, float, float, float, float] | None,
        "The 2 x 3 matrix from (row, column, 1) in the field to the unsheared image; estimated.",
    ]
