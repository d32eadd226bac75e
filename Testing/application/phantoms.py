"""Generated scans for the walk-throughs."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from cascadewarp.examples import phantom_pair

NODULE_LPS = np.array([105.0, 110, 190])
PLAQUE_LPS = np.array([120.0, 120, 85])


def moved(image, shift, degrees=0.0, scale=1.0, outside=-1000):
    n = image.GetDimension()
    transform = sitk.AffineTransform(n)
    transform.SetCenter(image.TransformIndexToPhysicalPoint([side // 2 for side in image.GetSize()]))
    transform.Rotate(0, 1, np.radians(degrees))
    transform.Scale([1] * (n - 1) + [scale])
    transform.Translate(shift)
    return sitk.Resample(image, transform, sitk.sitkLinear, outside)


def like(values, image):
    made = sitk.GetImageFromArray(values.astype(np.int16))
    made.CopyInformation(image)
    return made


def ball(image, diameterMm, centerLps=NODULE_LPS):
    """The share of each voxel that it fills."""
    axes = np.ogrid[tuple(map(slice, image.GetSize()[::-1]))]
    squares = sum((axis * step - at) ** 2 for axis, step, at in zip(axes, image.GetSpacing()[::-1], centerLps[::-1]))
    return np.clip((diameterMm / 2 - np.sqrt(squares)) / image.GetSpacing()[0] + 0.5, 0, 1)


def chest(diameterMm, seed, spacingMm=2.0):
    coarse = phantom_pair(3)[1]
    size = [int(side * 3 / spacingMm) - 1 for side in coarse.GetSize()]
    image = sitk.Resample(coarse, size, outputSpacing=[spacingMm] * 3)
    values = sitk.GetArrayFromImage(image).astype(np.float32)
    values += (-850 - values) * ball(image, 26)  # clear of vessels
    values += (40 - values) * ball(image, diameterMm) + np.random.default_rng(seed).normal(0, 12, values.shape)
    return like(values, image)


def head(sequence, plaqueMm, seed):
    """On "T1" or on "FLAIR", where a plaque in the white matter is bright."""
    grid = sitk.Image([76, 88, 64], sitk.sitkInt16)
    grid.SetSpacing([2.5] * 3)
    z, y, x = np.indices(grid.GetSize()[::-1]) * 2.5 - np.reshape([80, 110, 95], (3, 1, 1, 1))
    depth = np.sqrt((x / 78) ** 2 + (y / 98) ** 2 + (z / 72) ** 2)
    folds = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 1, depth.shape), 1.6)
    cortex = depth + 0.1 * folds / folds.std() > 0.68
    ventricles = np.hypot((np.abs(x) - 10 - y / 8) / 6, np.hypot((y + 8) / 30, z / 12)) < 1
    parts = [depth > 1, depth > 0.93, depth > 0.85, ventricles, cortex, depth >= 0]
    levels = {"T1": [0, 900, 60, 120, 420, 620], "FLAIR": [0, 450, 40, 60, 560, 400]}[sequence]
    values = ndimage.gaussian_filter(np.select(parts, levels).astype(float), 0.5)
    values += ({"T1": 500, "FLAIR": 900}[sequence] - values) * ball(grid, plaqueMm, PLAQUE_LPS)
    return like(np.abs(values + np.random.default_rng(seed).normal(0, 10, values.shape)), grid)
