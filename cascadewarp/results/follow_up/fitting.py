"""Fitting one solid lesion from a guess: its first levels, the fit of a `Mixture`, and how well its edge shows."""

import numpy as np
import SimpleITK as sitk
from scipy import special

from cascadewarp.results.follow_up.lesion import Lesion
from cascadewarp.results.follow_up.mixture import MARGIN_MM, Mixture, centers_mm
from cascadewarp.results.follow_up.patch import Patch, block_means
from cascadewarp.results.follow_up.shape import RAYS, Shape

_MOST_VOXELS = 1100  # the cost goes with the cube
_ROUNDS = 4
_NODULE_HU, _NODULE_SPREAD_HU = 30, 40  # blur dims a small nodule, whose volume then rests on its density
_LUNG_BELOW_HU = -500
_OPPOSITE = RAYS @ RAYS.T < -0.6
_NEIGHBORS = special.softmax(RAYS @ RAYS.T / 0.2**2, axis=1)


def fit_lesion(image: sitk.Image, guess: Shape, sign: int, offset_hu: float | None) -> Lesion | None:
    """From a `guess` of a lesion that is brighter (`sign` 1) or darker (-1) than its surroundings; None if none is.

    `offset_hu` is the image's `hounsfield_offset`.
    """
    values, to_lps_mm = _voxels_round(image, guess)
    if not values.size or not np.isfinite(values).all():
        return None
    outside_mm = guess.outside_mm(centers_mm(values, to_lps_mm)) - 0.1 * guess.radius_mm
    level = np.median(values.ravel()[outside_mm <= max(-0.5 * guess.radius_mm, outside_mm.min())])
    around = values.ravel()[(outside_mm > 2) & (outside_mm < 6 + 0.2 * guess.radius_mm)]
    if len(around) < 10:
        return None
    solid = None
    if offset_hu is not None and sign > 0 and np.quantile(around, 0.3) + offset_hu < _LUNG_BELOW_HU:
        solid = _NODULE_HU - offset_hu
        level = max(level, solid) if guess.radius_mm < 5 else level
    # Walls and vessels are as bright as the lesion, and tell nothing of what it stands out from.
    steps = sign * (level - around)
    if (clear := np.quantile(steps, 0.8)) <= 0:
        return None
    step, widest = np.quantile(steps[steps > clear / 2], [0.6, 0.9])
    background, contrast = level - sign * step, sign * step
    fit = Mixture((values - background) / contrast, to_lps_mm, guess, max(widest / step - 1, 0.01))
    if solid is not None:
        fit.expected_level = (solid - background) / step, _NODULE_SPREAD_HU / step
    for number in range(_ROUNDS):
        fit.improve(is_first=not number)
        if not (1 < fit.shape.radius_mm < 1.6 * guess.radius_mm and fit.level > 0.2):
            return None
    return _seen_in(image, fit, float(background), float(contrast * fit.level))


def _voxels_round(image: sitk.Image, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """As `block_means`, in blocks so large that the fit has no more than `_MOST_VOXELS` of them."""
    spacing_mm, blocks = np.array(image.GetSpacing()[::-1]), np.ones(3, int)
    while True:
        block_mm = blocks * spacing_mm
        fitted_mm = 1.15 * shape.radius_mm + MARGIN_MM + block_mm.mean() / 2
        if 4 / 3 * np.pi * fitted_mm**3 < _MOST_VOXELS * block_mm.prod():
            return block_means(image, shape.center_mm, 1.15 * shape.radii_mm.max() + 7 + block_mm.max(), blocks)
        blocks[np.argmin(block_mm + spacing_mm / 2)] += 1


def _seen_in(image: sitk.Image, fit: Mixture, background: float, contrast: float) -> Lesion:
    """The fitted lesion, with what the image shows just beyond its surface."""
    shape = fit.shape
    patch = Patch.around(image, shape.center_mm, 1.2 * shape.radii_mm.max() + 3 * max(image.GetSpacing()), 0.8)
    around = [patch.at(shape.beyond_surface(times * patch.blur_mm(RAYS))) for times in (1, 1.75, 2.5)]
    brightness = np.nan_to_num((np.mean(around, 0) - background) / contrast)
    beside = _NEIGHBORS @ brightness  # a thin vessel through a large lesion counts little
    return Lesion(
        shape=shape,
        level=background + contrast,
        background=background,
        volume_error=fit.volume_error,
        seen=float(np.mean((np.abs(1 - brightness) > 0.4) & np.isfinite(around[0]))),
        beyond_image=float(np.isnan(around[0]).mean()),
        threaded=float(np.minimum.outer(beside, beside)[_OPPOSITE].max()),
        unevenness=fit.unevenness,
    )
