"""Sampling, composing and integrating displacement fields."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

_PARALLEL_FROM_VOXELS = 20_000


def identity_points(shape: Sequence[int], device: torch.device) -> Tensor:
    """The voxel centres of a grid, ``(1, dimension, *shape)``. Shared between callers: never write to it."""
    return _identity_points(tuple(shape), device)


def voxel_size(shape: Sequence[int], device: torch.device) -> Tensor:
    """Cube units per voxel, shaped to multiply a field."""
    return _voxel_size(tuple(shape), device)


def sample(values: Tensor, points: Tensor, mode: str = "bilinear", outside: str = "border") -> Tensor:
    """`values` at `points`; beyond the image, the edge value ("border") or 0 ("zeros")."""
    batch, pieces = max(len(values), len(points)), _piece_count(values, points)
    grid = points.movedim(1, -1).expand(batch, *points.shape[2:], -1)
    if pieces > 1:
        grid = grid.reshape(pieces, -1, 1, 1, 3)
    result = functional.grid_sample(values.expand(len(grid), *values.shape[1:]), grid, mode, outside, False)
    return result.transpose(0, 1).reshape(1, -1, *points.shape[2:]) if pieces > 1 else result


def warp(values: Tensor, displacement: Tensor) -> Tensor:
    """``values(x + displacement(x))`` on the grid of `displacement`."""
    return sample(values, identity_points(displacement.shape[2:], displacement.device) + displacement)


def compose(outer: Tensor, inner: Tensor) -> Tensor:
    """The displacement that moves a point by `inner` and then by `outer`, on the grid of `inner`."""
    return inner + warp(outer, inner)


def integrate(velocity: Tensor, squarings: int) -> Tensor:
    """The displacement after unit time in a stationary `velocity` field, by scaling and squaring."""
    displacement = velocity / 2**squarings
    for _ in range(squarings):
        displacement = compose(displacement, displacement)
    return displacement


def apply_affine(affine: Tensor, points: Tensor) -> Tensor:
    """Move `points` by homogeneous matrices, ``(batch, dimension + 1, dimension + 1)``."""
    moved = affine[:, :-1, :-1] @ points.flatten(2) + affine[:, :-1, -1:]
    return moved.unflatten(2, points.shape[2:])


def inside(points: Tensor) -> Tensor:
    """1 where a point lies within the image, else 0."""
    return (points.abs().amax(1, keepdim=True) <= 1).to(points.dtype)


def squared_norm(vectors: Tensor) -> Tensor:
    """The sum of squares over the channels, without the large temporary of ``square().sum()``."""
    first, *others = vectors.split(1, 1)
    total = first * first
    for component in others:
        total.addcmul_(component, component)
    return total


def _piece_count(values: Tensor, points: Tensor) -> int:
    """torch's 3D sampler gives each batch entry one core, so a lone volume is cut into a batch."""
    voxels = points[0, 0].numel()
    lone_volume = values.ndim == 5 and len(values) == len(points) == 1 and values.device.type == "cpu"
    if not lone_volume or values.requires_grad or voxels < _PARALLEL_FROM_VOXELS:
        return 1
    return max(count for count in range(1, torch.get_num_threads() + 1) if voxels % count == 0)


@lru_cache(maxsize=16)
def _identity_points(shape: tuple[int, ...], device: torch.device) -> Tensor:
    axes = [(2 * torch.arange(size, device=device) + 1) / size - 1 for size in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1])[None]


@lru_cache(maxsize=64)
def _voxel_size(shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor([2 / size for size in reversed(shape)], device=device).view(1, -1, *[1] * len(shape))
