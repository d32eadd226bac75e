"""Local volume change, and the guarantee that a field does not fold."""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from cascadewarp.geometry.fields import voxel_size
from cascadewarp.geometry.filters import blur, gradient

SMALLEST_VOLUME_RATIO = 0.01
_LOCAL_ROUNDS = 60


def jacobian_determinant(displacement: Tensor) -> Tensor:
    """Volume ratio of ``x + displacement(x)`` at each voxel, by central differences: ``(batch, 1, ...)``."""
    slopes = gradient(displacement / voxel_size(displacement.shape[2:], displacement.device))
    return _determinant(slopes.unbind(2))


def smallest_cell_determinant(displacement: Tensor) -> Tensor:
    """For each cell between voxel centers, the least volume ratio at its corners under linear interpolation.

    Central differences miss a fold that is one voxel wide; these one-sided ones do not.
    """
    voxels = displacement / voxel_size(displacement.shape[2:], displacement.device)
    cells = [size - 1 for size in voxels.shape[2:]]
    edges = [voxels.diff(dim=2 + axis) for axis in range(len(cells))]
    smallest = voxels.new_tensor(torch.inf)
    for corner in product((0, 1), repeat=len(cells)):
        columns = []
        for axis, edge in enumerate(edges):
            starts = [0 if other == axis else offset for other, offset in enumerate(corner)]
            columns.append(edge[:, :, *(slice(start, start + count) for start, count in zip(starts, cells))])
        smallest = torch.minimum(smallest, _determinant(columns[::-1]))
    return smallest


def unfold(displacement: Tensor) -> Tensor:
    """Smooth the field where it folds or nearly does, and nowhere else, until no cell is left that does."""
    if not displacement.isfinite().all():
        raise FloatingPointError("The deformation is not finite.")
    rounds = 0
    while (tight := smallest_cell_determinant(displacement) < SMALLEST_VOLUME_RATIO).any():
        rounds += 1
        at_corners = (functional.max_pool2d if tight.ndim == 4 else functional.max_pool3d)(tight.float(), 2, 1, 1)
        displacement = relax(displacement, at_corners, sigma_voxels=0.7 + rounds // 5 * 0.25)
        if rounds > _LOCAL_ROUNDS:  # shrinking towards the identity must end the loop
            displacement = 0.9 * displacement
    return displacement


def relax(displacement: Tensor, where: Tensor, sigma_voxels: float) -> Tensor:
    """Smooth the field round the voxels at which `where` is 1."""
    share = (3 * blur(where, sigma_voxels)).clamp_(max=1)
    return torch.lerp(displacement, blur(displacement, sigma_voxels), share)


def _determinant(columns: Sequence[Tensor]) -> Tensor:
    """det(I + S), where ``columns[j][:, i]`` is the slope of component i along axis j."""
    m = [[entry + 1 if i == j else entry for i, entry in enumerate(c.split(1, 1))] for j, c in enumerate(columns)]
    if len(m) == 2:
        return m[0][0] * m[1][1] - m[0][1] * m[1][0]
    (a, b, c), (d, e, f), (g, h, i) = m
    return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
