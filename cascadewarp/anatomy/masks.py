"""The shape of boolean volumes. By ITK and NumPy, as SciPy takes longer to import than these take to run."""

from collections.abc import Iterable

import numpy as np
import SimpleITK as sitk


def connected_parts(mask: np.ndarray) -> np.ndarray:
    """A number from 1 for each part whose voxels share faces."""
    return sitk.GetArrayFromImage(sitk.ConnectedComponent(_as_image(mask)))


def reaching_a_corner(mask: np.ndarray) -> np.ndarray:
    """What is joined, within its own slice, to a corner of that slice."""
    apart = np.zeros((2 * len(mask), *mask.shape[1:]), bool)
    apart[::2] = mask
    parts = connected_parts(apart)[::2]
    return mask & np.isin(parts, parts[:, [0, 0, -1, -1], [0, -1, 0, -1]])


def dilated(mask: np.ndarray, axes: Iterable[int]) -> np.ndarray:
    """With its nearest neighbors along `axes`."""
    grown = mask.copy()
    for axis in axes:
        source, target = np.moveaxis(mask, axis, 0), np.moveaxis(grown, axis, 0)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    return grown


def eroded(mask: np.ndarray, axes: Iterable[int]) -> np.ndarray:
    """The faces of the volume wear nothing away."""
    return ~dilated(~mask, axes)


def signed_distances(mask: np.ndarray) -> np.ndarray:
    """From the outermost voxels of `mask`, in voxels; negative within it."""
    return sitk.GetArrayFromImage(sitk.SignedMaurerDistanceMap(_as_image(mask), squaredDistance=False))


def _as_image(mask: np.ndarray) -> sitk.Image:
    return sitk.GetImageFromArray(mask.view(np.uint8))
