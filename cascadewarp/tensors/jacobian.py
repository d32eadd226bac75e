"""Local volume change, and the guarantee that a field does not fold."""

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from cascadewarp.tensors.fields import squared_norm, voxel_size
from cascadewarp.tensors.filters import blur, gradient

SMALLEST_VOLUME_RATIO = 0.01
_LOCAL_ROUNDS = 60


def jacobian_determinant(displacement: Tensor) -> Tensor:
    """Volume ratio of ``x + displacement(x)`` at each voxel, by central differences: ``(batch, 1, ...)``."""
    slopes = gradient(displacement / voxel_size(displacement.shape[2:], displacement.device))
    slopes.diagonal(dim1=1, dim2=2).add_(1)
    return _determinant(slopes.unbind(2))


def smallest_cell_determinant(displacement: Tensor) -> Tensor:
    """For each cell between voxel centers, the least volume ratio at its corners under linear interpolation.

    Central differences miss a fold that is one voxel wide; these one-sided ones do not.
    """
    shape = displacement.shape[2:]
    edges = _edges(displacement / voxel_size(shape, displacement.device), len(shape))
    smallest = displacement.new_tensor(torch.inf)
    for corner in product((0, 1), repeat=len(shape)):
        columns = []
        for axis, edge in enumerate(edges):
            starts = [0 if other == axis else offset for other, offset in enumerate(corner)]
            columns.append(edge[:, :, *(slice(start, start + size - 1) for start, size in zip(starts, shape))])
        smallest = torch.minimum(smallest, _determinant(columns[::-1]))
    return smallest


def unfold(displacement: Tensor) -> Tensor:
    """Smooth one field where it folds or nearly does, and nowhere else, until no cell is left that does."""
    if not displacement.sum().isfinite():
        raise FloatingPointError("The deformation is not finite.")
    shape, device = displacement.shape[2:], displacement.device
    corners = _corner_offsets(shape).to(device)
    tight = _first_voxels(smallest_cell_determinant(displacement) < SMALLEST_VOLUME_RATIO)
    rounds = 0
    while len(tight):
        rounds += 1
        at_corners = displacement.new_zeros(shape.numel()).index_fill_(0, (tight + corners).flatten(), 1)
        earlier = displacement
        sigma_voxels = 0.7 + 0.25 * (rounds // 5)  # wider and wider for a fold that does not yield
        displacement = relax(earlier, at_corners.view(1, 1, *shape), sigma_voxels)
        if rounds > _LOCAL_ROUNDS:  # shrinking towards the identity must end the loop
            displacement = 0.9 * displacement
        # Only the cells that have changed are checked again.
        cells = torch.cat([tight, _changed_cells(earlier, displacement)]).unique()
        voxels = displacement.flatten(2)[:, :, cells + corners] / voxel_size(shape, device).view(1, -1, 1, 1)
        ratios = _determinant(_edges(voxels.unflatten(2, [2] * len(shape)), len(shape))[::-1])  # at all corners at once
        tight = cells[ratios.view(len(corners), -1).amin(0) < SMALLEST_VOLUME_RATIO]
    return displacement


def relax(displacement: Tensor, where: Tensor, sigma_voxels: float) -> Tensor:
    """Smooth the field round the voxels at which `where` is 1."""
    share = (3 * blur(where, sigma_voxels)).clamp_(max=1)
    return torch.lerp(displacement, blur(displacement, sigma_voxels), share)


def _corner_offsets(shape: Sequence[int]) -> Tensor:
    """From a cell's first corner to each of its corners in the flattened field, ``(corners, 1)``."""
    strides = torch.tensor([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
    return torch.tensor(list(product((0, 1), repeat=len(shape)))) @ strides[:, None]


def _changed_cells(earlier: Tensor, later: Tensor) -> Tensor:
    """The first corner of each cell that has a corner at which the two fields differ."""
    change = squared_norm(later - earlier)
    for axis, size in enumerate(change.shape[2:], 2):
        change = change.narrow(axis, 0, size - 1) + change.narrow(axis, 1, size - 1)
    return _first_voxels(change > 0)


def _first_voxels(cells: Tensor) -> Tensor:
    """For each true cell, the index of its first corner in the flattened field."""
    return functional.pad(cells, [0, 1] * (cells.ndim - 2)).flatten().nonzero()[:, 0]


def _edges(voxels: Tensor, dimension: int) -> list[Tensor]:
    """Along each axis, the step to the next voxel after a displacement in `voxels`, which may have further axes."""
    edges = [voxels.diff(dim=2 + axis) for axis in range(dimension)]
    for component, edge in enumerate(edges[::-1]):
        edge[:, component] += 1
    return edges


def _determinant(columns: Sequence[Tensor]) -> Tensor:
    """Of the matrices whose entry in row i and column j is ``columns[j][:, i]``."""

    def minor(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
        return (a * d).addcmul_(b, c, value=-1)

    entries = [entry for column in columns for entry in column.split(1, 1)]
    if len(columns) == 2:
        return minor(*entries)
    a, b, c, d, e, f, g, h, i = entries
    return (a * minor(e, f, h, i)).addcmul_(b, minor(d, f, g, i), value=-1).addcmul_(c, minor(d, e, g, h))
