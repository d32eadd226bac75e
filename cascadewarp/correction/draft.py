"""A transform under correction: boxes of its field are taken out, changed and put back, and it never folds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cascadewarp.correction.guides import PointPairs
from cascadewarp.files.conversion import cube_to_lps_mm
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.points import transformed
from cascadewarp.tensors.arrays import to_tensor
from cascadewarp.tensors.fields import apply_affine, compose, identity_points, sample, voxel_size
from cascadewarp.tensors.filters import resize
from cascadewarp.tensors.jacobian import SMALLEST_VOLUME_RATIO, smallest_cell_determinant, unfold
from cascadewarp.tensors.raster import Raster

_MOST_NEW_CELLS = 1_000_000  # for a result that had no field
_MOST_CELLS = 2_500_000
_MARGIN_CELLS = 3


@dataclass(frozen=True)
class Patch:
    """A box of the field. Its lengths are working millimeters, along its own axes."""

    field: Raster  # the displacement, in the units of its own cube
    box: Sequence[slice]
    unit_mm: float

    @property
    def half_extent(self) -> np.ndarray:
        """In the order x, y, z."""
        return self.field.extent_mm[::-1] / 2 / self.unit_mm

    @property
    def cell(self) -> float:
        """The longest side of a cell."""
        return float((self.field.extent_mm / self.field.shape).max() / self.unit_mm)

    @property
    def scale(self) -> Tensor:
        """Working millimeters per cube unit, shaped to multiply a field."""
        return to_tensor(self.half_extent).view(1, -1, *[1] * self.field.dimension)

    def local(self, points_mm: np.ndarray) -> np.ndarray:
        """Points in LPS, as offsets from the center of the box."""
        return transformed(np.linalg.inv(self.field.cube_to_lps_mm), points_mm) * self.half_extent

    def shape_at(self, spacing: float, most_voxels: int) -> tuple[int, ...]:
        return self.field.shape_at(spacing * self.unit_mm, most_voxels=most_voxels)


@dataclass(frozen=True)
class Draft:
    deformation: Deformation
    unit_mm: float  # the header's millimeters in a working one: 1 in a person, less in a mouse, anything in a film

    @property
    def field(self) -> Raster:
        assert self.deformation.field is not None
        return self.deformation.field

    def misses_mm(self, pairs: PointPairs) -> np.ndarray:
        """How far from each moving point its fixed one lands."""
        return np.linalg.norm(self.deformation.carry_points(pairs.fixed_mm, "moving") - pairs.moving_mm, axis=1)

    def with_cells_of(self, spacing: float) -> Self:
        """The same transform, with a field whose cells are no longer than `spacing`, as far as memory allows."""
        spacing_mm, field = spacing * self.unit_mm, self.deformation.field
        if field is None:
            grid = self.deformation.fixed_grid
            extent = Raster(torch.empty(1, 0, *grid.GetSize()[::-1]), cube_to_lps_mm(grid))
            shape = extent.shape_at(spacing_mm, most_voxels=_MOST_NEW_CELLS)
            zeros = extent.with_values(torch.zeros(1, len(shape), *shape))
            return self._with_field(zeros.padded([_MARGIN_CELLS] * len(shape)))
        factors = np.ceil(field.extent_mm / field.shape / spacing_mm - 0.1).clip(1).astype(int)
        while factors.max() > 1 and math.prod(factors * field.shape) > _MOST_CELLS:
            factors[factors.argmax()] -= 1
        return self if factors.max() == 1 else self._with_field(_subdivided(field, factors))

    def patch_round(self, points_mm: np.ndarray, margin: float) -> Patch:
        field = self.field
        places = (transformed(np.linalg.inv(field.cube_to_lps_mm), points_mm)[:, ::-1] + 1) / 2 * field.shape
        reach = margin * self.unit_mm / field.extent_mm * field.shape + 2
        low = np.clip(np.floor(places.min(0) - reach), 0, np.subtract(field.shape, 3))
        high = np.clip(np.ceil(places.max(0) + reach), low + 3, field.shape)
        box = [slice(int(start), int(stop)) for start, stop in zip(low, high)]
        part = field.cropped(box)
        return Patch(part.with_values(part.values * _unit_ratio(field, part)), box, self.unit_mm)

    def with_patch(self, patch: Patch, displacement: Tensor) -> Self:
        values = self.field.values.clone()
        values[:, :, *patch.box] = displacement / _unit_ratio(self.field, patch.field)
        folds = smallest_cell_determinant(displacement).min() < SMALLEST_VOLUME_RATIO
        return self._with_field(self.field.with_values(unfold(values) if folds else values))

    def preceded_by(self, patch: Patch, step: Tensor) -> Self:
        """Each point first takes `step`, a displacement on the cube of `patch` that ends within it."""
        return self.with_patch(patch, compose(patch.field.values, resize(step, patch.field.shape)))

    def pulled(self, moving: Raster, patch: Patch, shape: Sequence[int], outside: str = "zeros") -> Tensor:
        """A raster that lies with the moving image, on a grid over `patch`."""
        points = identity_points(shape, patch.field.values.device) + resize(patch.field.values, shape)
        to_moving = np.linalg.solve(moving.cube_to_lps_mm, self.deformation.affine_mm @ patch.field.cube_to_lps_mm)
        return sample(moving.values, apply_affine(to_tensor(to_moving)[None], points), outside=outside)

    def _with_field(self, field: Raster) -> Self:
        return replace(self, deformation=replace(self.deformation, field=field))


def _unit_ratio(whole: Raster, part: Raster) -> Tensor:
    """Cropping changes the cube, and so the unit of the vectors, but not the size of a cell."""
    return voxel_size(part.shape, part.values.device) / voxel_size(whole.shape, whole.values.device)


def _subdivided(field: Raster, factors: np.ndarray) -> Raster:
    """With new nodes between the old ones, so that linear interpolation gives the same transform."""
    shape = (np.array(field.shape) - 1) * factors + 1
    shrink = (shape / factors / field.shape)[::-1]
    mode = "trilinear" if field.dimension == 3 else "bilinear"
    values = functional.interpolate(field.values, shape.tolist(), mode=mode, align_corners=True)
    values /= to_tensor(shrink).view(1, -1, *[1] * field.dimension)
    return Raster(unfold(values), field.cube_to_lps_mm @ np.diag([*shrink, 1]))
