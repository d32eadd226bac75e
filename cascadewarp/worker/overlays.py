"""Smooth maps as a viewer lays them over the fixed image: no finer than they need to be, and blank in the air."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from cascadewarp.files.intensity import background_value
from cascadewarp.results.film_subtraction import FilmSubtraction
from cascadewarp.results.resampling import image_like
from cascadewarp.results.result import Result

_MOST_VOXELS = {2: 300_000, 3: 1_500_000}
_HATCH_PIXELS = 12
_AIR_SHARE = 0.05  # of the range of intensities; in CT that is about -940 HU, so the lungs count as body


def overlay(values: sitk.Image, result: Result) -> sitk.Image:
    """`values`, from any grid, on a coarse grid over the fixed image. NaN, which Slicer leaves clear, is air."""
    coarse = _coarse(result.fixed)
    resampled = sitk.Resample(values, coarse, outputPixelType=sitk.sitkFloat32, useNearestNeighborExtrapolator=True)
    body = _body(coarse, negative="fixed" in result.report.negatives)
    return image_like(np.where(body, sitk.GetArrayViewFromImage(resampled), np.float32("nan")), coarse)


def film_marks(film: FilmSubtraction) -> sitk.Image:
    """Labels to lay over a subtraction: 1 outside the lungs, 2 on their outline, and 3 to hatch a poor match."""
    grid = _coarse(film.image)

    def smoothed(mask: sitk.Image) -> np.ndarray:
        values = sitk.GetArrayFromImage(sitk.Resample(mask, grid, outputPixelType=sitk.sitkFloat32))
        return ndimage.gaussian_filter(values, 2) > 0.5

    lungs = smoothed(film.lungs)
    outline = ndimage.binary_dilation(lungs, iterations=2) & ~lungs
    hatching = smoothed(film.unreadable) & (np.indices(lungs.shape).sum(0) % _HATCH_PIXELS < 2)
    return image_like(np.select([outline, hatching, ~lungs], [2, 3, 1]).astype(np.uint8), grid)


def _coarse(image: sitk.Image) -> sitk.Image:
    """Samples of `image`, over the same extent."""
    n, size, spacing_mm = image.GetDimension(), np.array(image.GetSize()), np.array(image.GetSpacing())
    cell_mm = (np.prod(size * spacing_mm) / _MOST_VOXELS[n]) ** (1 / n)
    cells = np.clip(np.round(size * spacing_mm / cell_mm), 2, size).astype(int)
    origin = image.TransformContinuousIndexToPhysicalPoint(((size / cells - 1) / 2).tolist())
    return sitk.Resample(
        image,
        cells.tolist(),
        interpolator=sitk.sitkNearestNeighbor,
        outputOrigin=origin,
        outputSpacing=(spacing_mm * size / cells).tolist(),
        outputDirection=image.GetDirection(),
        outputPixelType=sitk.sitkFloat32,
    )


def _body(image: sitk.Image, negative: bool) -> np.ndarray:
    """Everything but the air that reaches the edge of its axial slice."""
    image = -image if negative else image
    air = background_value(image)
    values = ndimage.uniform_filter(np.fmax(sitk.GetArrayViewFromImage(image), air), 3)
    tissue = values > air + _AIR_SHARE * (np.percentile(values.ravel()[::7], 99) - air)
    neighbors = ndimage.generate_binary_structure(tissue.ndim, 1)
    if tissue.ndim == 3:
        along_body = 2 - np.abs(image.GetDirection()[6:]).argmax()
        np.moveaxis(neighbors, along_body, 0)[::2] = False
    parts, _ = ndimage.label(~tissue, neighbors)
    edge = ~ndimage.binary_erosion(np.ones_like(tissue), neighbors)
    return tissue | ~np.isin(parts, np.unique(parts[edge]))
