"""The `data` section of a config."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from unfold.config.base import Fraction, Fractions, Length, Lengths, NonNegatives, Positives, Section

FILE_KEYS = ("videos", "pairs", "shots")  # each replaces the generated scenes
Paths = str | Annotated[list[str], Field(min_length=1)]


class SplitConfig(Section):
    """How the files of a data set are divided; the rest are for training.

    Attributes:
        validation: The fraction of the files for validation.
        test: The fraction of the files for the test.
        seed: Chooses the files. It is independent of `train.seed`, so that runs compare.
    """

    validation: Annotated[float, Field(gt=0, lt=1)] = 0.1
    test: Annotated[float, Field(ge=0, lt=1)] = 0.1
    seed: NonNegativeInt = 0


class MaskConfig(Section):
    """The masks of simulated shots. A pair is a range to sample from.

    Attributes:
        file: A measured mask to crop from, instead of random codes.
        element: The side of a code element, in pixels.
        tile: The side of a learned code, in pixels.
        open: The open fraction.
        grey: The probability of a blurred, leaky, vignetted and noisy mask.
        fine: The probability of a half-open binary mask of single pixels, regardless of the keys above.
        misalignment: The standard deviation, in pixels, of the shift between a grey mask and the one that is assumed.
    """

    file: str | None = None
    element: Positives = (1, 1)
    tile: Length = 32
    open: Fractions = (0.5, 0.5)
    grey: Fraction = 0
    fine: Fraction = 0
    misalignment: NonNegatives = (0, 0)


class NoiseConfig(Section):
    """The detector of simulated shots. A pair is a range to sample from.

    Attributes:
        share: The probability of a noisy shot.
        peak: Counts at the brightest pixel.
        gain: Noise variance per count.
        read_noise: In counts.
        correlation: σ of the amplifier's spot, in pixels.
        correlated: The probability that a noisy shot has that spot.
        saturated: The probability of a shot with saturated pixels.
        defective: The probability of a shot with dead pixels and a dead column.
    """

    share: Fraction = 0.5
    peak: Positives = (2_000, 200_000)
    gain: NonNegatives = (16, 16)
    read_noise: NonNegatives = (5, 5)
    correlation: NonNegatives = (0, 0)
    correlated: Fraction = 1
    saturated: Fraction = 0
    defective: Fraction = 0


class DataConfig(Section):
    """The `data` section of a config: the shots to train on. A pair is a range to sample from.

    Attributes:
        scenes: The weight of each scene type.
        folder: A directory of videos and images for textures and footage.
        videos: Videos to use as they are, instead of `scenes`: a directory, or a list of files and directories.
        pairs: Measured streak images with their true videos, instead of simulated shots.
        shots: Measured streak images without truth, for `train.job: self-supervised`.
        split: The division of those files.
        augment: Random changes to `videos` in training.
        frames: T. None keeps all the frames of each file.
        height: H, in pixels.
        width: W, in pixels.
        size_step: Sizes are mostly multiples of this.
        shapes: (T, H, W) to choose from, instead of the four keys above. A GPU plans its kernels per shape.
        batch: Shots per step and device.
        batch_voxels: Voxels per step and device; sets the batch size of each shape, instead of `batch`.
        mask: The masks.
        noise: The detector.
        shear: Rows per frame.
        whole_shear: The probability of a shear of 1 regardless.
        blur: σ of a known Gaussian blur after the mask, in pixels.
        optics_blur: σ of a blur after the mask that the model knows only through the static image, in pixels.
        optics_blurred: The probability that a batch has that blur.
        whole_sensor_probability: Of a batch as cut from a whole sensor, with a dark border and dark frames.
        skew: Of such a batch: the pixels per row by which a tilt and a rotation shear its scenes, to either side.
        unsheared: The probability of an unsheared view.
        second_view: The probability of a second streak view.
        headroom: How much brighter than a crop the whole shot is taken to be.
        rig: A rig file, which sets the mask, the geometry and the noise.
    """

    scenes: dict[str, NonNegativeFloat] = {"layers": 0.7, "footage": 0.3}
    folder: str | None = None
    videos: Paths | None = None
    pairs: Paths | None = None
    shots: Paths | None = None
    split: SplitConfig = SplitConfig()
    augment: list[Literal["flip", "transpose", "reverse", "gamma"]] = []
    frames: Lengths | None = (8, 8)
    height: Lengths = (48, 48)
    width: Lengths = (48, 48)
    size_step: Length = 4
    shapes: list[tuple[Length, Length, Length]] = []
    batch: Annotated[int, Field(ge=1, le=4096)] = 4
    batch_voxels: PositiveInt | None = None
    mask: MaskConfig = MaskConfig()
    noise: NoiseConfig = NoiseConfig()
    shear: Positives = (1, 1)
    whole_shear: Fraction = 0
    blur: NonNegativeFloat = 0
    optics_blur: Positives = (0.4, 1.2)
    optics_blurred: Fraction = 0
    whole_sensor_probability: Fraction = 0
    skew: NonNegatives = (0, 0)
    unsheared: Fraction = 0
    second_view: Fraction = 0
    headroom: Positives = (1, 1)
    rig: str | None = None

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        keys = [key for key in FILE_KEYS if getattr(self, key)]
        if len(keys) > 1:
            raise ValueError(f"{keys[0]} and {keys[1]} exclude each other; set one of them to null")
        if self.frames is None and not keys:
            raise ValueError("frames needs a value, unless videos, pairs or shots is set")
        return self

    def get_file_source(self) -> tuple[str, list[str]] | None:
        """Return the one of `FILE_KEYS` that is set and its paths, or None if the scenes are generated."""
        for key in FILE_KEYS:
            paths = getattr(self, key)
            if paths:
                return key, [paths] if isinstance(paths, str) else paths
        return None
