"""glibc's allocator, where it is the one in use."""

import ctypes
import platform

from tensortable_core.limits import MIB

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def keep_pages_warm() -> None:
    """Makes answers reuse memory, as faulting in fresh pages costs more than filling them.

    It changes the whole process, so only one that does nothing but serve should ask for it.
    """
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 32 * MIB)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 64 * MIB)
        # Each arena would keep that much for itself.
        _GLIBC.mallopt(_M_ARENA_MAX, 2)


def return_free_pages() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
