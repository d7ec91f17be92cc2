"""Keeping the memory that one pass frees for the next."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

# Just under the largest block that glibc will serve from its heap.
_BLOCK_BYTES = 2**25 - 2**17
_BLOCKS = 64


@contextmanager
def kept_heap() -> Iterator[None]:
    """glibc returns the free top of its heap to the system, and fetching those pages back slows the next pass.

    So one block is held 2 GiB further up. The room below it is never touched, and none of malloc's settings change.
    """
    if not (libc := _glibc()):
        yield
        return
    # glibc takes blocks of this size from the heap once it has seen one freed.
    libc.free(libc.malloc(_BLOCK_BYTES + 2**16))
    *room, top = sorted(libc.malloc(_BLOCK_BYTES) or 0 for _ in range(_BLOCKS))
    for block in room:
        libc.free(block)
    try:
        yield
    finally:
        libc.free(top)


@cache
def _glibc() -> ctypes.CDLL | None:
    if platform.libc_ver()[0] != "glibc":
        return None
    import resource  # not on Windows

    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return None
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
    libc.free.restype, libc.free.argtypes = None, [ctypes.c_void_p]
    return libc
