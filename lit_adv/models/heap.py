"""Keeping the memory that one pass frees for the next."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
# glibc raises its mmap threshold to this by itself as large tensors are freed, and the trim threshold to twice this.
_SETTLED_BYTES = 2**25
_holders = 0


@contextmanager
def kept_heap() -> Iterator[None]:
    """Otherwise glibc returns a pass's activations to the system, and fetching them back takes a fifth of the next."""
    global _holders
    _holders += 1
    _trim_above(-1)
    try:
        yield
    finally:
        _holders -= 1
        if not _holders:
            _trim_above(2 * _SETTLED_BYTES)


def _trim_above(free_bytes: int) -> None:
    if _HAS_GLIBC:
        set_option = ctypes.CDLL(None).mallopt
        set_option(_MMAP_THRESHOLD, _SETTLED_BYTES)
        set_option(_TRIM_THRESHOLD, free_bytes)
