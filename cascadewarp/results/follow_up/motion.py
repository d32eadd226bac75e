"""A 4D scan: where a contour goes over the phases, and how much air each part of the lungs takes in."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from cascadewarp.errors import InputError
from cascadewarp.files.segmentation import mask_of_same_volume
from cascadewarp.files.segments import Segment
from cascadewarp.files.voxels import index_to_lps_mm, voxel_mm3
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.follow_up.outline import Outline, grid_around, union_of
from cascadewarp.results.points import transformed, values_at, within
from cascadewarp.results.resampling import image_like
from cascadewarp.results.volumes import lung_segments

# By phase number. The reference is the fixed image of all; as a phase, it has None.
type Phases = Mapping[int, Deformation | None]

_MOST_SOLVED_VOXELS = 500_000  # beyond this, one inverse field costs less than solving for each voxel


@dataclass(frozen=True)
class Track:
    """Masks are 0 and 1, on voxels that line up with the segment's own, and cover only its surroundings."""

    name: str
    outlines: dict[int, sitk.Image]
    centers_mm: dict[int, np.ndarray]
    reference_center_mm: np.ndarray

    @cached_property
    def union(self) -> sitk.Image:
        """Wherever the contour is in any phase."""
        return union_of(list(self.outlines.values()))

    def rows(self) -> list[dict[str, Any]]:
        """For each phase, the center in LPS millimeters, and how far that is from its place in the reference."""
        return [
            {"segment": self.name, "phase": phase, **dict(zip("xyz", center_mm.round(2).tolist()))}
            | {"distance_mm": round(float(np.linalg.norm(center_mm - self.reference_center_mm)), 2)}
            | {"volume_ml": round(_volume_ml(self.outlines[phase]), 3)}
            for phase, center_mm in self.centers_mm.items()
        ]

    def sentence(self) -> str:
        across, forward, upward = np.ptp(list(self.centers_mm.values()), axis=0)
        return (
            f"{self.name} moves by {upward:.1f} mm from head to foot, {forward:.1f} mm from front to back and "
            f"{across:.1f} mm sideways. Over {len(self.outlines)} phases it covers {_volume_ml(self.union):.1f} mL."
        )


def track(phases: Phases, segment: Segment) -> Track:
    """Carries a segment of the reference to every phase."""
    outline = Outline.of([segment])
    grids = [deformation.fixed_grid for deformation in phases.values() if deformation]
    if outline is None or not all(within(grid, outline.points_mm).any() for grid in grids):
        raise InputError(f"{segment.title} is empty, or lies outside the reference; draw it on the reference.")
    outlines, centers_mm = {}, {}
    for phase, deformation in sorted(phases.items()):
        if deformation is None:
            outlines[phase], centers_mm[phase] = outline.mask, outline.center_mm
            continue
        carried_mm = deformation.carry_points(outline.points_mm, "moving")
        ratios = values_at(deformation.jacobian, outline.points_mm)[:, 0]
        shares = _carried(outline.mask, deformation, grid := grid_around(outline.mask, carried_mm, margin=3))
        # Counted as they fall, coarse voxels would make the volume jump from phase to phase.
        voxels = outline.size * float(ratios.mean()) / voxel_mm3(grid)
        outlines[phase] = image_like(mask_of_same_volume(shares, voxels).astype(np.uint8), grid)
        centers_mm[phase] = np.average(carried_mm, 0, ratios)
    return Track(segment.title, outlines, centers_mm, outline.center_mm)


def ventilation(phases: Phases, reference: sitk.Image) -> sitk.Image:
    """How much each part of the lungs expands from the phase of least lung volume to that of most: 0.2 is by a fifth.

    It lies with the `reference`, a CT, on a coarse grid, and is 0 outside the lungs.
    """
    lungs = lung_segments(reference)
    if not lungs or len(phases) < 2:
        raise InputError("A ventilation map needs two or more phases of a chest CT; no lungs were found in these.")
    grid = lungs[0].layer
    inside = sitk.GetArrayViewFromImage(grid) > 0
    points_mm = transformed(index_to_lps_mm(grid), np.argwhere(inside))
    sizes = [values_at(each.jacobian, points_mm)[:, 0] if each else np.ones(len(points_mm)) for each in phases.values()]
    expansion = np.zeros(inside.shape, np.float32)
    expansion[inside] = max(sizes, key=np.mean) / min(sizes, key=np.mean) - 1
    return image_like(expansion, grid)


def _carried(mask: sitk.Image, deformation: Deformation, grid: sitk.Image) -> np.ndarray:
    """The share of each voxel of `grid` that the mask covers in the phase."""
    if grid.GetNumberOfPixels() > _MOST_SOLVED_VOXELS:
        shares = sitk.Resample(mask, grid, deformation.inverse.transform, outputPixelType=sitk.sitkFloat32)
        return sitk.GetArrayFromImage(shares)
    voxels = np.argwhere(np.ones(grid.GetSize()[::-1], bool))
    sources_mm = deformation.carry_points(transformed(index_to_lps_mm(grid), voxels), "fixed")
    indices = transformed(np.linalg.inv(index_to_lps_mm(mask)), sources_mm)
    values = ndimage.map_coordinates(sitk.GetArrayViewFromImage(mask), indices.T, np.float32, 1, "grid-constant")
    return values.reshape(grid.GetSize()[::-1])


def _volume_ml(mask: sitk.Image) -> float:
    return np.count_nonzero(sitk.GetArrayViewFromImage(mask)) * voxel_mm3(mask) / 1000
