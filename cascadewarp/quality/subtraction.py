"""Temporal subtraction: the fixed image minus the warped one, brought to the fixed image's tone curve."""

import numpy as np
import SimpleITK as sitk

from cascadewarp.images.intensity import AIR_HU, is_ct, sample_array

_QUANTILES = np.linspace(0, 1, 65)
_TABLE_SIZE = 65536


def subtract(fixed: sitk.Image, warped: sitk.Image, opposite_polarity: bool) -> sitk.Image:
    """In the fixed image's units. Where `warped` is NaN, which is outside the overlap, the result is 0."""
    a, b = sitk.GetArrayViewFromImage(fixed), sitk.GetArrayViewFromImage(warped)
    if is_ct(fixed):  # Hounsfield units already agree, and a change in them is a finding; padding is not
        difference = np.maximum(a, AIR_HU, dtype=np.float32) - np.maximum(b, AIR_HU)
    else:
        difference = np.subtract(a, _matched(-b if opposite_polarity else b, a), dtype=np.float32)
    difference[np.isnan(b) | ~np.isfinite(difference)] = 0
    image = sitk.GetImageFromArray(difference)
    image.CopyInformation(fixed)
    return image


def _matched(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """`source` under the rising curve that gives it the histogram of `target` within their overlap."""
    samples = np.stack([sample_array(source), sample_array(target)])
    samples = samples[:, np.isfinite(samples).all(0)]
    if not samples.size:
        return source
    old, new = np.quantile(samples, _QUANTILES, axis=1).T
    levels, group = np.unique(old, return_inverse=True)  # a flat background spans many quantiles
    table = np.interp(np.linspace(old[0], old[-1], _TABLE_SIZE), levels, np.bincount(group, new) / np.bincount(group))
    position = (source - np.float32(old[0])) * np.float32((_TABLE_SIZE - 1) / max(old[-1] - old[0], 1e-12))
    return table.astype(np.float32)[np.fmin(np.fmax(position, 0), _TABLE_SIZE - 1).astype(np.uint16)]
