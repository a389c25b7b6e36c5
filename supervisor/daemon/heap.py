"""Prepares the memory that the supervisor, the fork server and every worker are about to share.

A process that writes one byte to a shared page gets a copy of all of it. Such copies are nearly all
that a worker costs, in memory and in the time that it takes to start.
"""

import ctypes
import gc
from collections.abc import Callable

from sup.protocol.home import Home
from sup.worker.rehearsal import rehearse
from sup.worker.system import linux

# Python's allocator serves blocks up to this size, from a pool for each multiple of the step.
_LARGEST_OBJECT, _STEP = 512, 16
# glibc keeps a few freed blocks of each size up to this one aside, and hands them out first.
_LARGEST_CACHED, _CACHED_BLOCKS = 1032, 7
_SMALLEST_BLOCK, _BLOCK_HEADER = 24, 8
_MOST_HOLES = 20_000


def prepare_for_sharing(home: Home) -> None:
    rehearse(home)
    gc.collect()
    gc.freeze()  # a collection writes to every object that it looks at
    if linux.ENABLED:
        _plug_holes()


def _plug_holes() -> None:
    """Imports leave small free blocks all over the heap, and to use one is to copy its page.

    With those taken, and never freed, new objects lie together on a few pages.
    """
    libraries = ctypes.pythonapi
    for_objects, malloc = libraries.PyObject_Malloc, libraries.malloc
    for allocate in (for_objects, malloc):
        allocate.argtypes, allocate.restype = [ctypes.c_size_t], ctypes.c_size_t
    for size in range(_LARGEST_OBJECT, 0, -_STEP):
        _take_until_adjacent(for_objects, size, spacing=size, stretch=2048)
    for size in range(_LARGEST_CACHED, _SMALLEST_BLOCK, -_STEP):
        for _ in range(_CACHED_BLOCKS):
            malloc(size)
    _take_until_adjacent(malloc, _SMALLEST_BLOCK, spacing=_SMALLEST_BLOCK + _BLOCK_HEADER, stretch=16384)


def _take_until_adjacent(allocate: Callable[[int], int], size: int, spacing: int, stretch: int) -> None:
    """Blocks that follow one another for `stretch` bytes show that the small holes are used up."""
    start = previous = 0
    for _ in range(_MOST_HOLES):
        address = allocate(size)
        if address != previous + spacing:
            start = address
        elif address - start >= stretch:
            return
        previous = address
