"""Settings that PyTorch's CPU runtime reads from the environment."""

import os

_SETTINGS = {
    # Threads that spin for long are many times slower on a busy computer, and those that sleep at once on an idle one.
    "GOMP_SPINCOUNT": "10000",
    "KMP_BLOCKTIME": "1",  # the same for Windows and macOS, in milliseconds
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages on Linux, which spare volumes most of their page faults
}


def tune_runtime() -> None:
    """Takes effect only before torch is imported, and leaves the user's own values alone."""
    for name, value in _SETTINGS.items():
        os.environ.setdefault(name, value)
