"""A small piece of a volume round a lesion, to be read at any point."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

_SCANNER_BLUR_MM = 0.5  # the standard deviation of a typical CT's or MR's point spread


def index_to_lps_mm(image: sitk.Image) -> np.ndarray:
    """Homogeneous, for indices in the order of the image's array. It is sheared where the gantry was tilted."""
    n = image.GetDimension()
    matrix = np.eye(n + 1)
    matrix[:n, :n] = (np.reshape(image.GetDirection(), (n, n)) * image.GetSpacing())[:, ::-1]
    matrix[:n, n] = image.GetOrigin()
    return matrix


def voxel_mm3(image: sitk.Image) -> float:
    return abs(float(np.linalg.det(index_to_lps_mm(image))))


def box_around(image: sitk.Image, center_mm: np.ndarray, reach_mm: float) -> tuple[slice, ...]:
    """The voxels of the image's array that hold a ball; the box is empty where the ball misses the image."""
    to_index, shape = np.linalg.inv(index_to_lps_mm(image)), image.GetSize()[::-1]
    middle = to_index[:-1] @ [*center_mm, 1]
    reach = reach_mm * np.linalg.norm(to_index[:-1, :-1], axis=1) + 1
    low, high = np.clip(middle - reach, 0, shape).astype(int), np.clip(middle + reach + 1, 0, shape).astype(int)
    return tuple(map(slice, low.tolist(), high.tolist()))


def image_in_box(values: np.ndarray, image: sitk.Image, box: tuple[slice, ...]) -> sitk.Image:
    """`values` as an image that lies on those voxels of `image`."""
    piece = sitk.GetImageFromArray(values, isVector=False)
    piece.SetSpacing(image.GetSpacing())
    piece.SetDirection(image.GetDirection())
    piece.SetOrigin((index_to_lps_mm(image) @ [*(side.start for side in box), 1])[:-1].tolist())
    return piece


@cache
def directions(count: int) -> np.ndarray:
    """``(count, 3)`` unit vectors that cover the sphere evenly, on a Fibonacci spiral."""
    z, turn = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.stack([np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn), z], 1)


@dataclass(frozen=True)
class Patch:
    values: np.ndarray
    lps_mm_to_index: np.ndarray  # homogeneous
    blur_mm2: np.ndarray  # (3, 3): the covariance of all that spreads an edge, from the scanner to `at`

    @classmethod
    def around(cls, image: sitk.Image, center_mm: np.ndarray, reach_mm: float, sigma_mm: float) -> Self:
        """Smoothed against noise until its blur is `sigma_mm`, along those axes on which it is sharper than that."""
        box, spacing_mm = box_around(image, center_mm, reach_mm), np.array(image.GetSpacing()[::-1])
        values = sitk.GetArrayViewFromImage(image)[box].astype(np.float32)
        # Block means first, so that the cost does not grow with the scanner's matrix.
        blocks = np.clip(1.5 * sigma_mm // spacing_mm, 1, np.maximum(values.shape, 1)).astype(int)
        for axis, block in enumerate(blocks.tolist()):
            lines = np.moveaxis(values, axis, 0)
            count = len(lines) // block
            values = np.moveaxis(sum(lines[first::block][:count] for first in range(block)) / block, 0, axis)
        to_lps_mm = index_to_lps_mm(image)
        to_lps_mm[:, -1] = to_lps_mm @ [*(side.start + (block - 1) / 2 for side, block in zip(box, blocks)), 1]
        to_lps_mm[:-1, :-1] *= blocks
        spacing_mm = spacing_mm * blocks
        own_mm2 = spacing_mm**2 / 4 + _SCANNER_BLUR_MM**2  # a voxel's width, and linear interpolation
        added_mm2 = np.maximum(sigma_mm**2 - own_mm2, 0)
        axes = to_lps_mm[:-1, :-1] / spacing_mm
        return cls(
            ndimage.gaussian_filter(values, np.sqrt(added_mm2) / spacing_mm, mode="nearest", truncate=3),
            np.linalg.inv(to_lps_mm),
            axes * (own_mm2 + added_mm2) @ axes.T,
        )

    def at(self, points_mm: np.ndarray) -> np.ndarray:
        """The values at ``(..., 3)`` points; NaN beyond the image."""
        if not self.values.size:
            return np.full(points_mm.shape[:-1], np.nan)
        indices = points_mm.reshape(-1, 3) @ self.lps_mm_to_index[:3, :3].T + self.lps_mm_to_index[:3, 3]
        values = ndimage.map_coordinates(self.values, indices.T, order=1, mode="nearest")
        values[((indices < -0.5) | (indices > np.subtract(self.values.shape, 0.5))).any(1)] = np.nan
        return values.reshape(points_mm.shape[:-1])

    def blur_mm(self, rays: np.ndarray) -> np.ndarray:
        """The standard deviation of the blur along each unit vector."""
        return np.sqrt(((rays @ self.blur_mm2) * rays).sum(-1))
