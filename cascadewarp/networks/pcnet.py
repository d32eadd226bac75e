"""PCNet: a dual-stream pyramid that refines one velocity field from coarse to fine."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from cascadewarp.networks.layers import channels_last, convolution, doubling_convolution, near_zero, reduced_precision
from cascadewarp.networks.pcnet_blocks import CORRELATION_OFFSETS, DFI, NFF, Encoder, LocalCorrelation, normalized
from cascadewarp.tensors.fields import compose, integrate, voxel_size, warp
from cascadewarp.tensors.filters import resize, standardize_locally
from cascadewarp.tensors.mapping import Mapping
from cascadewarp.tensors.overlap import ORGAN_CHANNELS


@dataclass(frozen=True)
class PCNetArchitecture:
    """The defaults are the published network."""

    widths: tuple[int, ...] = (16, 32, 64, 128)  # finest level first
    full_resolution: bool = True  # else the finest level is at half the input's
    shared_encoder: bool = False
    correlation: bool = False
    anatomy: bool = False  # organ outlines and local contrast as further input channels
    dfi_width: int = 16  # per field
    squarings: int = 7


class DecodingBlock(nn.Module):
    def __init__(self, inputs: int, width: int, fields: int, architecture: PCNetArchitecture) -> None:
        super().__init__()
        self.squarings = architecture.squarings
        self.enlarge = nn.Sequential(doubling_convolution(3, inputs, width, 4, bias=False), normalized(width))
        self.dfi, self.nff = DFI(fields, architecture.dfi_width), NFF(width)
        self.correlation = LocalCorrelation(width) if architecture.correlation else None
        last = fields == len(architecture.widths) - 1
        if self.correlation:
            self.mix = nn.Sequential(convolution(3, 3 * width + len(CORRELATION_OFFSETS), width), normalized(width))
        self.outputs = width if self.correlation else 3 * width
        hidden = [convolution(3, self.outputs, width)] if last else []
        self.head = nn.Sequential(*hidden, near_zero(convolution(3, width if last else self.outputs, 3)))

    def forward(self, state: Tensor, fixed: Tensor, moving: Tensor, velocities: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The new decoder features, the displacement so far, and this level's velocity, both in cube units."""
        shape, device = fixed.shape[2:], fixed.device
        voxel = voxel_size(shape, device)
        earlier = [resize(velocity, shape) / voxel for velocity in velocities]
        with reduced_precision(fixed):
            merged = self.dfi(earlier)
        displacement = integrate(merged.contiguous() * voxel, self.squarings)
        warped = channels_last(warp(moving.float(), displacement).to(fixed.dtype))
        with reduced_precision(fixed):
            state = self.nff([warped, fixed, self.enlarge(state)])
            if self.correlation:
                likeness = channels_last(self.correlation(fixed, warped).to(state.dtype))
                state = self.mix(channels_last(torch.cat([state, likeness], 1)))
            velocity = self.head(state)
        return state, displacement, velocity.float().contiguous() * voxel


class PCNet(nn.Module):
    conditional = False  # on the smoothness
    aligns = False  # needs an affine start

    def __init__(self, architecture: PCNetArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        widths, full_resolution = architecture.widths, architecture.full_resolution
        channels = 2 + ORGAN_CHANNELS if architecture.anatomy else 1
        self.size_multiple = 2 ** (len(widths) - 1 if full_resolution else len(widths))
        streams = 1 if architecture.shared_encoder else 2
        self.encoders = nn.ModuleList(Encoder(channels, widths, full_resolution) for _ in range(streams))
        width = widths[-1]
        self.correlation = LocalCorrelation(width) if architecture.correlation else None
        inputs = 2 * width + (len(CORRELATION_OFFSETS) if self.correlation else 0)
        self.bottleneck = nn.Sequential(
            convolution(3, inputs, width), normalized(width), convolution(3, width, width), normalized(width)
        )
        self.head = near_zero(convolution(3, width, 3))
        self.blocks = nn.ModuleList()
        for fields, finer in enumerate(widths[-2::-1], 1):
            block = DecodingBlock(width, finer, fields, architecture)
            self.blocks.append(block)
            width = block.outputs

    def forward(self, fixed: Tensor, moving: Tensor, smoothness: Tensor, roughly: bool = False) -> list[Mapping]:
        """One mapping, for aligned images ``(batch, intensity and any organs, z, y, x)``."""
        fixed, moving = self._inputs(fixed), self._inputs(moving)
        with reduced_precision(fixed):
            coarsest, *levels = zip(self.encoders[0](fixed), self.encoders[-1](moving))
            likeness = [self.correlation(*coarsest).to(coarsest[0].dtype)] if self.correlation else []
            state = self.bottleneck(channels_last(torch.cat([*coarsest, *likeness], 1)))
            velocity = self.head(state)
        velocities = [velocity.float().contiguous() * voxel_size(state.shape[2:], state.device)]
        for block, features in zip(self.blocks, levels):
            state, displacement, velocity = block(state, *features, velocities)
            velocities.append(velocity)
        identity = torch.eye(4, device=fixed.device).expand(len(fixed), 4, 4)
        return [Mapping(identity, compose(displacement, integrate(velocity, self.architecture.squarings)))]

    def _inputs(self, images: Tensor) -> Tensor:
        intensity, organs = images[:, :1], images[:, 1:]
        if not self.architecture.anatomy:
            return intensity
        organs = functional.pad(organs, [0, 0] * 3 + [0, ORGAN_CHANNELS - organs.shape[1]])
        return torch.cat([intensity, standardize_locally(intensity, 2, noise=0.03) / 2, organs], 1)
