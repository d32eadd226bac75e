"""The size and the place of a segment, counted in its own voxels."""

__lazy_modules__ = ["scipy"]

from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Self

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from cascadewarp.files.segments import Segment
from cascadewarp.files.voxels import box_around, image_in_box, index_to_lps_mm, voxel_mm3
from cascadewarp.results.points import transformed

_MOST_POINTS = 250_000
_SPECK_MM3, _SPECK_SHARE = 15, 0.1


@dataclass(frozen=True)
class Outline:
    mask: sitk.Image  # 0 and 1, cropped to the segment and one voxel round it
    size: float  # in cubic millimeters, or square ones in 2D
    points_mm: np.ndarray  # the centers of its voxels, or a seeded sample of them

    @classmethod
    def of(cls, segments: list[Segment]) -> Self | None:
        """The union of the segments; None if it is empty."""
        parts = [part for each in segments if (part := cls.where(each.layer, each.value))]
        if len(parts) < 2:
            return next(iter(parts), None)
        return cls.where(union_of([part.mask for part in parts]), 1)

    @classmethod
    def where(cls, layer: sitk.Image, value: int) -> Self | None:
        inside = sitk.GetArrayViewFromImage(layer) == value
        box: tuple[slice, ...] = ()
        for axis in range(inside.ndim):
            hits = np.flatnonzero(inside[box].any(tuple(other for other in range(inside.ndim) if other != axis)))
            if not hits.size:
                return None
            box += (slice(max(int(hits[0]) - 1, 0), int(hits[-1]) + 2),)
        inside = inside[box]
        mask, voxels = image_in_box(inside.astype(np.uint8), layer, box), np.flatnonzero(inside)
        size = voxels.size * voxel_mm3(layer)
        if voxels.size > _MOST_POINTS:
            voxels = np.random.default_rng(0).choice(voxels, _MOST_POINTS)
        return cls(mask, size, transformed(index_to_lps_mm(mask), np.stack(np.unravel_index(voxels, inside.shape), 1)))

    @property
    def center_mm(self) -> np.ndarray:
        return self.points_mm.mean(0)

    @property
    def radius_mm(self) -> float:
        """Of a ball of the same volume."""
        return float(np.cbrt(0.75 * self.size / np.pi))

    @property
    def length_mm(self) -> float:
        """The longest side of the box round it."""
        return float(np.ptp(self.points_mm, axis=0).max())

    @property
    def axial_diameter_mm(self) -> float:
        """The longest within any axial plane."""
        steps_mm = np.abs(index_to_lps_mm(self.mask)[:3, :3]).max(1)
        angles = np.linspace(0, np.pi, 24, endpoint=False)
        along_mm = self.points_mm[:, :2] @ [np.cos(angles), np.sin(angles)]
        planes = np.round((self.points_mm[:, 2] - self.points_mm[0, 2]) / steps_mm[2])
        longest_mm = max(np.ptp(along_mm[planes == plane], axis=0).max() for plane in np.unique(planes))
        return float(longest_mm + steps_mm[:2].mean() / 2)  # the outermost centers lie a little within the edge

    def pieces(self) -> list[Self]:
        """Its separate parts, without stray specks: one label often marks several lesions."""
        labels, count = ndimage.label(sitk.GetArrayViewFromImage(self.mask), np.ones([3] * self.mask.GetDimension()))
        if count == 1:
            return [self]
        sizes = np.bincount(labels.ravel())[1:] * voxel_mm3(self.mask)
        least = min(_SPECK_MM3, _SPECK_SHARE * sizes.max())
        return [
            piece
            for value, box in enumerate(ndimage.find_objects(labels), 1)
            if sizes[value - 1] >= least and (piece := self.where(image_in_box(labels[box], self.mask, box), value))
        ]


def painted(masks: dict[int, sitk.Image], grid: sitk.Image) -> sitk.Image:
    """A label map on `grid`, with each small mask in its value, up to 255."""
    labels = np.zeros(grid.GetSize()[::-1], np.uint8)
    for value, mask in masks.items():
        corners_mm = _corners_mm(mask)
        box = box_around(
            grid, corners_mm.mean(0), np.linalg.norm(np.ptp(corners_mm, axis=0)) / 2 + max(mask.GetSpacing())
        )
        if labels[box].size:
            placed = sitk.Resample(mask, image_in_box(labels[box], grid, box), interpolator=sitk.sitkNearestNeighbor)
            labels[box][sitk.GetArrayViewFromImage(placed) > 0] = value
    return image_in_box(labels, grid, tuple(slice(0, size) for size in labels.shape))


def union_of(masks: list[sitk.Image]) -> sitk.Image:
    """Of masks of 0 and 1 on any grids, on that of the first, continued as far as need be."""
    grid = grid_around(masks[0], np.concatenate([_corners_mm(mask) for mask in masks]))
    return reduce(sitk.Or, (sitk.Resample(mask, grid, interpolator=sitk.sitkNearestNeighbor) for mask in masks))


def grid_around(image: sitk.Image, points_mm: np.ndarray, margin: int = 0) -> sitk.Image:
    """An empty image whose voxels line up with those of `image`, and hold the points with `margin` voxels to spare."""
    indices = transformed(np.linalg.inv(index_to_lps_mm(image)), points_mm).round().astype(int)
    low, high = indices.min(0) - margin, indices.max(0) + margin + 1
    return image_in_box(np.zeros(high - low, np.uint8), image, tuple(map(slice, low, high)))


def _corners_mm(image: sitk.Image) -> np.ndarray:
    return transformed(index_to_lps_mm(image), np.array(list(product(*((0, n - 1) for n in image.GetSize()[::-1])))))
