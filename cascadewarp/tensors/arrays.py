"""NumPy to torch and back. DLPack works where ``Tensor.numpy`` does not: torch 2.2 beside NumPy 2."""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import Tensor


def to_tensor(array: ArrayLike, dtype: DTypeLike = np.float32) -> Tensor:
    """A copy of `array`, so that no later step can alter the caller's data."""
    return torch.from_dlpack(np.array(array, dtype=dtype, order="C"))


def to_array(tensor: Tensor) -> np.ndarray:
    """The values of `tensor`, not to be written to."""
    return np.from_dlpack(tensor.detach().cpu().contiguous())


@lru_cache(maxsize=64)
@torch.inference_mode(False)  # training shares this cache, and cannot use what inference mode makes
def constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """A few numbers, uploaded to a GPU only once. Shared between callers: never write to it."""
    return to_tensor(values).to(device)
