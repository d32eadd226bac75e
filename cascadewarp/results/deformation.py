"""A finished registration without its images: it moves points and images either way, and knows its volume change."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk
import torch

from cascadewarp.errors import InputError, InputWarning
from cascadewarp.files.conversion import cube_to_lps_mm
from cascadewarp.files.header import read_header
from cascadewarp.files.identity import Digests, check_frame, frame_digest
from cascadewarp.files.intensity import are_labels, background_value
from cascadewarp.files.reading import ImageSource, name_of, read_layers, structures_in
from cascadewarp.files.segmentation import Segment, packed_layers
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
    digests: dict[Side, Digests] | None = None  # of the two images, from the report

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
        digests = self.digests and {_other(side): each for side, each in self.digests.items()}
        return Deformation(
            affine_mm, field, *grids, self.calibrated, 1 / self.magnification, _other(self.earlier), digests
        )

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

        `labels` keeps whole values, by nearest neighbor; None judges by the pixels. An RT Structure Set or DICOM SEG
        gives a Slicer segmentation, and an RT Dose gives gray.
        """
        own_grid, name = self.grid(_other(to)), name_of(source, "file to carry")
        if (structures := structures_in(source, own_grid)) is not None:
            check_frame(structures.frame_of_reference, *self._frames(to), _other(to), name)
            points = [f"{marker.name!r} holds points only, which `export` carries." for marker in structures.markers]
            _warn([*structures.notes, *points])
            moved, tags = packed_layers(self.carry_segments(structures.segments, to), self.grid(to))
            _check_landed(moved, 0, to)
            return _joined(moved, tags)
        layers, tags = read_layers(source, own_grid, "image to carry")
        header = read_header(layers[0])
        if header.modality == "RTDOSE" or frame_digest(header.frame_of_reference) == self._frames(to)[1]:
            check_frame(header.frame_of_reference, *self._frames(to), _other(to), name)
        _warn(header.notes)
        if labels is None:
            is_measured = header.modality in ("RTDOSE", "PT", "NM")
            labels = bool(tags) or (not is_measured and are_labels(sitk.GetArrayViewFromImage(layers[0])))
        return _joined(self.carry_layers(layers, to, labels), tags)

    def carry_segments(self, segments: list[Segment], to: Side = "fixed") -> list[Segment]:
        """Each segment of the other image, as a small crop on the lattice of the image `to`. Thin ones survive."""
        from cascadewarp.results.carrying import carry_segments  # which builds on this class

        carried, notes = carry_segments(segments, self if to == "fixed" else self.inverse)
        _warn(notes)
        return carried

    def carry_layers(self, layers: list[sitk.Image], to: Side, labels: bool) -> list[sitk.Image]:
        from cascadewarp.results.carrying import carry_layer  # which builds on this class

        target = self.grid(to)
        way = self if to == "fixed" else self.inverse
        if any(layer.GetDimension() != target.GetDimension() for layer in layers):
            raise InputError(f"The registered images are {target.GetDimension()}D, and this is not; pick another.")
        outside = 0 if labels or read_header(layers[0]).modality == "RTDOSE" else background_value(layers[0])
        moved = [carry_layer(layer, way, labels, outside) for layer in layers]
        _check_landed(moved, outside, to)
        return moved

    def _frames(self, to: Side) -> tuple[str | None, str | None]:
        """The digests of the frames of reference of the image that something comes from, and of the image `to`."""
        own, other = ((self.digests or {}).get(side, {}).get("frame_of_reference") for side in (_other(to), to))
        return own, other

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


def _joined(layers: list[sitk.Image], tags: dict[str, str]) -> sitk.Image:
    """One image, whose only metadata are the tags of a Slicer segmentation."""
    image = layers[0] if len(layers) == 1 else sitk.Compose(layers)
    if tags and image.GetDimension() == 2:
        image = sitk.JoinSeries(image)  # Slicer reads no 2D segmentation
    extent = " ".join(f"0 {size - 1}" for size in image.GetSize())
    for key, value in tags.items():
        image.SetMetaData(key, extent if key.endswith("_Extent") else value)
    return image


def _check_landed(layers: list[sitk.Image], outside: float, to: Side) -> None:
    if not any((sitk.GetArrayViewFromImage(layer) != outside).any() for layer in layers):
        raise InputError(f"Nothing of it lands on the {to} image; check that it belongs to the other image.")


def _warn(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        warnings.warn(sentence, InputWarning, stacklevel=3)
