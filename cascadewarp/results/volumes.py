"""Volume change per segment, from the Jacobian."""

import math
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from cascadewarp.anatomy.lungs import LUNG_BELOW_HU, find_lungs
from cascadewarp.errors import InputError
from cascadewarp.files.conversion import to_image, to_raster
from cascadewarp.files.intensity import AIR_HU, is_ct
from cascadewarp.files.segments import Labels, Segment, read_segments
from cascadewarp.results.deformation import Deformation, Side
from cascadewarp.results.metrics import MAX_SAMPLES, lattice
from cascadewarp.results.points import values_at, voxel_centers_mm, within
from cascadewarp.tensors.arrays import to_array, to_tensor

_LUNG_SEARCH_VOXELS = 4_000_000
_MOST_EROSIONS = 6
_SAME_WITHIN_PERCENT = 0.5


def volume_change(deformation: Deformation, labels: Labels, on: Side = "fixed") -> list[dict[str, Any]]:
    """A row for each segment of `labels`, which lie with the image `on`, and one for their sum.

    The ratio is moving over fixed. Uncalibrated radiographs get no sizes.
    """
    segments = read_segments(labels, deformation.grid(on), "labels")
    way = deformation if on == "fixed" else deformation.inverse
    sizes = [(segment.title, found) for segment in segments if (found := _sizes(way, segment)) is not None]
    if not sizes:
        raise InputError(f"No segment lies within the {on} image; give labels that do.")
    if len(sizes) > 1:
        sizes.append(("Sum", np.sum([found for _, found in sizes], axis=0)))
    rows = []
    for name, (own, other, covered) in sizes:
        fixed, moving = map(float, (own, other) if on == "fixed" else (other, own))
        change = 100 * (moving / fixed - 1)
        row: dict[str, Any] = {"segment": name}
        if deformation.calibrated:
            row |= {"fixed_ml": round(fixed / 1000, 3), "moving_ml": round(moving / 1000, 3)}
        larger = "neither" if abs(change) < _SAME_WITHIN_PERCENT else "moving" if change > 0 else "fixed"
        row |= {"ratio": round(moving / fixed, 4), "change_percent": round(change, 2), "larger_in": larger}
        rows.append(row | {"covered_percent": round(float(100 * covered / own), 1)})
    return rows


def lung_segments(image: sitk.Image) -> list[Segment]:
    """The right and the left lung of a CT, found by their air; one segment if they do not part, and none if absent."""
    if not is_ct(image):
        return []
    volume = to_raster(lattice(image, _LUNG_SEARCH_VOXELS)).upright()
    lungs = find_lungs(volume.with_values(volume.values.nan_to_num(AIR_HU).clamp(min=AIR_HU)), LUNG_BELOW_HU)
    if lungs is None:
        return []
    core = mask = to_array(lungs.values)[0, 0] > 0.5
    for _ in range(_MOST_EROSIONS):  # the airways and the front junction join the lungs
        parts, _ = ndimage.label(core)
        counts = np.bincount(parts.ravel(), minlength=3)[1:]
        second, first = np.argsort(counts)[-2:]
        if counts[second] > counts[first] / 5:
            right, left = sorted((parts == first + 1, parts == second + 1), key=lambda part: part.nonzero()[2].mean())
            is_left = ndimage.distance_transform_edt(~left) < ndimage.distance_transform_edt(~right)
            layer = to_image(lungs.with_values(to_tensor(mask * (1 + is_left))[None, None]))
            return [Segment(layer, 1, "Right lung"), Segment(layer, 2, "Left lung")]
        core = ndimage.binary_erosion(core)
    return [Segment(to_image(lungs), 1, "Lungs")]


def _sizes(way: Deformation, segment: Segment) -> np.ndarray | None:
    """The segment's size, its size in the other image, and the size of its part that both images show."""
    layer = segment.layer
    voxels = np.flatnonzero(sitk.GetArrayViewFromImage(layer) == segment.value)
    if not voxels.size:
        return None
    size = voxels.size * math.prod(layer.GetSpacing())
    if voxels.size > MAX_SAMPLES:
        voxels = np.random.default_rng(0).choice(voxels, MAX_SAMPLES)
    points_mm = voxel_centers_mm(layer, np.stack(np.unravel_index(voxels, layer.GetSize()[::-1]), 1))
    if not (covered := within(way.fixed_grid, points_mm)).any():
        return None
    covered &= within(way.moving_grid, way.carry_points(points_mm, "moving"))
    return size * np.array([1, values_at(way.jacobian, points_mm).mean(dtype=float), covered.mean()])
