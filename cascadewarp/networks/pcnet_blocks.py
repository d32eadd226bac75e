"""The parts of PCNet (Lv et al., 2022): its encoder, and the DFI and NFF modules of each decoding block."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from cascadewarp.networks.layers import activation, channels_last, convolution

CORRELATION_OFFSETS = [(0, 0), *((axis, shift) for axis in range(3) for shift in (-2, -1, 1, 2))]
_CORRELATION_WIDTH = 8


class InstanceNorm(nn.Module):
    """With a learned scale and shift. Batch norm on one image at a time is the only fast channels-last kernel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, features: Tensor) -> Tensor:
        images = [features] if len(features) == 1 else features.split(1)
        normalized = [
            functional.batch_norm(image, None, None, self.weight, self.bias, training=True) for image in images
        ]
        return normalized[0] if len(features) == 1 else torch.cat(normalized)


def normalized(width: int) -> nn.Module:
    return nn.Sequential(InstanceNorm(width), activation())


class ResidualStage(nn.Module):
    """Halves the resolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.reduce = convolution(3, inputs, outputs, stride=2)
        self.change = nn.Sequential(normalized(outputs), convolution(3, outputs, outputs))
        self.finish = normalized(outputs)

    def forward(self, features: Tensor) -> Tensor:
        reduced = self.reduce(features)
        return self.finish(reduced + self.change(reduced))


class Encoder(nn.Module):
    def __init__(self, channels: int, widths: Sequence[int], full_resolution: bool) -> None:
        super().__init__()
        # A kernel of 4 keeps the halved grid centered on the full one.
        size, stride = (3, 1) if full_resolution else (4, 2)
        first = convolution(3, channels, widths[0], size, stride)
        stages = (ResidualStage(a, b) for a, b in pairwise(widths))
        self.stages = nn.ModuleList([nn.Sequential(first, normalized(widths[0])), *stages])

    def forward(self, images: Tensor) -> list[Tensor]:
        """Features, the coarsest first."""
        levels = [channels_last(images)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        return levels[:0:-1]


class DFI(nn.Module):
    """Deformation field integration: one velocity, as a gated sum of all the coarser ones."""

    def __init__(self, fields: int, width_per_field: int) -> None:
        super().__init__()
        width = fields * width_per_field
        self.gates = nn.Sequential(
            convolution(3, 3 * fields, width), convolution(3, width, width), convolution(3, width, 3 * fields)
        )

    def forward(self, velocities: Sequence[Tensor]) -> Tensor:
        stacked = torch.cat(list(velocities), 1)
        # The offset opens the gates at the start of training, when every level should count in full.
        gated = stacked * (self.gates(channels_last(stacked)).float() + 2).sigmoid()
        return gated.unflatten(1, (-1, 3)).sum(1)


class NFF(nn.Module):
    """Non-rigid feature fusion: weighs the warped, fixed and decoder features per voxel, then per channel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.shares = nn.Sequential(
            convolution(3, 3 * width, width, size=1), convolution(3, width, width), convolution(3, width, 3)
        )
        hidden = max(1, 3 * width // 8)
        self.attention = nn.Sequential(nn.Linear(3 * width, hidden), nn.ReLU(), nn.Linear(hidden, 3 * width))

    def forward(self, parts: Sequence[Tensor]) -> Tensor:
        shares = self.shares(channels_last(torch.cat(list(parts), 1))).softmax(1).split(1, 1)
        fused = torch.cat([part * share.to(part.dtype) for part, share in zip(parts, shares)], 1)
        # On a CPU `amax` is slow on channels-last features; on a GPU the pool gives each channel a single thread.
        peaks = functional.max_pool3d(fused, fused.shape[2:]).flatten(1) if fused.is_cpu else fused.amax((2, 3, 4))
        gain = self.attention(fused.mean((2, 3, 4))) + self.attention(peaks)
        return fused * gain.sigmoid()[..., None, None, None]


class LocalCorrelation(nn.Module):
    """How alike a voxel's features are to those up to two voxels away, along each axis, in the other image."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = convolution(3, width, _CORRELATION_WIDTH, size=1)

    def forward(self, fixed: Tensor, warped: Tensor) -> Tensor:
        a, b = (self.project(features).float().contiguous() for features in (fixed, warped))
        a, b = (features * (features.square().sum(1, keepdim=True) + 1e-2).rsqrt() for features in (a, b))
        padded = [functional.pad(b, [0, 0] * (2 - axis) + [2, 2]) for axis in range(3)]
        shifted = (padded[axis].narrow(2 + axis, 2 + shift, b.shape[2 + axis]) for axis, shift in CORRELATION_OFFSETS)
        similarity = torch.stack([(a * other).sum(1) for other in shifted], 1)
        return 3 * (similarity - similarity.mean(1, keepdim=True))
