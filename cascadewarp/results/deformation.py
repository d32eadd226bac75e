"""A finished registration without its images: it moves points and images either way, and knows its volume change."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk
import torch

from cascadewarp.errors import InputError
from cascadewarp.files.conversion import cube_to_lps_mm
from cascadewarp.files.intensity import are_labels, background_value
from cascadewarp.files.reading import ImageSource, read_layers
from cascadewarp.options import Side
from cascadewarp.results.inversion import inverse_field, source_points
from cascadewarp.results.itk_transform import to_transform
from cascadewarp.results.points import spread, transformed, values_at, within
from cascadewarp.tensors.jacobian import jacobian_determinant
from cascadewarp.tensors.raster import Raster

_SAMPLE_POINTS = 10_000


@dataclass(frozen=True)
class Deformation:
    """Takes a fixed point x to the moving point ``affine(x + field(x))``. Points are ``(count, dimension)``, in LPS."""

    affine_mm: np.ndarray
    field: Raster | None
    fixed_grid: sitk.Image  # only the geometry of these two matters
    moving_grid: sitk.Image
    calibrated: bool = True  # if not, a millimeter of the header is none in the patient
    magnification: float = 1.0  # the area ratio between two films, which is no change in the patient
    earlier: Side = "moving"  # the image that was taken first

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
        affine_mm = np.linalg.inv(self.affine_mm)
        field = None if self.field is None else inverse_field(self.affine_mm, self.field, self.moving_grid)
        grids = self.moving_grid, self.fixed_grid
        return Deformation(affine_mm, field, *grids, self.calibrated, 1 / self.magnification, _other(self.earlier))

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
        """Points of the other image, at their places in the image `to`.

        Within the fixed image this is `transform`. Beyond it the displacement at the edge goes on, where ITK's drops to
        zero, so that a contour that leaves the image is not torn apart and can be carried back.
        """
        points_mm, dimension = np.asarray(points_mm, float), self.grid(to).GetDimension()
        if points_mm.ndim != 2 or points_mm.shape[1] != dimension:
            raise InputError(f"The points have the shape {points_mm.shape}; give (count, {dimension}).")
        if to == "fixed":
            return source_points(self.affine_mm, self.field, points_mm)
        if self.field is not None:
            points_mm = points_mm + values_at(self.field, points_mm) @ self.field.cube_to_lps_mm[:-1, :-1].T
        return transformed(self.affine_mm, points_mm)

    def carry(self, source: ImageSource, to: Side = "fixed", labels: bool | None = None) -> sitk.Image:
        """A copy, on the grid of the image `to`, of an image or segmentation that lies with the other image.

        `labels` keeps whole values, by nearest neighbor; None judges by the pixels.
        """
        layers, tags = read_layers(source, self.grid(_other(to)), "image to carry")
        if labels is None:
            labels = bool(tags) or are_labels(sitk.GetArrayViewFromImage(layers[0]))
        moved = self.carry_layers(layers, to, labels)
        carried = moved[0] if len(moved) == 1 else sitk.Compose(moved)
        if tags and carried.GetDimension() == 2:
            carried = sitk.JoinSeries(carried)  # Slicer reads no 2D segmentation
        extent = " ".join(f"0 {size - 1}" for size in carried.GetSize())
        for key, value in tags.items():
            carried.SetMetaData(key, extent if key.endswith("_Extent") else value)
        return carried

    def carry_layers(self, layers: list[sitk.Image], to: Side, labels: bool) -> list[sitk.Image]:
        target = self.grid(to)
        way = self if to == "fixed" else self.inverse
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
        returned = back.carry_points(ends[seen], "moving") if back else self.carry_points(ends[seen], "fixed")
        return spread(np.linalg.norm(returned - starts[seen], axis=1) / self.unit_mm("fixed"))


def _other(side: Side) -> Side:
    return "moving" if side == "fixed" else "fixed"
