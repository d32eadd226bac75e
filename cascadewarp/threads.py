"""How PyTorch's CPU threads wait for each other."""

import os


def wait_without_spinning() -> None:
    """Spinning makes a run many times slower on a busy computer. OpenMP reads this when torch is imported."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
