"""A finished registration without its images: it moves points and images either way, and knows its volume change."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from cascadewarp.errors import InputError
from cascadewarp.geometry.arrays import to_array, to_tensor
from cascadewarp.geometry.fields import identity_points, sample
from cascadewarp.geometry.jacobian import jacobian_determinant
from cascadewarp.geometry.raster import Raster
from cascadewarp.images.conversion import cube_to_lps_mm
from cascadewarp.images.intensity import background_value
from cascadewarp.images.reading import ImageSource
from cascadewarp.images.segments import looks_like_labels, read_layers
from cascadewarp.transform.export import to_transform

Side = Literal["fixed", "moving"]

_MAX_INVERSE_CELLS = 2_000_000
_SAMPLE_POINTS = 10_000
_TOLERANCE_MM = 1e-3
_MAX_ITERATIONS = 300  # cheap, because finished points drop out


@dataclass(frozen=True)
class Deformation:
    """Takes a fixed point x to the moving point ``affine(x + field(x))``. Points are ``(count, dimension)``, in LPS."""

    affine_mm: np.ndarray
    field: Raster | None
    fixed_grid: sitk.Image  # only the geometry of these two matters
    moving_grid: sitk.Image
    calibrated: bool = True  # if not, a millimeter of the header is none in the patient
    magnification: float = 1.0  # the area ratio between two films, which is no change in the patient

    @cached_property
    def transform(self) -> sitk.Transform:
        return to_transform(self.affine_mm, self.field)

    @cached_property
    def jacobian(self) -> Raster:
        """The local volume ratio, moving over fixed, at the resolution of the field."""
        scale = float(np.linalg.det(self.affine_mm)) / self.magnification
        if self.field is None:
            shape = (1, 1, *[2] * self.fixed_grid.GetDimension())
            return Raster(torch.full(shape, scale), cube_to_lps_mm(self.fixed_grid))
        return self.field.with_values(scale * jacobian_determinant(self.field.values))

    @cached_property
    def inverse(self) -> "Deformation":
        """The same registration with the roles exchanged, as a field that covers the moving image."""
        affine_mm, field = np.linalg.inv(self.affine_mm), None
        if self.field is not None:
            n, cube = self.field.dimension, cube_to_lps_mm(self.moving_grid)
            cell_mm = (abs(np.linalg.det(self.affine_mm)) * np.prod(self.field.extent_mm / self.field.shape)) ** (1 / n)
            cells = 4 * np.linalg.norm(cube[:n, :n], axis=0) / cell_mm  # twice as fine, for where tissue is squeezed
            cells = np.ceil(cells / max(1, (cells.prod() / _MAX_INVERSE_CELLS) ** (1 / n)))
            cube = cube @ np.diag([*(cells + 2) / cells, 1])  # where an ITK field ends, it jumps to zero
            shape = [int(count) + 2 for count in cells[::-1]]
            centers = to_array(identity_points(shape, torch.device("cpu"))).reshape(n, -1).T
            sources = transformed(np.linalg.solve(cube, self.affine_mm), self._to_fixed(transformed(cube, centers)))
            field = Raster(to_tensor((sources - centers).T).view(1, n, *shape), cube)
        return Deformation(affine_mm, field, self.moving_grid, self.fixed_grid, self.calibrated, 1 / self.magnification)

    @property
    def distance_unit(self) -> str:
        return "mm" if self.calibrated else "px"

    def grid(self, side: Side) -> sitk.Image:
        if side not in ("fixed", "moving"):
            raise InputError(f"There is no image {side!r}; choose fixed or moving.")
        return self.fixed_grid if side == "fixed" else self.moving_grid

    def unit_mm(self, side: Side) -> float:
        """The header's millimeters in one `distance_unit` of that image."""
        spacing = self.grid(side).GetSpacing()
        return 1.0 if self.calibrated else math.prod(spacing) ** (1 / len(spacing))

    def carry_points(self, points_mm: np.ndarray, to: Side = "fixed") -> np.ndarray:
        """Points of the other image, at their places in the image `to`."""
        points_mm, dimension = np.asarray(points_mm, float), self.grid(to).GetDimension()
        if points_mm.ndim != 2 or points_mm.shape[1] != dimension:
            raise InputError(f"The points have the shape {points_mm.shape}; give (count, {dimension}).")
        if to == "fixed":
            return self._to_fixed(points_mm)
        if self.field is not None:
            points_mm = points_mm + values_at(self.field, points_mm) @ self.field.cube_to_lps_mm[:-1, :-1].T
        return transformed(self.affine_mm, points_mm)

    def carry(self, source: ImageSource, to: Side = "fixed", labels: bool | None = None) -> sitk.Image:
        """A copy, on the grid of the image `to`, of an image or segmentation that lies with the other image.

        `labels` keeps whole values, by nearest neighbor; None judges by the pixels.
        """
        layers, tags = read_layers(source, self.grid("moving" if to == "fixed" else "fixed"), "image to carry")
        moved = self.carry_layers(layers, to, bool(tags) or looks_like_labels(layers[0]) if labels is None else labels)
        carried = moved[0] if len(moved) == 1 else sitk.Compose(moved)
        if tags and carried.GetDimension() == 2:
            carried = sitk.JoinSeries(carried)  # Slicer reads no 2D segmentation
        extent = " ".join(f"0 {size - 1}" for size in carried.GetSize())
        for key, value in tags.items():
            carried.SetMetaData(key, extent if key.endswith("_Extent") else value)
        return carried

    def carry_layers(self, layers: list[sitk.Image], to: Side, labels: bool) -> list[sitk.Image]:
        target, way = self.grid(to), self if to == "fixed" else self.inverse
        if any(layer.GetDimension() != target.GetDimension() for layer in layers):
            raise InputError(f"The registered images are {target.GetDimension()}D, and this is not; pick another.")
        method, outside = (sitk.sitkNearestNeighbor, 0) if labels else (sitk.sitkLinear, background_value(layers[0]))
        moved = [sitk.Resample(layer, target, way.transform, method, outside) for layer in layers]
        if not any((sitk.GetArrayViewFromImage(layer) != outside).any() for layer in moved):
            raise InputError(f"Nothing of it lands on the {to} image; check that it belongs to the other image.")
        return moved

    def round_trip_error(self, back: "Deformation | None" = None) -> dict[str, float] | None:
        """How far from its start a fixed point ends, taken to the moving image and returned by `back`.

        Without `back`, each point is solved for. The unit is `distance_unit`; None if the images do not overlap.
        """
        shape = _SAMPLE_POINTS, self.fixed_grid.GetDimension()
        starts = transformed(cube_to_lps_mm(self.fixed_grid), np.random.default_rng(0).uniform(-1, 1, shape))
        ends = self.carry_points(starts, "moving")
        if not (seen := within(self.moving_grid, ends)).any():
            return None
        returned = back.carry_points(ends[seen], "moving") if back else self._to_fixed(ends[seen])
        return spread(np.linalg.norm(returned - starts[seen], axis=1) / self.unit_mm("fixed"))

    def _to_fixed(self, points_mm: np.ndarray) -> np.ndarray:
        points_mm = transformed(np.linalg.inv(self.affine_mm), points_mm)
        if self.field is None:
            return points_mm
        cube = self.field.cube_to_lps_mm
        sources = _solve(self.field, to_tensor(transformed(np.linalg.inv(cube), points_mm).T))
        return transformed(cube, to_array(sources).T)


