"""`InputError`, and the conversion of other libraries' errors to one-line messages."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

_MAX_CAUSE_LENGTH = 200
# torch raises RuntimeError, not MemoryError. These are the messages of its CPU allocator (POSIX, Windows), of C++
# and of CUDA.
_ALLOCATION_FAILURE = re.compile(r"can't allocate memory|not enough memory|bad_alloc|out of memory")
_ALLOCATION_SIZE = re.compile(r"allocate ([\d.]+ \w+)")


class InputError(ValueError):
    """Input that cannot be used. The message is one line that names the cause."""


class InputWarning(UserWarning):
    """Input that is usable, but of which a part has no effect. The message is one line that names the part."""


def format_cause(error: BaseException) -> str:
    """Return the message of `error` as one short line."""
    cause = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
    return cause[:_MAX_CAUSE_LENGTH]


@contextmanager
def wrap_read_errors(path: str | PathLike[str]) -> Iterator[None]:
    """Convert any error into an `InputError` that names `path`: each parser has its own errors for damaged input."""
    try:
        with wrap_memory_errors(f"read {path}"):
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot read {path}: {format_cause(error)}") from error


@contextmanager
def wrap_memory_errors(action: str) -> Iterator[None]:
    """Convert a failed allocation into an `InputError` that names `action`, such as "reconstruct shot.tif"."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _ALLOCATION_FAILURE.search(str(error)):
            raise
        memory = "GPU memory" if "CUDA" in str(error) else "memory"
        size = _ALLOCATION_SIZE.search(str(error))
        detail = f": an allocation of {size[1]} failed" if size else ""
        raise InputError(f"not enough {memory} to {action}{detail}") from error
