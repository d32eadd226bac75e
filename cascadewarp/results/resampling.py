"""Full-size outputs, a slab at a time: ITK's values in a fraction of its time, and with no large temporaries."""

from collections.abc import Iterator

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from cascadewarp.files.conversion import cube_to_lps_mm
from cascadewarp.files.intensity import sample_values
from cascadewarp.results.deformation import Deformation
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.banded import AxisFilter, filter_axes
from cascadewarp.tensors.fields import apply_affine, identity_points, inside, sample
from cascadewarp.tensors.filters import interpolation_matrix
from cascadewarp.tensors.raster import Raster

_SLAB_VOXELS = 500_000


def slabs(shape: tuple[int, ...]) -> list[slice]:
    thickness = max(1, _SLAB_VOXELS // int(np.prod(shape[1:])))
    return [slice(start, start + thickness) for start in range(0, shape[0], thickness)]


def image_like(values: np.ndarray, reference: sitk.Image) -> sitk.Image:
    image = sitk.GetImageFromArray(values, isVector=False)
    image.CopyInformation(reference)
    return image


def upsampled(raster: Raster, grid: sitk.Image) -> sitk.Image:
    """A raster of one channel, interpolated linearly at the voxels of `grid`."""
    values = np.empty(grid.GetSize()[::-1], np.float32)
    for rows, slab in _on_grid(raster, grid):
        values[rows] = to_array(slab)[0, 0]
    return image_like(values, grid)


def warped_values(moving: sitk.Image, deformation: Deformation) -> np.ndarray:
    """`moving` at the voxels of the fixed grid, in floating point; NaN where it does not reach."""
    grid, field = deformation.fixed_grid, deformation.field
    n, to_cube = grid.GetDimension(), np.linalg.solve(cube_to_lps_mm(moving), deformation.affine_mm)
    to_cube[:-1, -1] += _tie_break(moving)
    if field is None:  # two cells a side, whose centers are the corners of the grid
        field = Raster(torch.zeros(1, n, *[2] * n), cube_to_lps_mm(grid) @ np.diag([2.0] * n + [1]))
    places = identity_points(field.shape, field.values.device) + field.values
    places = apply_affine(to_tensor(to_cube @ field.cube_to_lps_mm)[None], places)
    exact = np.float64 if moving.GetSizeOfPixelComponent() == 8 else np.float32
    source = to_tensor(sitk.GetArrayViewFromImage(moving), exact)[None, None]
    values = np.empty(grid.GetSize()[::-1], exact)
    for rows, points in _on_grid(field.with_values(places), grid):
        slab = sample(*_nearby(source, points.to(source.dtype)))
        values[rows] = to_array(slab.masked_fill_(inside(points) == 0, torch.nan))[0, 0]
    return values


def _tie_break(image: sitk.Image) -> np.ndarray:
    """A shift, in cube units, that changes no whole value by more than a few hundredths.

    Halfway between two voxels a mask is 0.5, and would be rounded the same way at both of its ends.
    """
    if sitk.GetArrayViewFromImage(image).dtype.kind == "f":
        return np.zeros(image.GetDimension())
    voxels = np.array([0.004, 0.007, 0.013])[: image.GetDimension()] / max(1, np.ptp(sample_values(image)))
    return 2 * voxels / image.GetSize()


def _nearby(source: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Only the slices or rows that `points` reach, which the sampler reads faster and more exactly."""
    size = source.shape[2]
    low, high = ((float(end) + 1) / 2 * size for end in points[:, -1].aminmax())
    start = int(np.clip(low - 1, 0, size - 2))
    count = int(np.clip(high + 2, start + 2, size)) - start
    along = points[:, -1:] * (size / count) + ((size - 2 * start) / count - 1)
    return source.narrow(2, start, count), torch.cat([points[:, :-1], along], 1)


def _on_grid(raster: Raster, grid: sitk.Image) -> Iterator[tuple[slice, Tensor]]:
    """Each slab of `grid`, and `raster` interpolated at its voxels."""
    shape = grid.GetSize()[::-1]
    raster = Raster(raster.values, np.linalg.solve(cube_to_lps_mm(grid), raster.cube_to_lps_mm)).upright()
    grid_to_raster = np.linalg.inv(raster.cube_to_lps_mm)
    scales, shifts = np.diag(grid_to_raster)[:-1], grid_to_raster[:-1, -1]
    centers = [(2 * np.arange(size) + 1) / size - 1 for size in shape]
    if not np.allclose(grid_to_raster[:-1, :-1], np.diag(scales), atol=1e-6):
        for rows in slabs(shape):
            points = to_tensor(np.meshgrid(centers[0][rows], *centers[1:], indexing="ij")[::-1])[None]
            yield rows, sample(raster.values, apply_affine(to_tensor(grid_to_raster)[None], points))
        return
    # With parallel axes, interpolation is one small matrix for each.
    matrices = []
    for positions, scale, shift, size in zip(centers, scales[::-1], shifts[::-1], raster.shape):
        indices = (scale * positions + shift + 1) * size / 2 - 0.5
        matrices.append(interpolation_matrix(to_tensor(indices.clip(0, size - 1), np.float64), size))
    across_slabs, device = matrices[0], raster.values.device
    within_slabs = [AxisFilter(matrix, device) for matrix in matrices[1:]]
    for rows in slabs(shape):
        used = across_slabs[rows].any(0).nonzero()[:, 0]
        near = raster.values.index_select(2, used)
        yield rows, filter_axes(near, [AxisFilter(across_slabs[rows][:, used], device), *within_slabs])
