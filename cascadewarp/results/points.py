"""Lists of points, ``(count, dimension)`` in LPS millimeters, against images and rasters."""

import numpy as np
import SimpleITK as sitk
from torch import Tensor

from cascadewarp.errors import InputError
from cascadewarp.files.conversion import cube_to_lps_mm
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.fields import sample
from cascadewarp.tensors.raster import Raster


def transformed(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:-1, :-1].T + matrix[:-1, -1]


def within(image: sitk.Image, points_mm: np.ndarray) -> np.ndarray:
    return np.abs(transformed(np.linalg.inv(cube_to_lps_mm(image)), points_mm)).max(1) <= 1


def check_points(points_mm: np.ndarray, image: sitk.Image, role: str) -> None:
    """Refuses points that cannot belong to `image`, as voxel indices and RAS coordinates mostly cannot."""
    if points_mm.shape[1:] != (image.GetDimension(),):
        raise InputError(f"The {role} have the shape {points_mm.shape}; give (count, {image.GetDimension()}).")
    if not within(image, points_mm).any():
        raise InputError(f"None of the {role} lies within its image; give them in LPS millimeters.")


def voxel_centers_mm(image: sitk.Image, indices: np.ndarray) -> np.ndarray:
    """`indices` are ``(count, dimension)``, in the order of the image's array."""
    return transformed(cube_to_lps_mm(image), (2 * indices[:, ::-1] + 1) / image.GetSize() - 1)


def values_at(raster: Raster, points_mm: np.ndarray) -> np.ndarray:
    """``(count, channel)``; beyond the raster, its edge values."""
    points = transformed(np.linalg.inv(raster.cube_to_lps_mm), points_mm)
    return to_array(values_in_cube(raster, to_tensor(points.T))).T


def values_in_cube(raster: Raster, points: Tensor) -> Tensor:
    """``(channel, count)``, at the points ``(dimension, count)`` of the raster's own cube."""
    as_grid = points.reshape(1, *points.shape, *[1] * (raster.dimension - 1))
    return sample(raster.values, as_grid)[0].flatten(1)


def spread(distances: np.ndarray) -> dict[str, float]:
    figures = {"mean": distances.mean(), "p95": np.percentile(distances, 95), "max": distances.max()}
    return {name: round(float(value), 4) for name, value in figures.items()}
