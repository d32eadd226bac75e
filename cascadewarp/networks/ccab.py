"""CABN's convolutional cross-stitch affine block (Chang, Lu and Li, 2023, Fig. 3)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cascadewarp.networks.layers import activation, channels_last, convolution, near_zero, reduced_precision
from cascadewarp.tensors.filters import resize

MAX_ROTATION_RAD = math.radians(30)
MAX_SCALE = 1.8
MAX_SHIFT_CUBE = 0.7
_LAST_SIDE = 4


class CrossStitch(nn.Module):
    """Mixes the two branches at two scales and hands each its half back."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.wide = convolution(2, 2 * width, 2 * width, size=7)
        self.narrow = convolution(2, 2 * width, 2 * width, size=5, bias=False)

    def forward(self, fixed: Tensor, moving: Tensor) -> Sequence[Tensor]:
        both = torch.cat([fixed, moving], 1)
        return (both + self.wide(both) + self.narrow(both)).chunk(2, 1)


class CCAB(nn.Module):
    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.side = _LAST_SIDE * 2 ** len(widths)
        steps = list(zip([channels, *widths], widths))
        self.fixed_branch = nn.ModuleList(_stage(a, b) for a, b in steps)
        self.moving_branch = nn.ModuleList(_stage(a, b) for a, b in steps)
        self.stitches = nn.ModuleList(CrossStitch(width) for width in widths)
        self.head = near_zero(nn.Linear(2 * widths[-1] * _LAST_SIDE**2, 5))

    def forward(self, fixed: Tensor, moving: Tensor) -> Tensor:
        """The affine from the fixed cube to the moving cube, ``(batch, 3, 3)``."""
        fixed, moving = (channels_last(resize(image, (self.side, self.side))) for image in (fixed, moving))
        with reduced_precision(fixed):
            for fixed_stage, moving_stage, stitch in zip(self.fixed_branch, self.moving_branch, self.stitches):
                fixed, moving = stitch(fixed_stage(fixed), moving_stage(moving))
        # Unscaled, one optimizer step on this many inputs would saturate the tanh.
        return limited_affine(self.head(torch.cat([fixed, moving], 1).flatten(1).float()) / 8)


def limited_affine(raw: Tensor) -> Tensor:
    """Translation · scale · rotation (eq. 6 without shear) from five unbounded numbers per pair."""
    angle, scale_x, scale_y, shift_x, shift_y = raw.tanh().unbind(1)
    cos, sin = (MAX_ROTATION_RAD * angle).cos(), (MAX_ROTATION_RAD * angle).sin()
    scale_x, scale_y, zero = MAX_SCALE**scale_x, MAX_SCALE**scale_y, torch.zeros_like(angle)
    rows = [
        [scale_x * cos, -scale_x * sin, MAX_SHIFT_CUBE * shift_x],
        [scale_y * sin, scale_y * cos, MAX_SHIFT_CUBE * shift_y],
        [zero, zero, zero + 1],
    ]
    return torch.stack([torch.stack(row, 1) for row in rows], 1)


def _stage(inputs: int, outputs: int) -> nn.Module:
    first, second = convolution(2, inputs, outputs, stride=2), convolution(2, outputs, outputs)
    return nn.Sequential(first, activation(), second, nn.GroupNorm(1, outputs), activation())
