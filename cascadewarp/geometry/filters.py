"""Separable filters as one small matrix per axis: on a CPU, matrix products beat convolutions several times over."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor


def filter_axes(values: Tensor, matrices: Sequence[Tensor | None]) -> Tensor:
    """Multiply each spatial axis by its ``(new size, old size)`` matrix; None leaves an axis as it is."""
    steps = [(axis, matrix) for axis, matrix in enumerate(matrices, 2) if matrix is not None]
    for axis, matrix in steps:
        shape = values.shape
        if axis == values.ndim - 1:
            values = values @ matrix.T
        else:
            rows = values.reshape(math.prod(shape[:axis]), shape[axis], -1)
            values = torch.bmm(matrix.expand(len(rows), -1, -1), rows).view(*shape[:axis], -1, *shape[axis + 1 :])
    return values


def blur(values: Tensor, sigma_voxels: float) -> Tensor:
    """Gaussian smoothing that keeps a constant image constant up to its edges."""
    if sigma_voxels <= 0:
        return values
    return filter_axes(values, [_gaussian(size, sigma_voxels, values.device) for size in values.shape[2:]])


def resize(values: Tensor, shape: Sequence[int], extrapolate: bool = False) -> Tensor:
    """Linear resampling of the same extent, antialiased where it shrinks.

    With `extrapolate`, ramps continue to the edge, so that the coordinates of an affine map are resized exactly.
    """
    sizes = zip(values.shape[2:], shape)
    return filter_axes(values, [_linear(a, b, extrapolate, values.device) if a != b else None for a, b in sizes])


def evaluate_bspline(control: Tensor, shape: Sequence[int]) -> Tensor:
    """Uniform cubic B-spline on a grid of `shape`; ``n + 3`` control points span ``n`` cells across the image."""
    return filter_axes(control, [_cubic(a, b, control.device) for a, b in zip(control.shape[2:], shape)])


def gradient(values: Tensor) -> Tensor:
    """Central differences per voxel, one-sided at the edges: ``(batch, channel, axis x y z, ...)``."""
    dimension = values.ndim - 2
    parts = []
    for axis in reversed(range(dimension)):
        matrices: list[Tensor | None] = [None] * dimension
        matrices[axis] = _difference(values.shape[2 + axis], values.device)
        parts.append(filter_axes(values, matrices))
    return torch.stack(parts, 2)


def standardise_locally(values: Tensor, sigma_voxels: float, noise: float) -> Tensor:
    """Zero mean and unit contrast in every Gaussian window; contrast below `noise` is not amplified."""
    detail = values - blur(values, sigma_voxels)
    return detail * (blur(detail.square(), sigma_voxels) + noise**2).rsqrt()


def _centres(size: int) -> Tensor:
    return (torch.arange(size, dtype=torch.float64) + 0.5) / size


@lru_cache(maxsize=256)
def _gaussian(size: int, sigma_voxels: float, device: torch.device) -> Tensor:
    distance = (torch.arange(size)[:, None] - torch.arange(size)).abs() / sigma_voxels
    weights = torch.exp(-0.5 * distance.square()) * (distance < 4)  # a tail of denormal numbers would be slow
    return (weights / weights.sum(1, keepdim=True)).to(device)


@lru_cache(maxsize=256)
def _linear(old_size: int, new_size: int, extrapolate: bool, device: torch.device) -> Tensor:
    if extrapolate and old_size > 1:
        position = _centres(new_size) * old_size - 0.5
        left = position.floor().clamp(0, old_size - 2)[:, None]
        index, fraction = torch.arange(old_size), position[:, None] - left
        weights = (index == left) * (1 - fraction) + (index == left + 1) * fraction
    else:
        distance = (_centres(new_size)[:, None] - _centres(old_size)).abs() * min(old_size, new_size)
        weights = (1 - distance).clamp(min=0)
    return (weights / weights.sum(1, keepdim=True)).float().to(device)


@lru_cache(maxsize=64)
def _cubic(control_count: int, size: int, device: torch.device) -> Tensor:
    distance = (_centres(size)[:, None] * (control_count - 3) + 1 - torch.arange(control_count)).abs()
    weights = ((2 - distance).clamp(min=0) ** 3 - 4 * (1 - distance).clamp(min=0) ** 3) / 6
    return weights.float().to(device)


@lru_cache(maxsize=64)
def _difference(size: int, device: torch.device) -> Tensor:
    return torch.gradient(torch.eye(size), dim=0)[0].to(device)
