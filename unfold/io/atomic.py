"""Writing that leaves each file either complete or unchanged."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unfold.errors import InputError

_STAGING_PREFIX = ".partial-cup-unfold-"
_STAGING_NAME = re.compile(re.escape(_STAGING_PREFIX) + r"(?P<pid>\d+)-[0-9a-f]{8}")
_LOCK_NAME = ".cup-unfold.lock"


def check_not_exists(paths: Iterable[Path], overwrite: bool) -> None:
    """Raise `InputError` if one of `paths` exists and `overwrite` is false."""
    for path in paths:
        if os.path.lexists(path) and not overwrite:
            raise InputError(f"{path} exists already; choose another name, or pass --overwrite (overwrite=True)")


@contextmanager
def staging_directory(directory: Path, obsolete_names: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a temporary directory. Once all its files are on disk, they move to `directory`, sorted by name.

    Args:
        directory: The destination, which is created if necessary.
        obsolete_names: Files in `directory` to delete just before the move.

    Raises:
        OSError: A write failed. Its `filename` is the destination of the file that was being written.
    """
    directory.mkdir(parents=True, exist_ok=True)
    # Not `mkdtemp`: on Windows, files keep its owner-only access list when they move out of it.
    staging = directory / f"{_STAGING_PREFIX}{os.getpid()}-{secrets.token_hex(4)}"
    try:
        staging.mkdir()
        yield staging
        staged_paths = sorted(staging.iterdir())
        for path in staged_paths:
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        for name in obsolete_names:
            (directory / name).unlink(missing_ok=True)
        for path in staged_paths:
            path.replace(directory / path.name)
    except OSError as error:
        destination = _find_destination(error, staging)
        if destination is None:
            raise
        # NumPy reports a short write without an errno.
        cause = error.strerror or "Incomplete write: the disk is full, or a quota or file size limit is reached"
        raise OSError(error.errno, cause, os.fspath(destination)) from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _find_destination(error: OSError, staging: Path) -> Path | None:
    """Return the destination of the staged file that caused `error`, or None if a file elsewhere caused it."""
    if error.filename is None:  # a write to an open file
        latest = max(staging.iterdir(), key=lambda path: path.stat().st_mtime_ns, default=staging)
        return staging.parent / latest.relative_to(staging)
    path = Path(str(error.filename))
    return staging.parent / path.relative_to(staging) if path.is_relative_to(staging) else None


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` when the block succeeds."""
    with staging_directory(path.parent) as staging:
        yield staging / path.name


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def remove_stale_files(directory: Path) -> None:
    """Remove the staging directories that killed processes left in `directory`."""
    import psutil

    for path in directory.glob(f"{_STAGING_PREFIX}*"):
        match = _STAGING_NAME.fullmatch(path.name)
        if match and not psutil.pid_exists(int(match["pid"])):
            shutil.rmtree(path, ignore_errors=True)


@contextmanager
def lock_directory(directory: Path, wait: bool = True) -> Iterator[None]:
    """Hold the lock of `directory`, which is created if necessary. The system releases it if the process is killed.

    Raises:
        InputError: Another process holds the lock, and `wait` is false.
    """
    import filelock

    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / _LOCK_NAME)
    try:
        lock.acquire(blocking=wait)
    except filelock.Timeout:
        raise InputError(f"another process is writing to {directory}; wait for it, or choose another output") from None
    try:
        yield
    finally:
        # Safe while the lock is held: a waiting filelock detects the unlinked file and opens the path again.
        # Windows does not allow it; there filelock deletes the file on release.
        with suppress(OSError):
            (directory / _LOCK_NAME).unlink()
        lock.release()
