"""Temporal subtraction: the fixed image minus the warped one, brought to the fixed image's tone curve."""

from collections.abc import Callable

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.intensity import AIR_HU, is_ct, sample_array
from cascadewarp.results.resampling import image_like, slabs

_QUANTILES = np.linspace(0, 1, 65)
_TABLE_SIZE = 65536


def subtract(fixed: sitk.Image, warped: np.ndarray, opposite_polarity: bool) -> sitk.Image:
    """In the fixed image's units. Where `warped` is NaN, which is outside the overlap, the result is 0."""
    values = sitk.GetArrayViewFromImage(fixed)
    matched = None if is_ct(fixed) else tone_curve(warped, values, -1 if opposite_polarity else 1)
    difference = np.empty(values.shape, np.float32)
    for rows in slabs(values.shape):
        a, b, slab = values[rows], warped[rows], difference[rows]
        if matched:
            np.subtract(a, matched(b), out=slab, dtype=np.float32)
        else:  # Hounsfield units already agree, and a change in them is a finding; padding is not
            np.subtract(np.maximum(a, AIR_HU, dtype=np.float32), np.maximum(b, AIR_HU), out=slab)
        slab[np.isnan(b) | ~np.isfinite(slab)] = 0
    return image_like(difference, fixed)


def tone_curve(source: np.ndarray, target: np.ndarray, sign: int) -> Callable[[np.ndarray], np.ndarray]:
    """The curve, rising or falling by `sign`, that gives `source` the histogram of `target` within their overlap."""
    samples = np.stack([sign * sample_array(source), sample_array(target)])
    samples = samples[:, np.isfinite(samples).all(0)]
    if samples.size:  # a frame or a collimator, at either end of the scale, belongs to one image only
        between = (samples > samples.min(1, keepdims=True)) & (samples < samples.max(1, keepdims=True))
        samples = samples[:, between.all(0)]
    if not samples.size:
        return lambda values: values
    old, new = np.quantile(samples, _QUANTILES, axis=1).T
    levels, group = np.unique(old, return_inverse=True)  # a flat background spans many quantiles
    means = np.bincount(group, new) / np.bincount(group)
    table = np.interp(np.linspace(old[0], old[-1], _TABLE_SIZE), levels, means).astype(np.float32)
    start = np.float32(sign * old[0])
    scale = np.float32(sign * (_TABLE_SIZE - 1) / max(old[-1] - old[0], 1e-12))
    # Unlike `clip`, `fmax` turns NaN into an index.
    return lambda values: table[np.fmin(np.fmax((values - start) * scale, 0), _TABLE_SIZE - 1).astype(np.uint16)]
