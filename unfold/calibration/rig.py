"""A rig: what stays the same from shot to shot, and the file that stores it."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
import yaml
from pydantic import BeforeValidator, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, PrivateAttr

from unfold.calibration.defects import MAX_MAGNITUDE
from unfold.calibration.geometry import SweepGeometry
from unfold.calibration.settings import RigSettings
from unfold.config.base import Section
from unfold.config.loading import read_yaml, validate_config
from unfold.errors import InputError
from unfold.io.atomic import staging_directory
from unfold.io.overwrite import check_outputs
from unfold.io.read import Source, as_mean_image, is_path, split_name
from unfold.io.units import parse_length, parse_time

Sweep = Literal["down", "up", "left", "right"]
_Angle = Annotated[float, Field(ge=-20, le=20)]
_BlurSigma = Annotated[float, Field(ge=0, le=20)]
_QUARTER_TURNS = {"down": 0, "left": 1, "up": 2, "right": 3}
_IMAGE_DESCRIPTIONS = {"mask": "the mask", "dark": "the dark frame", "second_mask": "the second mask"}


class Rig(Section):
    """The mask, geometry and noise of a camera. Images are as the sensor sees them; None is estimated from each shot.

    Attributes:
        format: The version of the rig file.
        mask: (H, W), a transmission or a static image in counts. `calibrate` returns the transmission.
        dark: The dark level or the dark frame, in counts.
        sweep: The direction in which later frames move on the sensor.
        shear: Pixels per frame along the sweep.
        blur: σ in pixels of a Gaussian after a sharp mask.
        frames: The number of frames.
        frame_interval: Seconds per frame, where the streak image's file has no time axis.
        pixel_size: Meters in the scene per pixel of the static image.
        offset: Pixels by which the sweep moves the field's center right (or down), across the sweep, at time zero.
        tilt: Degrees from the sensor's axis to the sweep, counterclockwise.
        rotation: Degrees from the static image to the swept one, clockwise about the field's center.
        magnification: The size of the swept image over that of the static one.
        defocus: σ in pixels of the Gaussian by which the swept image is more blurred than the static one.
        saturation: Counts from which a pixel is left out.
        gain: The variance of the photon noise per count, before the amplifier blurs it.
        read_noise: The standard deviation of the white noise, in counts.
        noise_correlation: σ in pixels of the Gaussian by which the amplifier blurs the photon noise.
        second_mask: The mask of the second streak view, like `mask`.
        second_gain: The gain of the second streak camera over that of the first.
        second_shift: Pixels by which the second streak image is displaced against the first: along its own sweep,
            and across it as `offset` counts.
        registration: The 2 × 3 matrix, row by row, from (row, column, 1) in the field to the unsheared image.
        standard_errors: Of each geometry setting that `calibrate` estimated, in that setting's unit.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    format: Literal[1] = 1
    mask: np.ndarray
    dark: float | np.ndarray = 0.0
    sweep: Annotated[Sweep, BeforeValidator(lambda word: str(word).strip().lower())] = "down"
    shear: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    blur: _BlurSigma = 0.0
    frames: PositiveInt | None = None
    frame_interval: Annotated[PositiveFloat | None, BeforeValidator(parse_time)] = None
    pixel_size: Annotated[PositiveFloat | None, BeforeValidator(parse_length)] = None
    offset: Annotated[float, Field(ge=-8192, le=8192)] | None = None
    tilt: _Angle | None = None
    rotation: _Angle | None = None
    magnification: Annotated[float, Field(ge=0.8, le=1.25)] | None = None
    defocus: _BlurSigma | None = None
    saturation: PositiveFloat | None = None
    gain: NonNegativeFloat | None = None
    read_noise: NonNegativeFloat | None = None
    noise_correlation: _BlurSigma | None = None
    second_mask: np.ndarray | None = None
    second_gain: PositiveFloat | None = None
    second_shift: tuple[float, float] | None = None
    registration: tuple[float, float, float, float, float, float] | None = None
    standard_errors: dict[str, NonNegativeFloat] = Field(default_factory=dict)

    _input_files: tuple[Path, ...] = PrivateAttr(())

    @property
    def input_files(self) -> tuple[Path, ...]:
        """The absolute paths of the files that this rig was read or estimated from. `save` never replaces them."""
        return self._input_files

    def with_input_files(self, sources: Iterable[Source]) -> "Rig":
        """Return a copy whose `input_files` also hold those of `sources` that are paths.

        Args:
            sources: Paths, arrays or None.
        """
        rig = self.model_copy()
        rig._input_files += tuple(split_name(source)[0].absolute() for source in sources if is_path(source))
        return rig

    @property
    def quarter_turns(self) -> int:
        """The counterclockwise quarter turns after which the sweep runs down."""
        return _QUARTER_TURNS[self.sweep]

    def to_canonical_orientation(self, images: np.ndarray) -> np.ndarray:
        """Return a view that is rotated so that the sweep runs down, as in the operator.

        Args:
            images: (..., H, W), as the sensor sees them.
        """
        return np.rot90(images, self.quarter_turns, (-2, -1))

    def to_sensor_orientation(self, images: np.ndarray) -> np.ndarray:
        """Invert `to_canonical_orientation`.

        Args:
            images: (..., H, W), with the sweep running down.
        """
        return np.rot90(images, -self.quarter_turns, (-2, -1))

    def get_geometry(self) -> SweepGeometry:
        """Return the geometry in the canonical orientation, with nominal values for the settings that are None."""
        values = {name: getattr(self, name) for name in SweepGeometry._fields}
        return self._orient_offset(SweepGeometry(**{name: v for name, v in values.items() if v is not None}))

    def get_free_parameters(self) -> set[str]:
        """Return the names of the geometry settings that are left to be estimated. A given `blur` is the whole blur."""
        names = {name for name in SweepGeometry._fields if getattr(self, name) is None}
        return names - {"defocus"} if self.blur else names

    def with_geometry(self, geometry: SweepGeometry, standard_errors: dict[str, float]) -> "Rig":
        """Return a copy with another geometry.

        Args:
            geometry: In the canonical orientation.
            standard_errors: Of the settings that were estimated, by name.
        """
        errors = self.standard_errors | {name: float(f"{error:.2g}") for name, error in standard_errors.items()}
        return self.model_copy(update=self._orient_offset(geometry)._asdict() | {"standard_errors": errors})

    def _orient_offset(self, geometry: SweepGeometry) -> SweepGeometry:
        """`offset` counts right or down on the sensor, which the canonical orientation may reverse."""
        return geometry if self.sweep in ("down", "left") else geometry._replace(offset=0.0 - geometry.offset)

    def get_parameters(self) -> dict[str, Any]:
        """Return every setting that is not an image, as JSON values."""
        return self.model_dump(mode="json", exclude=set(self._get_images()))

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write a YAML file, and beside it a TIFF for each image.

        Args:
            path: The YAML file.
            overwrite: Whether to replace existing files. One of `input_files` is never replaced.

        Raises:
            InputError: A file exists already, or is an input.
        """
        import tifffile

        path, images = Path(path), self._get_images()
        names = {key: f"{path.stem}.{key}.tif" for key in images}
        check_outputs([path, *(path.with_name(name) for name in names.values())], self.input_files, overwrite)
        with staging_directory(path.parent) as staging:
            for key, image in images.items():
                tifffile.imwrite(staging / names[key], np.ascontiguousarray(image, np.float32))
            settings = {"format": self.format} | names | self.get_parameters()
            (staging / path.name).write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")

    def _get_images(self) -> dict[str, np.ndarray]:
        return {key: value for key, value in self if isinstance(value, np.ndarray)}


RigSource: TypeAlias = Rig | str | PathLike[str] | None


def assemble_rig(mask: Source, rig: RigSource, settings: RigSettings) -> Rig:
    """Return the rig of a file, of keywords, or of both. The keywords take precedence."""
    values = _merge_settings(mask, rig, settings)
    if values.get("mask") is None:
        raise InputError("a mask is needed: give the mask, its static image, or a rig file")
    sources = [*rig.input_files] if isinstance(rig, Rig) else [rig]
    for key, description in _IMAGE_DESCRIPTIONS.items():
        value = values.get(key)
        level = _parse_level(0 if value is None else value) if key == "dark" else None
        if level is not None and not abs(level) < MAX_MAGNITUDE:
            raise InputError(f"dark must be a level in counts or a frame, got {level}")
        if level is not None:
            values[key] = level
        elif value is not None:
            values[key] = as_mean_image(value, description, allow_nonfinite=True)
            sources.append(value)
    return validate_config(Rig, values, rig if is_path(rig) else "rig").with_input_files(sources)


def list_rig_files(mask: Source, rig: RigSource, settings: RigSettings) -> list[Path]:
    """Return the image files that `assemble_rig` reads."""
    values = _merge_settings(mask, rig, settings)
    return [split_name(values[key])[0] for key in _IMAGE_DESCRIPTIONS if is_path(values.get(key))]


def _merge_settings(mask: Source, rig: RigSource, settings: RigSettings) -> dict[str, Any]:
    stored: dict[str, Any] = dict(rig) if isinstance(rig, Rig) else _read_rig_file(Path(rig)) if rig else {}
    given = {key: value for key, value in {"mask": mask, **settings}.items() if value is not None}
    errors = stored.get("standard_errors")
    if isinstance(errors, dict):  # the error of an estimate does not describe the value that replaces it
        stored["standard_errors"] = {key: error for key, error in errors.items() if key not in given}
    return stored | given


def _parse_level(value: Source) -> float | None:
    """Return `value` as a number, or None if it is an image or a path."""
    try:
        return float(value) if np.ndim(value) == 0 else None
    except (TypeError, ValueError):
        return None


def _read_rig_file(path: Path) -> dict[str, Any]:
    values = read_yaml(path)
    for key in _IMAGE_DESCRIPTIONS:
        name = values.get(key)
        if isinstance(name, str) and _parse_level(name) is None:
            values[key] = path.parent / name.replace("\\", "/")
    return values
