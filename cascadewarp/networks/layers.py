"""Building blocks that serve 2D and 3D alike."""

from contextlib import AbstractContextManager
from functools import cache

import torch
from torch import Tensor, nn

LEAK = 0.1


def convolution(
    dimension: int, inputs: int, outputs: int, size: int = 3, stride: int = 1, bias: bool = True
) -> nn.Conv2d | nn.Conv3d:
    """Keeps the resolution, or divides it by `stride`."""
    kind = nn.Conv2d if dimension == 2 else nn.Conv3d
    return kind(inputs, outputs, size, stride, (size - 1) // 2, bias=bias)


def doubling_convolution(dimension: int, inputs: int, outputs: int, size: int, bias: bool = True) -> nn.Module:
    kind = nn.ConvTranspose2d if dimension == 2 else nn.ConvTranspose3d
    return kind(inputs, outputs, size, 2, size // 2 - 1, bias=bias)


def activation() -> nn.Module:
    return nn.LeakyReLU(LEAK, inplace=True)


def near_zero(layer: nn.Module) -> nn.Module:
    """Shrink an output layer, so that training starts at the identity."""
    for parameter in layer.parameters():
        parameter.data.mul_(0.01)
    return layer


def channels_last(values: Tensor) -> Tensor:
    return values.contiguous(memory_format=torch.channels_last if values.ndim == 4 else torch.channels_last_3d)


def reduced_precision(device: torch.device) -> AbstractContextManager:
    """bfloat16 for convolutions, where the processor has it. Geometry must stay outside: it needs float32."""
    fast = _has_bfloat16(device)
    return torch.autocast(device.type if fast else "cpu", torch.bfloat16, enabled=fast)


@cache
def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    is_supported = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)  # older versions do not tell
    return device.type == "cpu" and is_supported()
