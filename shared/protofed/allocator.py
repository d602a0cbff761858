"""Makes glibc reuse large blocks, which transfers and training steps take and free by the thousand."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGEST_BLOCK = 32 * 1024**2  # the most that glibc allows


def keep_freed_blocks(megabytes: int, *, one_heap: bool = False) -> None:
    """Keep up to this much freed memory for reuse, to save CPU time. Other C libraries are left as they are.

    By default glibc gives large blocks back at once, and the kernel then has to fault in and zero each page again.
    `one_heap` saves memory: without it each thread keeps what it has freed to itself.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, megabytes * 1024**2)
        if one_heap:
            mallopt(_M_ARENA_MAX, 1)


def release_freed_blocks() -> None:
    """Give back what has been kept, after work whose blocks will not be asked for again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
