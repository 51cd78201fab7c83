"""When glibc keeps freed memory, and when it gives it back. Other allocators are left as they are."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
REUSED_BYTES = 8 << 20

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_memory() -> None:
    """glibc maps new pages for a buffer that is larger than the last, and a history is larger on every turn."""
    if _glibc:
        _glibc.mallopt(M_MMAP_THRESHOLD, REUSED_BYTES)
        _glibc.mallopt(M_TRIM_THRESHOLD, 2 * REUSED_BYTES)


def give_back_memory() -> None:
    """glibc keeps what a large history was parsed into, long after it is freed."""
    if _glibc:
        _glibc.malloc_trim(0)
