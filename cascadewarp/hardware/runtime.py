"""Settings of the whole process that make PyTorch faster on a CPU."""

import ctypes
import os
import platform

_ENVIRONMENT = {
    # Threads that spin for long are many times slower on a busy computer, and those that sleep at once on an idle one.
    "GOMP_SPINCOUNT": "10000",
    "KMP_BLOCKTIME": "1",  # the same for Windows and macOS, in milliseconds
    "OPENBLAS_THREAD_TIMEOUT": "16",  # the same for NumPy, as a power of 2 in cycles
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages on Linux, which spare volumes most of their page faults
}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def tune_runtime() -> None:
    """Takes full effect only before torch and NumPy are imported, and leaves the user's own variables alone."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if platform.libc_ver()[0] == "glibc":  # or each step's temporaries go back to the system and are faulted in anew
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
        libc.mallopt(_M_ARENA_MAX, 1)  # and what one thread has freed serves the next
