"""A solid lesion as one image shows it."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.voxels import box_around, image_in_box, index_to_lps_mm, voxel_mm3
from cascadewarp.results.follow_up.shape import Shape
from cascadewarp.results.points import transformed


@dataclass(frozen=True)
class Lesion:
    shape: Shape
    level: float  # its own brightness
    background: float  # that of its surroundings
    volume_error: float  # the standard error, as a share of its volume
    seen: float  # the share of its surface that shows as an edge
    beyond_image: float  # the share of its surface that the image cuts off
    threaded: float  # how bright it stays on two opposite sides, as a vessel does, as a share of its contrast
    unevenness: float  # what the fit leaves unexplained within it, as a share of its contrast

    @property
    def contrast(self) -> float:
        return self.level - self.background

    @property
    def is_small_on_a_vessel(self) -> bool:
        return self.radius_mm < 5 and self.threaded > 0.38

    @property
    def center_mm(self) -> np.ndarray:
        return self.shape.center_mm

    @property
    def radius_mm(self) -> float:
        return self.shape.radius_mm

    @property
    def volume_mm3(self) -> float:
        return self.shape.volume_mm3


def outline_on(image: sitk.Image, shape: Shape) -> sitk.Image:
    """A label map on the voxels of `image` round the shape, with as many voxels set as its volume fills."""
    box = box_around(image, shape.center_mm, shape.radii_mm.max())
    points_mm = transformed(index_to_lps_mm(image), np.moveaxis(np.mgrid[box], 0, -1))
    outside_mm = np.stack([shape.outside_mm(plane_mm) for plane_mm in points_mm])  # by planes, to save memory
    inside = np.zeros(outside_mm.shape, np.uint8)
    inside.flat[outside_mm.argsort(None)[: max(1, round(shape.volume_mm3 / voxel_mm3(image)))]] = 1
    return image_in_box(inside, image, box)
