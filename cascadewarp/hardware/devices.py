"""Choosing the processor. A GPU counts only if it really computes: drivers and torch builds often claim more."""

from functools import cache

import torch
from torch.nn import functional

from cascadewarp.errors import InputError

_OUT_OF_MEMORY = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")


def choose_device(name: str = "auto", dimension: int = 3) -> torch.device:
    """The device `name`, or for "auto" the first of CUDA, MPS and the CPU that works for images of `dimension`."""
    if name == "auto":
        return torch.device(next((gpu for gpu in ("cuda", "mps") if _works(gpu, dimension)), "cpu"))
    if name != "cpu" and not _works(name, dimension):
        raise InputError(f"PyTorch cannot compute on the device '{name}' here; choose auto or cpu.")
    return torch.device(name)


def describe_device(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def gpu_shortcoming(error: RuntimeError) -> str | None:
    """Why the GPU gave up, if `error` is one that the CPU would not meet."""
    # Only torch's CUDA allocator has a class for this; MPS, cuBLAS and cuDNN say it in words.
    if isinstance(error, torch.cuda.OutOfMemoryError) or any(words in str(error) for words in _OUT_OF_MEMORY):
        return "The GPU ran out of memory"
    if isinstance(error, NotImplementedError):
        return "This version of PyTorch lacks an operation for the GPU"
    return None


@cache
def _works(name: str, dimension: int) -> bool:
    try:
        found, expected = _forward_and_backward(name, dimension), _forward_and_backward("cpu", dimension)
        return torch.allclose(found, expected, rtol=0.05)
    except Exception:  # missing kernels, drivers and builds each raise something else
        return False


def _forward_and_backward(name: str, dimension: int) -> torch.Tensor:
    with torch.inference_mode(False), torch.enable_grad():
        image = torch.ones(1, 1, *[4] * dimension, device=name, requires_grad=True)
        convolve = functional.conv2d if dimension == 2 else functional.conv3d
        points = torch.zeros(*image.shape[1:], dimension, device=name)
        sampled = functional.grid_sample(convolve(image, image), points, padding_mode="border", align_corners=False)
        sampled.sum().backward()
    assert image.grad is not None
    return image.grad.cpu()
