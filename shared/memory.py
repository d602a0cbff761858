"""Makes the C library reuse large blocks, which a round takes and frees by the thousand."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_BLOCK = 32 * 1024**2  # the most that glibc allows


def keep_freed_blocks(megabytes: int) -> None:
    """By default glibc gives them back at once, and the kernel then has to fault in and zero each page again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, megabytes * 1024**2)
