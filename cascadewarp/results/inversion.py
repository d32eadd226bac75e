"""Undoing ``affine(x + field(x))``: for some points exactly, or for a whole image as a new field."""

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from cascadewarp.files.conversion import cube_to_lps_mm
from cascadewarp.results.points import transformed, values_in_cube
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.fields import identity_points
from cascadewarp.tensors.raster import Raster

_MAX_CELLS = 2_000_000
_TOLERANCE_MM = 1e-3
_MAX_ITERATIONS = 300  # cheap, because finished points drop out


def source_points(affine_mm: np.ndarray, field: Raster | None, points_mm: np.ndarray) -> np.ndarray:
    """The points that `field` and then `affine_mm` take to `points_mm`."""
    points_mm = transformed(np.linalg.inv(affine_mm), points_mm)
    if field is None:
        return points_mm
    sources = _solve(field, to_tensor(transformed(np.linalg.inv(field.cube_to_lps_mm), points_mm).T))
    return transformed(field.cube_to_lps_mm, to_array(sources).T)


def inverse_field(affine_mm: np.ndarray, field: Raster, moving_grid: sitk.Image) -> Raster:
    """The field over `moving_grid` that, followed by the inverse of `affine_mm`, leads back."""
    n, cube = field.dimension, cube_to_lps_mm(moving_grid)
    cell_mm = (abs(np.linalg.det(affine_mm)) * np.prod(field.extent_mm / field.shape)) ** (1 / n)
    cells = 4 * np.linalg.norm(cube[:n, :n], axis=0) / cell_mm  # twice as fine, for where tissue is squeezed
    cells = np.ceil(cells / max(1, (cells.prod() / _MAX_CELLS) ** (1 / n)))
    cube = cube @ np.diag([*(cells + 2) / cells, 1])  # a margin, because where an ITK field ends, it jumps to zero
    shape = [int(count) + 2 for count in cells[::-1]]
    centers = to_array(identity_points(shape, torch.device("cpu"))).reshape(n, -1).T
    sources_mm = source_points(affine_mm, field, transformed(cube, centers))
    displacements = transformed(np.linalg.solve(cube, affine_mm), sources_mm) - centers
    return Raster(to_tensor(displacements.T).view(1, n, *shape), cube)


def _solve(field: Raster, targets: Tensor) -> Tensor:
    """The cube points x, ``(dimension, count)``, at which ``x + field(x)`` is `targets`.

    Plain fixed-point iteration diverges where tissue doubles in length, so each point takes a secant step length.
    """
    to_mm = to_tensor(field.extent_mm[::-1, None] / 2)
    solved, active = targets.clone(), torch.arange(targets.shape[1])
    points, length = targets, torch.ones(len(active))
    miss = values_in_cube(field, points)
    for _ in range(_MAX_ITERATIONS):
        step = -length * miss
        points = points + step
        earlier, miss = miss, points + values_in_cube(field, points) - targets
        change_mm = (miss - earlier) * to_mm
        length = ((step * to_mm * change_mm).sum(0) / change_mm.square().sum(0).clamp(min=1e-20)).clamp(0.1, 8)
        solved[:, active] = points
        left = ((miss * to_mm).square().sum(0) > _TOLERANCE_MM**2).nonzero()[:, 0]
        if not len(left):
            break
        active, length, points, targets, miss = (each[..., left] for each in (active, length, points, targets, miss))
    return solved
