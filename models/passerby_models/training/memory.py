"""The C library's allocator, set up for training on the CPU."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc otherwise gives each step's maps back to the system, and the next step pays to have them zeroed again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # The most that it accepts.
        mallopt(_M_TRIM_THRESHOLD, 2**30)
