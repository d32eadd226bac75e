"""Choosing the processor. A GPU counts only if it really computes: drivers and torch builds often claim more."""

import re
from collections.abc import Callable
from contextlib import suppress

import torch
from torch.nn import functional

from cascadewarp.errors import InputError
from cascadewarp.hardware.replay import forget_recordings

GPUS = "cuda", "mps"

# Only torch's CUDA allocator has a class for its error; the other libraries name themselves in the message.
_OUT_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED|ALLOCATION_FAILED")
_GPU_LIBRARY = re.compile(
    r"\b(cuda|cudnn|cublas|cufft|cusolver|cusparse|nvrtc|hip|miopen|mps|metal)(?![a-z])|unable to find an engine",
    re.IGNORECASE,
)
_passed: set[tuple[str, int]] = set()  # a failure is not kept: a GPU that was busy or full gets another try


def choose_device(
    name: str = "auto", dimension: int = 3, passed_over: Callable[[str], None] | None = None
) -> torch.device:
    """The device `name`, or for "auto" the first of CUDA, MPS and the CPU that works for images of `dimension`.

    `passed_over` is given a sentence for the user about each GPU that is there but fails its test.
    """
    if name == "auto":
        for gpu in GPUS:
            if absence(gpu):
                continue
            if not (reason := failure(gpu, dimension)):
                return torch.device(gpu)
            if passed_over:
                passed_over(f"The GPU ({gpu}) failed its test and was not used: {reason}.")
        return torch.device("cpu")
    if name != "cpu" and (reason := absence(name) or failure(name, dimension)):
        raise InputError(f"PyTorch cannot compute on the device '{name}' here ({reason}); choose auto or cpu.")
    return torch.device(name)


def describe_device(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def absence(gpu: str) -> str | None:
    """Why PyTorch has no such GPU to try, if it has none."""
    if gpu == "mps":
        return None if torch.backends.mps.is_available() else "PyTorch finds no Apple GPU"
    if not torch.backends.cuda.is_built():
        return "this PyTorch was built without CUDA"
    # With a driver that is too old, a card is counted though not available, and its test names the cause.
    return None if torch.cuda.is_available() or torch.cuda.device_count() else "PyTorch finds no NVIDIA GPU or driver"


def failure(gpu: str, dimension: int) -> str | None:
    """How the GPU fails at a small convolution and warp of that `dimension`, if it does."""
    if (gpu, dimension) not in _passed:
        try:
            found = _forward_and_backward(gpu, dimension)
        except Exception as error:  # missing kernels, drivers and builds each raise something else
            return _first_sentence(error)
        if not torch.allclose(found, _forward_and_backward("cpu", dimension), rtol=0.05):
            return "its numbers differ from the CPU's"
        _passed.add((gpu, dimension))
    return None


def gpu_shortcoming(error: RuntimeError) -> str | None:
    """Why the GPU gave up, if `error` is one that the CPU would not meet."""
    if isinstance(error, torch.cuda.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return "The GPU ran out of memory"
    if isinstance(error, NotImplementedError):
        return "This version of PyTorch lacks an operation for the GPU"
    if _GPU_LIBRARY.search(str(error)):
        return f"The GPU failed ({_first_sentence(error)})"
    return None


def release_gpu() -> None:
    """After a shortcoming: gives its cached memory back, and has it tested again before it is next used."""
    _passed.clear()
    forget_recordings()
    with suppress(RuntimeError):  # after some errors, every call to CUDA fails until the process ends
        torch.cuda.empty_cache()


def _first_sentence(error: Exception) -> str:
    return re.split(r"\.(?:\s|$)|\n", str(error).strip())[0] or type(error).__name__


def _forward_and_backward(name: str, dimension: int) -> torch.Tensor:
    with torch.inference_mode(False), torch.enable_grad():
        image = torch.ones(1, 1, *[4] * dimension, device=name, requires_grad=True)
        convolve = functional.conv2d if dimension == 2 else functional.conv3d
        points = torch.zeros(*image.shape[1:], dimension, device=name)
        sampled = functional.grid_sample(convolve(image, image), points, padding_mode="border", align_corners=False)
        sampled.sum().backward()
    assert image.grad is not None
    return image.grad.cpu()
