"""The check that precedes every write: an output never replaces an input, and replaces other files only on request."""

import os
from collections.abc import Hashable, Iterable
from pathlib import Path

from unfold.errors import InputError
from unfold.io.atomic import check_not_exists
from unfold.io.read import split_name


class InputFiles:
    """The files that an operation reads, indexed by device and inode so that every spelling of a path matches.

    Args:
        sources: Paths, with or without an array name (`file.mat:name`). A directory stands for the files in it.
            Values that name no existing file (arrays, numbers, None, shipped names) are ignored.
    """

    def __init__(self, sources: Iterable[object]) -> None:
        paths = [split_name(source)[0] for source in sources if isinstance(source, str | os.PathLike)]
        files = [file for path in paths for file in (path.iterdir() if path.is_dir() else [path])]
        self._paths = {file_id: file for file in files if (file_id := _get_file_id(file)) is not None}

    def __contains__(self, path: Path) -> bool:
        return _get_file_id(path) in self._paths

    def check_outputs(self, outputs: Iterable[Path]) -> None:
        """Raise `InputError` if one of `outputs` is one of the input files."""
        for output in outputs:
            source = self._paths.get(_get_file_id(output))
            if source is not None:
                raise InputError(
                    f"the output {output} is the input {source}, which is never replaced; choose another output"
                )


def check_outputs(outputs: Iterable[Path], inputs: Iterable[object], overwrite: bool) -> None:
    """Raise `InputError` if one of `outputs` is one of `inputs` (see `InputFiles`), or exists without `overwrite`."""
    outputs = list(outputs)
    InputFiles(inputs).check_outputs(outputs)
    check_writable(outputs)
    check_not_exists(outputs, overwrite)


def check_writable(outputs: Iterable[Path]) -> None:
    """Raise `InputError` if one of `outputs` cannot be created, so that this is known before the computation."""
    for output in outputs:
        if output.is_dir():
            raise InputError(f"cannot write {output}: it is a directory")
        parent = next((parent for parent in output.parents if parent.exists()), output.parent)
        if not parent.is_dir():
            raise InputError(f"cannot write {output}: {parent} is not a directory")
        if not os.access(parent, os.W_OK):
            raise InputError(f"cannot write {output}: no write permission for {parent}")


def _get_file_id(path: Path) -> Hashable | None:
    """Return a key that is equal for all links to one file, or None if there is no such file."""
    try:
        real_path = path.resolve()  # also for `missing/../file`, which names `file` once `missing` is created
        status = real_path.stat()
    except (OSError, ValueError, RuntimeError):
        return None
    # Some network file systems on Windows report inode 0 for every file.
    return (status.st_dev, status.st_ino) if status.st_ino else real_path
