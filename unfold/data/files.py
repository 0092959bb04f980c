"""Listing the files of a data set, and keeping as many of them in memory as fit."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from unfold.errors import InputError, InputWarning
from unfold.io.frame_directory import list_frames
from unfold.io.read import IMAGE_SUFFIXES, read_image, split_name

CACHE_BYTES = 2**30  # per data set; forked workers share it
_MAX_NAMED_FILES = 10  # in one warning


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Item = TypeVar("Item", bound=_Sized)


class FileCache(Generic[Item]):
    """Calls `read(name)`, and keeps the first results up to `CACHE_BYTES`. Access is random, so none is evicted."""

    def __init__(self, read: Callable[[str], Item]) -> None:
        self._read = read
        self._items: dict[str, Item] = {}
        self._byte_count = 0

    def get(self, name: str) -> Item:
        """Return the item of `name`."""
        if name in self._items:
            return self._items[name]
        item = self._read(name)
        if self._byte_count + item.nbytes <= CACHE_BYTES:
            self._items[name] = item
            self._byte_count += item.nbytes
        return item


def list_sources(
    paths: Iterable[str],
    key: str,
    suffixes: Collection[str],
    *,
    frame_directories: bool = False,
    excluded: Collection[Path] = (),
) -> list[str]:
    """Expand the directories among `paths`, recursively, and warn about each file in them that is left out.

    Args:
        paths: The value of the config key `key`. A file may be given as `file.mat:name`.
        key: For messages.
        suffixes: Of the files to take from a directory.
        frame_directories: Whether a directory of numbered frames is one source.
        excluded: Files to leave out without a warning.
    """
    sources: list[str] = []
    skipped: list[str] = []
    excluded = {path.resolve() for path in excluded}
    for name in paths:
        path = split_name(name)[0]
        if not path.exists():
            raise InputError(f"{key}: {path} does not exist")
        if not path.is_dir():
            sources.append(name)
            continue
        for entry in _walk_directory(path, frame_directories, set()):
            if entry.resolve() not in excluded:
                is_source = entry.is_dir() or entry.suffix.lower() in suffixes
                (sources if is_source else skipped).append(str(entry))
    if not sources:
        raise InputError(f"{key}: no file in {', '.join(paths)} is of a usable type ({' '.join(sorted(suffixes))})")
    if skipped:
        others = f" and {len(skipped) - _MAX_NAMED_FILES} more" if len(skipped) > _MAX_NAMED_FILES else ""
        names = ", ".join(skipped[:_MAX_NAMED_FILES])
        warnings.warn(f"{key}: left out for their file type: {names}{others}", InputWarning, stacklevel=2)
    return list(dict.fromkeys(sources))


def _walk_directory(directory: Path, frame_directories: bool, visited: set[Path]) -> Iterator[Path]:
    if directory.resolve() in visited:  # through a symbolic link
        return
    visited.add(directory.resolve())
    if frame_directories and _holds_frames(directory):
        yield directory
        return
    for path in sorted(directory.glob("[!.]*")):
        if path.is_dir():
            yield from _walk_directory(path, frame_directories, visited)
        else:
            yield path


def _holds_frames(directory: Path) -> bool:
    """Return whether `directory` is one video: a numbered sequence of single images, and no subdirectories."""
    if any(path.is_dir() for path in directory.glob("[!.]*")):
        return False
    try:
        frames = list_frames(directory, IMAGE_SUFFIXES, require_even_steps=False)
        read_image(frames[0])
    except InputError:
        return False
    return len(frames) > 1
