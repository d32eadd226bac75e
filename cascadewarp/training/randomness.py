"""Random numbers and fields. All come from torch's generator, which the training loop seeds at every step."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cascadewarp.tensors.filters import evaluate_bspline


def uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


def chance(share: float) -> bool:
    return uniform(0, 1) < share


def pick[Item](items: Sequence[Item]) -> Item:
    return items[int(torch.randint(len(items), ()))]


def smooth_noise(channels: int, shape: Sequence[int], cell_voxels: float, device: torch.device) -> Tensor:
    """``(1, channels, *shape)`` with about unit variance, and blobs about `cell_voxels` across."""
    control = torch.randn(1, channels, *(max(1, round(size / cell_voxels)) + 3 for size in shape), device=device)
    return evaluate_bspline(control * 1.44 ** len(shape), shape)
