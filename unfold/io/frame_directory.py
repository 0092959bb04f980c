"""The order of the numbered frames in a directory."""

import re
from collections import defaultdict
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path

from unfold.errors import InputError


def list_frames(directory: Path, suffixes: Collection[str], require_even_steps: bool) -> list[Path]:
    """Return the files whose names differ only in their numbers, in numeric order: `f2.tif` precedes `f10.tif`.

    Hidden files and files without a number are ignored. With `require_even_steps`, a gap in the numbers is an error,
    because a missing frame would shift the time of all later ones.
    """
    sequences = defaultdict(list)
    for path in sorted(directory.glob("[!.]*")):
        numbers = [int(digits) for digits in re.findall(r"\d+", path.stem)]
        if numbers and path.suffix.lower() in suffixes:
            sequences[re.sub(r"\d+", "#", path.stem) + path.suffix.lower()].append((numbers, path))
    patterns = [pattern for pattern, frames in sequences.items() if len(frames) > 1] or list(sequences)
    if not patterns:
        raise InputError(f"{directory} holds no numbered frames, such as frame_001.tif")
    if len(patterns) > 1:
        raise InputError(f"{directory} holds more than one sequence of frames: {patterns[0]} and {patterns[1]}")
    frames = sorted(sequences[patterns[0]])
    paths = [path for _, path in frames]
    if require_even_steps and len(frames) > 1:
        fields = list(zip(*(numbers for numbers, _ in frames), strict=True))
        indices = next((field for field in fields if len(set(field)) > 1), fields[0])
        steps = [later - earlier for earlier, later in pairwise(indices)]
        for step, (earlier, later) in zip(steps, pairwise(paths), strict=True):
            if step == 0 or step > min(filter(None, steps)):
                raise InputError(f"{directory}: a frame is missing or repeated between {earlier.name} and {later.name}")
    return paths
