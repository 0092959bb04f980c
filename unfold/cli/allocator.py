"""The C allocator's settings for a process that the command line owns."""

from unfold.inference.memory import load_glibc

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_MAX_REUSED_BLOCK_BYTES = 2**26
_MAX_RETAINED_BYTES = 2**30


def configure_allocator() -> None:
    """Make glibc reuse freed tensors. By default it unmaps each large block, and the next one costs page faults."""
    libc = load_glibc()
    if libc is not None:
        libc.mallopt(_M_MMAP_THRESHOLD, _MAX_REUSED_BLOCK_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _MAX_RETAINED_BYTES)
