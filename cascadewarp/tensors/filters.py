"""Smoothing, resizing, B-splines and differences, each as one small matrix per axis."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from cascadewarp.tensors.banded import AxisFilter, filter_axes


def blur(values: Tensor, sigma_voxels: float) -> Tensor:
    """Gaussian smoothing that keeps a constant image constant up to its edges."""
    if sigma_voxels <= 0:
        return values
    return filter_axes(values, [_gaussian(size, sigma_voxels, values.device) for size in values.shape[2:]])


def blur_amid_zeros(values: Tensor, sigma_voxels: float, margin_voxels: int) -> Tensor:
    """As `blur`, with zeros round the image, so that a region ends at its faces."""
    margins = [margin_voxels] * 2 * (values.ndim - 2)
    return functional.pad(blur(functional.pad(values, margins), sigma_voxels), [-margin_voxels] * len(margins))


def resize(values: Tensor, shape: Sequence[int], extrapolate: bool = False) -> Tensor:
    """Linear resampling of the same extent, antialiased where it shrinks.

    With `extrapolate`, ramps continue to the edge, so that the coordinates of an affine map are resized exactly.
    """
    if values.shape[2:] == tuple(shape):
        return values
    sizes = zip(values.shape[2:], shape)
    return filter_axes(values, [_linear(a, b, extrapolate, values.device) if a != b else None for a, b in sizes])


def evaluate_bspline(control: Tensor, shape: Sequence[int]) -> Tensor:
    """Uniform cubic B-spline on a grid of `shape`; ``n + 3`` control points span ``n`` cells across the image."""
    return filter_axes(control, [_cubic(a, b, control.device) for a, b in zip(control.shape[2:], shape)])


def gradient(values: Tensor) -> Tensor:
    """Central differences per voxel, one-sided at the edges: ``(batch, channel, axis x y z, ...)``."""
    axes = reversed(range(2, values.ndim))
    return torch.stack([_difference(values.shape[axis], values.device)(values, axis) for axis in axes], 2)


def standardize_locally(values: Tensor, sigma_voxels: float, noise: float) -> Tensor:
    """Zero mean and unit contrast in every Gaussian window; contrast below `noise` is not amplified."""
    detail = values - blur(values, sigma_voxels)
    return detail * (blur(detail.square(), sigma_voxels) + noise**2).rsqrt()


def without_spots(values: Tensor, radius_voxels: int) -> Tensor:
    """A gray opening: removes what is bright and narrower than the window, and leaves edges where they are."""
    if not radius_voxels:
        return values
    for sign in (-1, 1):
        values = sign * values
        for axis in range(2, values.ndim):
            index = torch.arange(-radius_voxels, values.shape[axis] + radius_voxels, device=values.device)
            padded = values.index_select(axis, index.clamp(0, values.shape[axis] - 1))
            values = padded.movedim(axis, 0).contiguous().unfold(0, 2 * radius_voxels + 1, 1).amax(-1).movedim(0, axis)
        values = sign * values
    return values.contiguous()


def interpolation_matrix(indices: Tensor, size: int) -> Tensor:
    """Each row interpolates `size` samples linearly at one of the fractional `indices`, or extrapolates them."""
    left = indices.floor().clamp(0, size - 2)[:, None]
    columns, fraction = torch.arange(size), indices[:, None] - left
    return (columns == left) * (1 - fraction) + (columns == left + 1) * fraction


def _centers(size: int) -> Tensor:
    return (torch.arange(size, dtype=torch.float64) + 0.5) / size


@lru_cache(maxsize=256)
def _gaussian(size: int, sigma_voxels: float, device: torch.device) -> AxisFilter:
    distance = (torch.arange(size)[:, None] - torch.arange(size)).abs() / sigma_voxels
    weights = torch.exp(-0.5 * distance.square()) * (distance < 4)  # a tail of denormal numbers would be slow
    return AxisFilter(weights / weights.sum(1, keepdim=True), device)


@lru_cache(maxsize=256)
def _linear(old_size: int, new_size: int, extrapolate: bool, device: torch.device) -> AxisFilter:
    if extrapolate and old_size > 1:
        weights = interpolation_matrix(_centers(new_size) * old_size - 0.5, old_size)
    else:
        new, old = (_centers(size) * min(old_size, new_size) for size in (new_size, old_size))
        weights = (new[:, None] - old).abs_().neg_().add_(1).clamp_(min=0)
    return AxisFilter(weights.div_(weights.sum(1, keepdim=True)), device)


@lru_cache(maxsize=256)
def _cubic(control_count: int, size: int, device: torch.device) -> AxisFilter:
    distance = (_centers(size)[:, None] * (control_count - 3) + 1 - torch.arange(control_count)).abs()
    weights = ((2 - distance).clamp(min=0) ** 3 - 4 * (1 - distance).clamp(min=0) ** 3) / 6
    return AxisFilter(weights, device)


@lru_cache(maxsize=64)
def _difference(size: int, device: torch.device) -> AxisFilter:
    return AxisFilter(torch.gradient(torch.eye(size), dim=0)[0], device)
