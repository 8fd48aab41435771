"""Measure how much of the C heap is in use."""

import ctypes
import sys
from collections.abc import Callable

import psutil

# glibc returns the whole struct, so all its fields must be here, in its order.
_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class _Mallinfo2(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in _FIELDS.split())


def heap_meter() -> Callable[[], int]:
    """The resident size is the last resort: it stands still while freed memory is used again."""
    process, in_use = psutil.Process(), _allocators_count()
    # The system's heap is nearly empty where another malloc is loaded, such as tcmalloc.
    if in_use and in_use() > process.memory_info().rss / 100:
        return in_use
    return lambda: int(process.memory_info().rss)


def _allocators_count() -> Callable[[], int] | None:
    if hasattr(psutil, "heap_info"):
        return lambda: int((heap := psutil.heap_info()).heap_used + heap.mmap_used)
    # psutil has the heap only from 7.2 on, and a hosted notebook may come with an older one. So ask glibc.
    if sys.platform == "linux" and (mallinfo2 := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        mallinfo2.restype = _Mallinfo2
        return lambda: int((heap := mallinfo2()).uordblks + heap.hblkhd)
    return None
