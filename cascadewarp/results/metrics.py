"""The `metrics` of report.json: figures that need no labels, on a lattice of at most about 250,000 fixed voxels.

`before` and `after` each hold, over the overlap:
    overlap_percent: The share of the lattice that lies within the moving image.
    mse: The mean squared error of the stored values; only within one modality and polarity.
    ncc: Pearson's correlation; a negative is inverted first.
    mutual_information_bits: From 32 equal bins between each image's 0.5th and 99.5th percentile.

`jacobian` holds, from central differences of the field:
    min, p1, median, p99, max: Over the overlap.
    sd_log: The standard deviation of ln J. Figures that use ln(J + 3) are about four times smaller.
    folding_percent: The share of all the field's cells with J of 0 or less.
    histogram: 41 bins, equal in ln J, from 1/4 to 4; the outer two take the rest.

`inverse_consistency` is how far from its start a point ends after the transform and its numerical inverse, for 10,000
seeded points. It shows that the transform can be inverted, not that it is right.
"""

import math
from typing import Any

import numpy as np
import SimpleITK as sitk

from cascadewarp.results.deformation import Deformation
from cascadewarp.results.points import values_at, voxel_centers_mm
from cascadewarp.tensors.arrays import to_array

MAX_SAMPLES = 250_000
INFORMATION_BINS = 32
HISTOGRAM_EDGES = 2 ** np.linspace(-2, 2, 42)  # the middle bin is centered on 1; the outer two are open


def lattice(image: sitk.Image, most: int = MAX_SAMPLES) -> sitk.Image:
    """Every nth voxel along each axis, about `most` in all."""
    step = math.ceil((image.GetNumberOfPixels() / most) ** (1 / image.GetDimension()))
    return image[tuple(slice(None, None, min(step, max(1, size // 4))) for size in image.GetSize())]


def measure(
    fixed: sitk.Image, moving: sitk.Image, deformation: Deformation, same_contrast: bool, opposite_polarity: bool
) -> dict[str, Any]:
    """Before is as the headers place the images. Each figure is taken where they overlap, and is None if nowhere."""
    grid = lattice(fixed)
    values = sitk.GetArrayFromImage(grid).astype(float)
    figures: dict[str, Any] = {"samples": values.size}
    for stage, transform in (("before", sitk.AffineTransform(fixed.GetDimension())), ("after", deformation.transform)):
        resampled = sitk.Resample(moving, grid, transform, sitk.sitkLinear, np.nan, sitk.sitkFloat64)
        other = sitk.GetArrayFromImage(resampled)
        seen = np.isfinite(values) & np.isfinite(other)
        a, b = values[seen], -other[seen] if opposite_polarity else other[seen]
        varied = a.size > 1 and np.ptp(a) > 0 and np.ptp(b) > 0
        figures[stage] = {
            "overlap_percent": round(100 * float(seen.mean()), 2),
            "mse": float(np.mean((a - b) ** 2)) if varied and same_contrast and not opposite_polarity else None,
            "ncc": round(float(np.corrcoef(a, b)[0, 1]), 4) if varied else None,
            "mutual_information_bits": round(mutual_information_bits(a, b), 4) if varied else None,
        }
    overlap_mm = voxel_centers_mm(grid, np.argwhere(seen if seen.any() else ~seen))  # `seen` is that of "after"
    figures["jacobian"] = _jacobian_figures(deformation, values_at(deformation.jacobian, overlap_mm)[:, 0])
    figures["inverse_consistency"] = deformation.round_trip_error()
    return figures


def mutual_information_bits(a: np.ndarray, b: np.ndarray) -> float:
    """From equal bins between each image's 0.5th and 99.5th percentile; the outer bins take the rest."""
    bins = []
    for values in (a, b):
        low, high = np.percentile(values, [0.5, 99.5])
        bins.append(((values - low) * (INFORMATION_BINS / (high - low or 1))).clip(0, INFORMATION_BINS - 1).astype(int))
    return _entropy_bits(bins[0]) + _entropy_bits(bins[1]) - _entropy_bits(bins[0] * INFORMATION_BINS + bins[1])


def _entropy_bits(bins: np.ndarray) -> float:
    shares = np.bincount(bins) / bins.size
    return float(-shares[shares > 0] @ np.log2(shares[shares > 0]))


def _jacobian_figures(deformation: Deformation, ratios: np.ndarray) -> dict[str, Any]:
    figures = dict(zip(("min", "p1", "median", "p99", "max"), np.percentile(ratios, [0, 1, 50, 99, 100])))
    figures["sd_log"] = np.log(ratios.clip(1e-9)).std()
    figures["folding_percent"] = 100 * (to_array(deformation.jacobian.values) <= 0).mean()  # every cell, not a sample
    counts, _ = np.histogram(ratios.astype(float).clip(*HISTOGRAM_EDGES[[0, -1]]), HISTOGRAM_EDGES)
    return {name: round(float(value), 5) for name, value in figures.items()} | {"histogram": counts.tolist()}
