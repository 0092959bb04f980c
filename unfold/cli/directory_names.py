"""A distinct output directory name for each shot of a batch."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePath

ShotPath = tuple[PurePath, str | None]  # an absolute path, and the name of an array in that file
_RESERVED_CHARACTERS = re.compile(r'[<>:"/\\|?*]|[. ]$')  # on Windows, which also drops a final dot or space


def name_directories(shots: Sequence[ShotPath]) -> list[str]:
    """Return for each of the distinct `shots` its shortest candidate name that no other shot has."""
    levels = zip(*(path.parent.parts for path, _ in shots), strict=False)
    root_length = len(list(takewhile(lambda parts: len(set(parts)) == 1, levels)))  # 0 across Windows drives
    candidates = [_list_candidates(path, array_name, root_length) for path, array_name in shots]
    while True:
        groups = defaultdict(list)
        for names in candidates:  # Windows and macOS ignore case, and macOS the Unicode form
            groups[unicodedata.normalize("NFC", names[0]).casefold()].append(names)
        collisions = [group for group in groups.values() if len(group) > 1]
        if not collisions:
            return [names[0] for names in candidates]
        for group in collisions:  # the shots with the most candidates left move on to their next
            most_left = max(map(len, group))
            for names in group:
                if len(names) == most_left:
                    names.pop(0)


def _list_candidates(path: PurePath, array_name: str | None, root_length: int) -> list[str]:
    """Return the stem; the same with parent directories and extension; and that with a hash of the relative path."""
    stem = f"{path.stem}_{array_name}" if array_name else path.stem
    parents = [part.strip(":\\/") for part in path.parent.parts[root_length:]]
    long_name = "_".join([*parents, stem, path.suffix[1:]])
    digest = hashlib.sha256(ascii((path.parts[root_length:], array_name)).encode()).hexdigest()
    return [_RESERVED_CHARACTERS.sub("_", name) for name in (stem, long_name, f"{long_name}_{digest[:8]}")]
