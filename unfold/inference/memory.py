"""Access to glibc's allocator."""

import ctypes
import platform
from functools import cache


@cache
def load_glibc() -> ctypes.CDLL | None:
    """Return the process's C library if it is glibc, else None."""
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def release_freed_memory() -> None:
    """Return freed memory to the system, so that the resident size shows what is in use. It changes no setting."""
    libc = load_glibc()
    if libc is not None:
        libc.malloc_trim(0)