def field_raster(vectors_mm: sitk.Image) -> Raster:
    """The field of a `Deformation`, from the form in which ITK stores it."""
    cube = cube_to_lps_mm(vectors_mm)
    vectors = sitk.GetArrayViewFromImage(vectors_mm) @ np.linalg.inv(cube[:-1, :-1]).T
    return Raster(to_tensor(np.moveaxis(vectors, -1, 0))[None], cube)


def transformed(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:-1, :-1].T + matrix[:-1, -1]


def within(image: sitk.Image, points_mm: np.ndarray) -> np.ndarray:
    return np.abs(transformed(np.linalg.inv(cube_to_lps_mm(image)), points_mm)).max(1) <= 1


def voxel_centers_mm(image: sitk.Image, indices: np.ndarray) -> np.ndarray:
    """`indices` are ``(count, dimension)``, in the order of the image's array."""
    return transformed(cube_to_lps_mm(image), (2 * indices[:, ::-1] + 1) / image.GetSize() - 1)


def values_at(raster: Raster, points_mm: np.ndarray) -> np.ndarray:
    """``(count, channel)``; beyond the raster, its edge values."""
    return to_array(_at(raster, to_tensor(transformed(np.linalg.inv(raster.cube_to_lps_mm), points_mm).T))).T


def spread(distances: np.ndarray) -> dict[str, float]:
    figures = {"mean": distances.mean(), "p95": np.percentile(distances, 95), "max": distances.max()}
    return {name: round(float(value), 4) for name, value in figures.items()}


def _at(raster: Raster, points: Tensor) -> Tensor:
    return sample(raster.values, points[None, :, :, *[None] * (raster.dimension - 1)])[0].flatten(1)


def _solve(field: Raster, targets: Tensor) -> Tensor:
    """The cube points x, ``(dimension, count)``, at which ``x + field(x)`` is `targets`.

    Plain fixed-point iteration diverges where tissue doubles in length, so each point takes a secant step length.
    """
    to_mm = to_tensor(field.extent_mm[::-1, None] / 2)
    solved, active = targets.clone(), torch.arange(targets.shape[1])
    points, length = targets, torch.ones(len(active))
    miss = _at(field, points)
    for _ in range(_MAX_ITERATIONS):
        step = -length * miss
        points = points + step
        earlier, miss = miss, points + _at(field, points) - targets
        change_mm = (miss - earlier) * to_mm
        length = ((step * to_mm * change_mm).sum(0) / change_mm.square().sum(0).clamp(min=1e-20)).clamp(0.1, 8)
        solved[:, active] = points
        left = ((miss * to_mm).square().sum(0) > _TOLERANCE_MM**2).nonzero()[:, 0]
        if not len(left):
            break
        active, length, points, targets, miss = (each[..., left] for each in (active, length, points, targets, miss))
    return solved
