"""When a process hands freed memory back to the kernel. Taking it again costs a page fault for every 4 kB."""

import ctypes

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX, ARENA_MAX = -1, -3, -4, -8
LARGEST_MMAP_THRESHOLD = 32 * 2**20
LIBC = ctypes.CDLL(None)  # only glibc has these calls


def keep_freed_memory(most_bytes: int | None = None) -> None:
    if most_bytes is None:
        options = {TRIM_THRESHOLD: 2**31 - 1, MMAP_MAX: 0}
    else:
        options = {TRIM_THRESHOLD: most_bytes, MMAP_THRESHOLD: min(most_bytes, LARGEST_MMAP_THRESHOLD), ARENA_MAX: 1}
    for option, value in options.items() if hasattr(LIBC, "mallopt") else ():
        LIBC.mallopt(option, value)


def release_freed_memory() -> None:
    if hasattr(LIBC, "malloc_trim"):
        LIBC.malloc_trim(0)
