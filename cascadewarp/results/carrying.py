"""Carrying segments and doses, each over no more of the target than it reaches."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.intensity import sample_values
from cascadewarp.files.segmentation import (
    Segment,
    cropped_mask,
    ijk_to_lps_mm,
    mask_of_same_volume,
    placed_image,
)
from cascadewarp.files.voxels import voxel_mm3
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.points import transformed, values_at, voxel_centers_mm, within
from cascadewarp.results.resampling import Warp, image_like

_SAMPLE_POINTS = 20_000
_FEWEST_WHOLE_STEPS = 200


def carry_segments(segments: list[Segment], deformation: Deformation) -> tuple[list[Segment], list[str]]:
    """Segments of the moving image as crops of the fixed grid, and a sentence on each that does not fit into it.

    A segment that lands wholly outside keeps its place in the list, with an empty layer.
    """
    carried, notes = [], []
    for segment in segments:
        mask = segment.cropped()
        inside = np.flatnonzero(sitk.GetArrayViewFromImage(mask))
        if not inside.size:
            carried.append(replace(segment, layer=mask, value=1))
            continue
        points_mm = deformation.carry_points(_sample_points_mm(mask, inside), "fixed")
        landed = within(deformation.fixed_grid, points_mm).mean()
        coverage = carry_extent(sitk.Cast(mask, sitk.sitkFloat32), deformation)
        voxels = None
        if landed == 1:  # a coarser grid samples a small structure too roughly to give its volume
            ratios = np.abs(values_at(deformation.jacobian, points_mm)) * deformation.magnification
            voxels = inside.size * voxel_mm3(mask) / voxel_mm3(coverage) * float(np.mean(1 / ratios))
        moved = mask_of_same_volume(sitk.GetArrayViewFromImage(coverage), voxels)
        carried.append(replace(segment, layer=cropped_mask(moved, ijk_to_lps_mm(coverage)), value=1))
        if landed < 0.98:
            notes.append(f"{1 - landed:.0%} of {segment.title!r} lands outside the image, and is cut off.")
    return carried, notes


def carry_extent(image: sitk.Image, deformation: Deformation, nearest: bool = False) -> sitk.Image:
    """An image that is 0 beyond itself, on the box of the fixed grid in which it lands."""
    grid = deformation.fixed_grid
    last = np.array(grid.GetSize()) - 1
    edges = np.meshgrid(*(np.linspace(-0.5, side - 0.5, 16) for side in image.GetSize()))
    box_mm = transformed(ijk_to_lps_mm(image), np.stack(edges, -1).reshape(-1, len(edges)))
    indices = transformed(np.linalg.inv(ijk_to_lps_mm(grid)), deformation.carry_points(box_mm, "fixed"))
    margin = 1 + 0.02 * np.ptp(indices, axis=0)
    low = np.floor(indices.min(0) - margin).clip(0, np.maximum(last - 1, 0)).astype(int)
    high = np.ceil(indices.max(0) + margin).clip(np.minimum(low + 1, last), last).astype(int)
    box = placed_image(np.zeros((high - low + 1)[::-1], np.uint8), ijk_to_lps_mm(grid), low)
    moved = Warp(image, replace(deformation, fixed_grid=box), nearest, outside=0).values()
    return placed_image(moved, ijk_to_lps_mm(box))


def carry_layer(image: sitk.Image, deformation: Deformation, labels: bool, outside: float) -> sitk.Image:
    """On all of the fixed grid, in its own pixel type unless that is too coarse, as for a dose in whole gray."""
    is_whole = sitk.GetArrayViewFromImage(image).dtype.kind != "f"
    if is_whole and not labels and image.GetDimension() == 3 and np.ptp(sample_values(image)) < _FEWEST_WHOLE_STEPS:
        image = sitk.Cast(image, sitk.sitkFloat32)
    return image_like(Warp(image, deformation, labels, outside).values(), deformation.fixed_grid)


def _sample_points_mm(image: sitk.Image, flat_indices: np.ndarray) -> np.ndarray:
    """The centers of those voxels, or of a sample of many."""
    if len(flat_indices) > _SAMPLE_POINTS:
        flat_indices = np.random.default_rng(0).choice(flat_indices, _SAMPLE_POINTS)
    return voxel_centers_mm(image, np.column_stack(np.unravel_index(flat_indices, image.GetSize()[::-1])))
