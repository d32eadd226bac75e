"""A small piece of a volume round a lesion, to be read at any point."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from cascadewarp.files.voxels import box_around, index_to_lps_mm

SCANNER_BLUR_MM = 0.5  # the standard deviation of a typical CT's or MR's point spread


@cache
def directions(count: int) -> np.ndarray:
    """``(count, 3)`` unit vectors that cover the sphere evenly, on a Fibonacci spiral."""
    z, turn = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.stack([np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn), z], 1)


def block_means(
    image: sitk.Image, center_mm: np.ndarray, reach_mm: float, blocks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Round a ball, the means of `blocks` voxels along each axis of the array, and their `index_to_lps_mm`."""
    box = box_around(image, center_mm, reach_mm)
    values = sitk.GetArrayViewFromImage(image)[box].astype(np.float32)
    for axis, block in enumerate(blocks.tolist()):
        lines = np.moveaxis(values, axis, 0)
        count = len(lines) // block
        values = np.moveaxis(sum(lines[first::block][:count] for first in range(block)) / block, 0, axis)
    to_lps_mm = index_to_lps_mm(image)
    to_lps_mm[:, -1] = to_lps_mm @ [*(side.start + (block - 1) / 2 for side, block in zip(box, blocks)), 1]
    to_lps_mm[:-1, :-1] *= blocks
    return values, to_lps_mm


@dataclass(frozen=True)
class Patch:
    values: np.ndarray
    lps_mm_to_index: np.ndarray  # homogeneous
    blur_mm2: np.ndarray  # (3, 3): the covariance of all that spreads an edge, from the scanner to `at`

    @classmethod
    def around(cls, image: sitk.Image, center_mm: np.ndarray, reach_mm: float, sigma_mm: float) -> Self:
        """Smoothed against noise until its blur is `sigma_mm`, along those axes on which it is sharper than that."""
        spacing_mm = np.array(image.GetSpacing()[::-1])
        # Block means first, so that the cost does not grow with the scanner's matrix.
        blocks = np.maximum(1.5 * sigma_mm // spacing_mm, 1).astype(int)
        values, to_lps_mm = block_means(image, center_mm, reach_mm, blocks)
        spacing_mm = spacing_mm * blocks
        own_mm2 = spacing_mm**2 / 4 + SCANNER_BLUR_MM**2  # a voxel's width, and linear interpolation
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
