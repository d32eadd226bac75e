"""The size and the place of a segment, counted in its own voxels."""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.segments import Segment
from cascadewarp.results.patch import image_in_box, index_to_lps_mm, voxel_mm3
from cascadewarp.results.points import transformed

_MOST_POINTS = 250_000


@dataclass(frozen=True)
class Outline:
    mask: sitk.Image  # 0 and 1, cropped to the segment and one voxel round it
    size: float  # in cubic millimeters, or square ones in 2D
    points_mm: np.ndarray  # the centers of its voxels, or a seeded sample of them

    @classmethod
    def of(cls, segments: list[Segment]) -> Self | None:
        """The union of segments whose layers share a grid; None if it is empty."""
        if not segments:
            return None
        layer = segments[0].layer
        inside = reduce(np.logical_or, (sitk.GetArrayViewFromImage(each.layer) == each.value for each in segments))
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
