"""Spares a process the page faults of handing large buffers back to the kernel, only to ask for them again."""

import ctypes
import os

TRIM_THRESHOLD, MMAP_THRESHOLD, ARENA_MAX = -1, -3, -8


def keep_freed_memory(most_bytes: int = 2**31 - 1) -> None:
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):  # glibc alone has it
        for option, value in {TRIM_THRESHOLD: most_bytes, MMAP_THRESHOLD: most_bytes, ARENA_MAX: 1}.items():
            libc.mallopt(option, value)
    # MAFDNet has more shapes of convolution than oneDNN remembers by default.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "8192")
