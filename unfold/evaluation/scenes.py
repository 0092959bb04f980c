"""True videos to simulate and score with."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from unfold.data.scenes import sample_scene
from unfold.errors import InputError
from unfold.io.codecs import VIDEO_SUFFIXES
from unfold.io.frame_directory import list_frames
from unfold.io.limits import check_size
from unfold.io.read import IMAGE_SUFFIXES, as_array, read_video, split_name

GENERATED_PREFIX = "generated:"
_GENERATED_NAME = re.compile(r"(?P<type>\w+)(?::(?P<height>[1-9]\d*)x(?P<width>[1-9]\d*))?(?::(?P<seed>\d{1,18}))?")
_DEFAULT_FRAME_COUNT, _DEFAULT_SIZE = 32, 128  # of a generated scene
_SCENE_SUFFIXES = VIDEO_SUFFIXES | {".mat", ".npz", ".npy", ".h5", ".hdf5", ".tif", ".tiff"}


def load_scene(name: str, frames: int | None, seed: int = 0) -> np.ndarray:
    """Return the first `frames` frames as float32 (T, H, W). 8-bit videos are scaled to 0..1; others keep their units.

    The name `generated:KIND[:HEIGHTxWIDTH][:SEED]` generates a scene instead, by default from `seed`.
    """
    if name.startswith(GENERATED_PREFIX):
        return _generate_scene(name, frames or _DEFAULT_FRAME_COUNT, seed)
    video = as_array(_read_scene(name, frames), name)
    return (video / 255 if video.dtype == np.uint8 else video).astype(np.float32)


def list_scenes(names: Sequence[str]) -> dict[str, str]:
    """Return each scene under a short label. A directory stands for its videos, unless it holds numbered frames."""
    scenes = list(dict.fromkeys(scene for name in names for scene in _expand_directory(name)))
    labels = [
        name.removeprefix(GENERATED_PREFIX) if name.startswith(GENERATED_PREFIX) else split_name(name)[0].stem
        for name in scenes
    ]
    counts = Counter(labels)
    return {label if label and counts[label] == 1 else name: name for label, name in zip(labels, scenes, strict=True)}


def _generate_scene(name: str, frame_count: int, default_seed: int) -> np.ndarray:
    match = _GENERATED_NAME.fullmatch(name.removeprefix(GENERATED_PREFIX))
    if not match:
        raise InputError(f"write a generated scene as generated:KIND[:HEIGHTxWIDTH][:SEED], not {name}")
    shape = frame_count, int(match["height"] or _DEFAULT_SIZE), int(match["width"] or _DEFAULT_SIZE)
    check_size(shape, name)
    return sample_scene(match["type"], shape, int(match["seed"] or default_seed)).contiguous().numpy()


def _read_scene(name: str, frames: int | None) -> np.ndarray:
    """The snapshot-imaging benchmark's .mat files hold another camera's `mask` and `meas` beside the scene, `orig`."""
    video = None
    if name.lower().endswith(".mat"):
        with suppress(InputError):
            video = read_video(f"{name}:orig")
    if video is None:
        return read_video(name, frames)
    if len(video) < (frames or 0):
        raise InputError(f"{name} has {len(video)} frames, not {frames}")
    return video[:frames]


def _expand_directory(name: str) -> list[str]:
    if name.startswith(GENERATED_PREFIX):
        return [name]
    path = split_name(name)[0]
    if not path.exists():
        raise InputError(f"{name} does not exist; `cup-unfold fetch` lists the data sets that it can download")
    if not path.is_dir() or _holds_frames(path):
        return [name]
    videos = [str(file) for file in sorted(path.glob("[!.]*")) if file.suffix.lower() in _SCENE_SUFFIXES]
    if not videos:
        raise InputError(f"there are no videos or numbered frames in {name}")
    return videos


def _holds_frames(directory: Path) -> bool:
    """Return whether the directory has a sequence of numbered files, and they are not videos themselves."""
    try:
        first_file = list_frames(directory, IMAGE_SUFFIXES, require_even_steps=False)[0]
    except InputError:
        return False
    try:
        _read_scene(str(first_file), 2)
    except InputError:
        return True
    return False
