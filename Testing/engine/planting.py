"""Solid lesions of a known volume, planted as a scanner would show them."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cascadewarp.results.resampling import image_like

_SUBSAMPLES = 3
_BLUR_MM = 0.5


def lesion_share(image, center_mm, diameter_mm, seed=None):
    """The share of each voxel that a ball fills. With a seed, it is an oval with lobes, of the same volume."""
    radius, spacing = diameter_mm / 2, np.array(image.GetSpacing())
    middle = np.array(image.TransformPhysicalPointToContinuousIndex(np.asarray(center_mm, float).tolist()))
    reach = 1.7 * radius / spacing + 2
    low, high = np.maximum(middle - reach, 0).astype(int), np.minimum(middle + reach + 1, image.GetSize()).astype(int)
    counts = np.maximum(_SUBSAMPLES * (radius < 12), np.ceil(spacing / radius * 8)).astype(int)
    steps = [(np.arange(a * n, b * n) + 0.5) / n - 0.5 for a, b, n in zip(low, high, counts)]
    offsets = np.stack(np.meshgrid(*((s - m) * d for s, m, d in zip(steps, middle, spacing)), indexing="ij"), -1)
    distance = np.linalg.norm(offsets, axis=-1) + 1e-9
    if seed is not None:
        rng = np.random.default_rng(seed)
        turned = offsets @ Rotation.random(rng=rng).as_matrix() * rng.uniform(0.8, 1.25, 3)
        distance = np.linalg.norm(turned, axis=-1) + 1e-9
        lobes = np.cos(turned / distance[..., None] @ rng.normal(0, 2.5, (3, 4)) + rng.uniform(0, 6, 4)).sum(-1)
        distance *= 1 + 0.05 * lobes
        cells = round(np.pi / 6 * diameter_mm**3 / np.prod(spacing / counts))
        radius = np.partition(distance.ravel(), cells)[cells]
    fine = (distance < radius).reshape(np.stack([high - low, counts], 1).ravel())
    share = np.zeros(image.GetSize()[::-1], np.float32)
    share.T[tuple(map(slice, low, high))] = ndimage.gaussian_filter(fine.mean((1, 3, 5)), _BLUR_MM / spacing)
    return share


def planted(image, center_mm, diameter_mm, value, seed=None, noise=0.0):
    """The image with the lesion, in which `noise` stands for the image's own, and the lesion's outline."""
    share = lesion_share(image, center_mm, diameter_mm, seed)
    values, inside = sitk.GetArrayFromImage(image).astype(np.float32), share > 0
    grain = np.random.default_rng(seed or 0).normal(value, noise, inside.sum())
    values[inside] += share[inside] * (grain - values[inside])
    voxels = max(1, round(float(share.sum())))
    outline = share >= np.sort(share[inside])[-voxels]
    return image_like(values, image), image_like(outline.astype(np.uint8), image)
