"""Building blocks that serve 2D and 3D alike."""

from contextlib import AbstractContextManager
from functools import cache
from typing import cast

import torch
from torch import Tensor, nn

LEAK = 0.1
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch, "mkldnn_convolution")  # which is undocumented


class _VolumeConvolution(nn.Conv3d):
    """In float32, torch keeps oneDNN from one small volume, and takes 5 to 10 times as long over it."""

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cpu and _HAS_ONEDNN and not _has_bfloat16(input.device):
            padding = cast(tuple[int, ...], self.padding)
            return torch.mkldnn_convolution(input, self.weight, self.bias, padding, self.stride, self.dilation, 1)
        return super().forward(input)


def convolution(
    dimension: int, inputs: int, outputs: int, size: int = 3, stride: int = 1, bias: bool = True
) -> nn.Conv2d | nn.Conv3d:
    """Keeps the resolution, or divides it by `stride`."""
    kind = nn.Conv2d if dimension == 2 else _VolumeConvolution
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
    return values.contiguous(memory_format=_CHANNELS_LAST[values.ndim])


def store_kernels_channels_last(network: nn.Module) -> None:
    """Or each call would reorder them, and a convolution of one channel would put its result's channels first."""
    for kernel in network.parameters():
        if kernel.ndim in _CHANNELS_LAST:
            kernel.data = kernel.data.to(memory_format=_CHANNELS_LAST[kernel.ndim], copy=True)


def reduced_precision(images: Tensor) -> AbstractContextManager:
    """bfloat16 for convolutions, where the processor has it. Geometry must stay outside: it needs float32.

    Films are registered in float32, or results would differ between processors by over a tenth of a pixel.
    """
    fast = _has_bfloat16(images.device) and (images.ndim == 5 or not torch.is_inference_mode_enabled())
    return torch.autocast(images.device.type if fast else "cpu", torch.bfloat16, enabled=fast)


@cache
def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    is_supported = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)  # older versions do not tell
    return device.type == "cpu" and is_supported()
