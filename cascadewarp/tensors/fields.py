"""Sampling, composing and integrating displacement fields."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

_MAX_STACKED_ROWS = 100_000  # float32 places a point among these to a hundredth of a voxel


def identity_points(shape: Sequence[int], device: torch.device) -> Tensor:
    """The voxel centers of a grid, ``(1, dimension, *shape)``. Shared between callers: never write to it."""
    return _identity_points(tuple(shape), device)


def voxel_size(shape: Sequence[int], device: torch.device) -> Tensor:
    """Cube units per voxel, shaped to multiply a field."""
    return _voxel_size(tuple(shape), device)


def sample(values: Tensor, points: Tensor, mode: str = "bilinear", outside: str = "border") -> Tensor:
    """`values` at `points`; beyond the image, the edge value ("border") or 0 ("zeros")."""
    if (mode, outside) == ("bilinear", "border") and _suits_slices(values, points):
        return _sample_slices(values, points)
    batch = max(len(values), len(points))
    grid = points.movedim(1, -1).expand(batch, *points.shape[2:], -1)
    return functional.grid_sample(values.expand(batch, *values.shape[1:]), grid, mode, outside, False)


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
    moved = (affine[:, :-1, :-1] @ points.flatten(2)).add_(affine[:, :-1, -1:])
    return moved.unflatten(2, points.shape[2:])


def inside(points: Tensor) -> Tensor:
    """1 where a point lies within the image, else 0."""
    return points.detach().abs().amax(1, keepdim=True).le_(1)


def center_and_spread(region: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation of each coordinate in a soft `region`, shaped to multiply a field.

    Those of the whole cube, if it is empty.
    """
    axes, points = tuple(range(2, region.ndim)), identity_points(region.shape[2:], region.device)
    shares = region + 1e-9
    shares = shares / shares.sum(axes, keepdim=True)
    center = (points * shares).sum(axes, keepdim=True)
    return center, ((points - center).square() * shares).sum(axes, keepdim=True).sqrt()


def squared_norm(vectors: Tensor) -> Tensor:
    """The sum of squares over the channels, without the large temporary of ``square().sum()``."""
    first, *others = vectors.split(1, 1)
    total = first * first
    for component in others:
        total.addcmul_(component, component)
    return total


def _suits_slices(values: Tensor, points: Tensor) -> bool:
    lone_volume = values.ndim == 5 and len(values) == len(points) == 1 and values.device.type == "cpu"
    plain = not (values.requires_grad or points.requires_grad)
    return lone_volume and plain and values.shape[2] > 1 and values.shape[2] * values.shape[3] < _MAX_STACKED_ROWS


def _sample_slices(volume: Tensor, points: Tensor) -> Tensor:
    """Trilinear sampling as two bilinear look-ups in one tall picture of all the slices.

    torch's 2D sampler is vectorized and its 3D one is not. Both give a batch entry one core, so the points are split.
    """
    _, channels, depth, height, width = volume.shape
    x, y, z = points[0].flatten(1)
    index = z.mul(depth / 2).add_((depth - 1) / 2).clamp_(0, depth - 1)
    below = index.floor().clamp_(max=depth - 2)
    grid = points.new_empty(2, len(x))
    grid[0] = x
    row = torch.clamp(y, 1 / height - 1, 1 - 1 / height, out=grid[1])  # or it would blend with the next slice
    row.add_(below, alpha=2).add_(2 - depth).div_(depth - 1)  # into the cube of a picture of `depth - 1` slices
    pieces = max(count for count in range(1, torch.get_num_threads() + 1) if len(x) % count == 0)
    grid = grid.view(2, pieces, 1, -1).movedim(0, -1)
    picture = volume.reshape(1, channels, depth * height, width).contiguous().expand(pieces, -1, -1, -1)
    if channels == 1:  # both slices in one call, as two channels that overlap in memory
        both = picture.as_strided((pieces, 2, (depth - 1) * height, width), (0, height * width, width, 1))
        lower, upper = functional.grid_sample(both, grid, "bilinear", "border", False).split(1, 1)
    else:
        lower, upper = (
            functional.grid_sample(rows, grid, "bilinear", "border", False)
            for rows in (picture[:, :, :-height], picture[:, :, height:])
        )
    blended = lower.lerp_(upper, index.sub_(below).view(pieces, 1, 1, -1))
    return blended.transpose(0, 1).reshape(1, channels, *points.shape[2:])


@lru_cache(maxsize=16)
@torch.inference_mode(False)  # training shares this cache, and cannot use what inference mode makes
def _identity_points(shape: tuple[int, ...], device: torch.device) -> Tensor:
    axes = [(2 * torch.arange(size, device=device) + 1) / size - 1 for size in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1])[None]


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _voxel_size(shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor([2 / size for size in reversed(shape)], device=device).view(1, -1, *[1] * len(shape))
