"""When freed memory is kept, and when it is given back. C allocators other than glibc's are left as they are."""

import ctypes
import gc
import io
import mmap
import platform
import sys

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
REUSED_BYTES = 8 << 20

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_memory() -> None:
    """glibc maps new pages for a buffer that is larger than the last, and a history is larger on every turn."""
    if _glibc:
        _glibc.mallopt(M_MMAP_THRESHOLD, REUSED_BYTES)
        _glibc.mallopt(M_TRIM_THRESHOLD, 2 * REUSED_BYTES)


def in_huge_pages(start: io.BytesIO, size: int) -> io.BytesIO:
    """The same, with room to grow to this size. A buffer too large to reuse fills four times as fast this way."""
    if sys.platform != "linux" or not _glibc:
        return start
    buffer = io.BytesIO(bytes(size))  # its pages are not yet touched
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer.getbuffer()))
    _glibc.madvise(ctypes.c_void_p(address - address % mmap.PAGESIZE), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
    buffer.write(start.getbuffer())
    return buffer


def give_back_memory() -> None:
    """glibc keeps what a large history was parsed into, long after it is freed."""
    gc.collect()  # also empties the free lists, whose scattered objects pin Python's own arenas
    if _glibc:
        _glibc.malloc_trim(0)
