"""CABN's B-spline U-Net-like block (Chang, Lu and Li, 2023, Fig. 4)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from cascadewarp.networks.layers import (
    activation,
    channels_last,
    convolution,
    doubling_convolution,
    near_zero,
    reduced_precision,
)

CONTROL_CELLS = 64  # control points 8 pixels apart on 512
_CONDITIONAL_MODULES = 5
_CODE_WIDTH = 64
_CONDITIONAL_LEAK = 0.2


class ConditionalModule(nn.Module):
    """A residual block whose feature statistics follow the smoothness (Mok and Chung, 2021)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs in (1, _CODE_WIDTH, _CODE_WIDTH, _CODE_WIDTH):
            layers += [nn.Linear(inputs, _CODE_WIDTH), nn.LeakyReLU(_CONDITIONAL_LEAK)]
        self.code = nn.Sequential(*layers)
        self.styles = nn.ModuleList(nn.Linear(_CODE_WIDTH, 2 * width) for _ in range(2))
        self.convolutions = nn.ModuleList(convolution(2, width, width, bias=False) for _ in range(2))
        near_zero(self.convolutions[-1])

    def forward(self, features: Tensor, smoothness: Tensor) -> Tensor:
        code, change = self.code(4 * smoothness[:, None] - 2), features
        for style, layer in zip(self.styles, self.convolutions):
            gain, offset = style(code)[..., None, None].chunk(2, 1)
            change = torch.addcmul(offset, functional.group_norm(change, change.shape[1]), 1 + gain)
            change = layer(functional.leaky_relu(change, _CONDITIONAL_LEAK))
        return features + change


class BUB(nn.Module):
    def __init__(self, channels: int, side: int, widths: Sequence[int]) -> None:
        """Each of `widths` is a stage that halves the resolution; the way up ends at the control grid."""
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(convolution(2, a, b, size=4, stride=2), activation(), convolution(2, b, b), activation())
            for a, b in zip([channels, *widths], widths)
        )
        self.bottleneck = nn.ModuleList(ConditionalModule(widths[-1]) for _ in range(_CONDITIONAL_MODULES))
        rising = [width for level, width in enumerate(widths, 1) if side >> level <= CONTROL_CELLS][::-1]
        steps = list(pairwise(rising))
        self.enlarge = nn.ModuleList(nn.Sequential(doubling_convolution(2, a, b, 4), activation()) for a, b in steps)
        self.merge = nn.ModuleList(nn.Sequential(convolution(2, 2 * b, b), activation()) for _, b in steps)
        for layer in [*self.down.modules(), *self.merge.modules()]:
            if isinstance(layer, nn.Conv2d):  # nothing normalizes these, so they must preserve the variance
                nn.init.kaiming_normal_(layer.weight)
        self.head = near_zero(nn.Conv2d(rising[-1], 2, 4, padding=2))  # from 64 cells to their 65 corners

    def forward(self, images: Tensor, smoothness: Tensor) -> Tensor:
        """Control point offsets in cube units, ``(batch, 2, 67, 67)``; `smoothness` is one number in [0, 1] a pair."""
        with reduced_precision(images):
            levels = [channels_last(images)]
            for down in self.down:
                levels.append(down(levels[-1]))
            features = levels.pop()
            for module in self.bottleneck:
                features = module(features, smoothness)
            for enlarge, merge in zip(self.enlarge, self.merge):
                features = merge(torch.cat([enlarge(features), levels.pop()], 1))
            offsets_cells = self.head(features)
        return functional.pad(offsets_cells.float().contiguous(), [1] * 4, mode="replicate") * (2 / CONTROL_CELLS)
