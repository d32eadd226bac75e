"""Finding a solid lesion: under a click, within an outline, or near where a registration says it should be."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.intensity import hounsfield_offset, sample_values
from cascadewarp.results.follow_up.lesion import Lesion, fit_lesion
from cascadewarp.results.follow_up.patch import Patch, directions
from cascadewarp.results.points import within

_RADII_MM = 2.2 * 1.35 ** np.arange(10)  # up to 33 mm
_LARGEST_GROWTH = 3.5  # in diameter
_MISREGISTRATION_MM = 5
_LEAST_SEEN = 0.4
_MOST_ELONGATION = 2.2
_MOST_CLUTTER, _MOST_CLUTTER_IN_TISSUE = 0.45, 0.27
_MOST_BEYOND_IMAGE = 0.08
_LIKE_A_VESSEL, _SURELY_A_VESSEL = 0.5, 0.75  # of `Lesion.threaded`
_MERGED = 0.88  # with a vessel as thick as itself, so that its size cannot be told
_THIN_VESSEL_RADIUS_MM, _VESSEL_RADIUS_MM = 2.7, 4.5
_SMALLEST_RADIUS_MM, _LARGEST_RADIUS_MM = 2, 35
_LEAST_VOXELS_ACROSS = 2.5  # but for a lung nodule, whose contrast makes up for fewer
_CONTRAST_OF_AIR_HU = 400
_GROSS_MISREGISTRATION_MM = 15
_CONTRAST_RATIOS = 0.55, 2.5
_CORE = np.vstack([np.zeros(3), 0.4 * directions(6), 0.7 * directions(14)])
_SHELL = directions(32)
_LATTICE = np.argwhere(np.ones((9, 9, 9))) / 4 - 1
_LATTICE = _LATTICE[np.linalg.norm(_LATTICE, axis=1) <= 1]


@dataclass(frozen=True)
class Sighting:
    """What an image shows where a lesion was looked for."""

    status: Literal["measured", "gone", "out of view", "unclear"]
    lesion: Lesion | None = None
    reason: str = ""  # why there is no lesion, as a clause


_OUT_OF_VIEW = Sighting("out of view", reason="the image does not show all of its place")
_UNCLEAR = Sighting("unclear", reason="it has no clear edge against what surrounds it")
_TOO_SMALL = Sighting("unclear", reason="it is too small for the thickness of the slices")
_NOT_SOLID = Sighting("unclear", reason="it does not stand out as one solid lesion")


def lesion_at(image: sitk.Image, point_mm: np.ndarray) -> Sighting:
    """The lesion, bright or dark, that holds a point."""
    if not within(image, point_mm[None])[0]:
        return _OUT_OF_VIEW
    fits = _fits(image, point_mm, _RADII_MM, 1.5, (1, -1))
    clicked = Patch.around(image, point_mm, 4, 1).at(point_mm)
    holding = [
        each
        for each in fits
        if np.linalg.norm(each.center_mm - point_mm) < each.radii_mm.max() + 1
        if abs((clicked - each.level) / each.contrast) < 0.75
        if not _is_vessel(each)
    ]
    return _judged(image, max(holding, key=lambda each: abs(each.contrast) * _quality(each), default=None), _NOT_SOLID)


def lesion_in_outline(image: sitk.Image, center_mm: np.ndarray, radius_mm: float) -> Sighting:
    """The lesion that an outline follows, given the center and the radius of a ball of the same volume."""
    slack_mm = max(0.25 * radius_mm, 1.5)  # people outline tightly or generously
    fits = [fit_lesion(image, center_mm, radius_mm, sign) for sign in (1, -1)]
    agreeing = [
        each
        for each in fits
        if each and _is_solid(each)
        if max(abs(each.radius_mm - radius_mm), float(np.linalg.norm(each.center_mm - center_mm)) / 1.5) < slack_mm
    ]
    return _judged(image, max(agreeing, key=_quality, default=None), _NOT_SOLID)


def lesion_again(known: Lesion, known_image: sitk.Image, image: sitk.Image, expected_mm: np.ndarray) -> Sighting:
    """The lesion `known` of another image of the same kind, near the place to which the registration carries it."""
    if not within(image, expected_mm[None])[0]:
        return _OUT_OF_VIEW
    gain, shift = _tone_change(known_image, image)
    contrast = gain * known.contrast
    radii_mm = _RADII_MM[_LARGEST_GROWTH * known.radius_mm > _RADII_MM]
    reach_mm = max(_MISREGISTRATION_MM, 0.6 * known.radius_mm)

    def plausibility(lesion: Lesion) -> float:
        distance = np.linalg.norm(lesion.center_mm - expected_mm) / max(reach_mm, 0.8 * lesion.radius_mm)
        return float(_quality(lesion) * min(1, lesion.contrast / contrast) * np.exp(-(distance**2) / 2))

    alike = [
        each
        for each in _fits(image, expected_mm, radii_mm, reach_mm, (1 if contrast > 0 else -1,))
        if _CONTRAST_RATIOS[0] < each.contrast / contrast < _CONTRAST_RATIOS[1]
        if abs(each.level - gain * known.level - shift) < 0.6 * abs(contrast) and each.clutter < known.clutter + 0.25
        if np.linalg.norm(each.center_mm - expected_mm) < max(reach_mm + 1, 0.8 * each.radius_mm)
        if not _may_be_anatomy(each, known, expected_mm)
    ]
    if alike:
        return _judged(image, max(alike, key=plausibility), _UNCLEAR)
    patch = Patch.around(image, expected_mm, known.radius_mm + 2, 0)
    if np.isnan(patch.at(expected_mm + known.radius_mm * _SHELL)).mean() > _MOST_BEYOND_IMAGE:
        return _OUT_OF_VIEW
    left = (patch.at(expected_mm + known.radius_mm * _LATTICE * 0.8) - gain * known.background - shift) / contrast
    if not (abs(np.nanmedian(left)) < 0.45 and np.mean(left > 0.75) < 0.15):
        return _UNCLEAR
    # A poor registration must not pass for a cure.
    sizes_mm = known.radius_mm * np.array([0.75, 1, 1.35])
    for each in _fits(image, expected_mm, sizes_mm, _GROSS_MISREGISTRATION_MM, (1 if contrast > 0 else -1,)):
        if each.contrast / contrast > 0.7 and each.radius_mm > 0.6 * known.radius_mm and each.threaded < _LIKE_A_VESSEL:
            return Sighting("unclear", reason="it is not at its place, but something like it lies nearby")
    return Sighting("gone", reason="its place looks like what surrounded it")


def _fits(
    image: sitk.Image, near_mm: np.ndarray, radii_mm: np.ndarray, reach_mm: float, signs: tuple[int, ...]
) -> list[Lesion]:
    """The solid lesions that grow from the best balls that lie within `reach_mm` of a point, or hold it."""
    seeds = []
    for radius_mm in radii_mm[radii_mm > 0.5 * max(image.GetSpacing())]:
        spread_mm = max(reach_mm, 0.8 * radius_mm)
        patch = Patch.around(image, near_mm, spread_mm + 1.8 * radius_mm + 2, 0.15 * radius_mm)
        centers_mm = near_mm + spread_mm * _LATTICE[:, None]
        cores = patch.at(centers_mm + radius_mm * _CORE)
        shells = patch.at(centers_mm + (1.3 * radius_mm + patch.blur_mm(_SHELL))[:, None] * _SHELL)
        for sign in signs:
            steps = np.nan_to_num(sign * (cores.mean(1, keepdims=True) - shells))
            scores = np.nan_to_num(np.sort(steps)[:, 4:20].mean(1) - cores.std(1))  # up to half may lie on a wall
            scores *= 1 - 0.25 * (_LATTICE**2).sum(1)
            seeds.append((scores.max(), centers_mm[scores.argmax(), 0], radius_mm, sign))
    seeds.sort(key=lambda seed: -seed[0])
    fits = [fit_lesion(image, *seed[1:]) for seed in seeds[:4] if seed[0] > max(0, 0.3 * seeds[0][0])]
    # Once more, as a seed's size sets the smoothing, and one lesion should get one volume.
    solid = [each for each in fits if each and _is_solid(each)]
    fits = [fit_lesion(image, each.center_mm, each.radius_mm, int(np.sign(each.contrast))) for each in solid]
    return [each for each in fits if each and _is_solid(each)]


def _is_solid(lesion: Lesion) -> bool:
    seen = lesion.seen + lesion.beyond_image
    compact = lesion.elongation < _MOST_ELONGATION and lesion.threaded < _MERGED
    return compact and lesion.radius_mm < _LARGEST_RADIUS_MM and seen > _LEAST_SEEN and lesion.clutter < _MOST_CLUTTER


def _is_vessel(found: Lesion) -> bool:
    """A lesion half sunk in a wall also goes on at two sides, but less of its surface shows."""
    limit = _LIKE_A_VESSEL if found.radius_mm < _THIN_VESSEL_RADIUS_MM else _SURELY_A_VESSEL
    return found.threaded > limit and found.seen > 0.7


def _may_be_anatomy(found: Lesion, known: Lesion, expected_mm: np.ndarray) -> bool:
    """Where a lesion has gone, a piece of a vessel or a speck of noise is always near."""
    if found.radius_mm > _VESSEL_RADIUS_MM:
        return found.threaded > max(_SURELY_A_VESSEL, known.threaded + 0.25) and found.radius_mm < known.radius_mm / 2
    in_place = np.linalg.norm(found.center_mm - expected_mm) < _MISREGISTRATION_MM
    if in_place and found.radius_mm > 0.7 * known.radius_mm and found.threaded < known.threaded + 0.25:
        return False
    return found.radius_mm < _SMALLEST_RADIUS_MM or found.threaded > _LIKE_A_VESSEL or found.clutter > 0.35


def _quality(lesion: Lesion) -> float:
    return lesion.seen * (1 - lesion.clutter)


def _judged(image: sitk.Image, lesion: Lesion | None, otherwise: Sighting) -> Sighting:
    if lesion is None:
        return otherwise
    against_air = hounsfield_offset(image) is not None and abs(lesion.contrast) > _CONTRAST_OF_AIR_HU
    if 2 * lesion.radius_mm < _LEAST_VOXELS_ACROSS * max(image.GetSpacing()) and not against_air:
        return _TOO_SMALL
    if lesion.clutter > _MOST_CLUTTER_IN_TISSUE and not against_air:  # its outline may have taken in its surroundings
        return _UNCLEAR
    return _OUT_OF_VIEW if lesion.beyond_image > _MOST_BEYOND_IMAGE else Sighting("measured", lesion)


def _tone_change(source: sitk.Image, target: sitk.Image) -> tuple[float, float]:
    """The gain and the shift that take a tissue's value in one image to its value in the other."""
    source_offset, target_offset = hounsfield_offset(source), hounsfield_offset(target)
    if source_offset is None or target_offset is None:
        return _tissue_level(target) / _tissue_level(source), 0
    return 1, source_offset - target_offset


def _tissue_level(image: sitk.Image) -> float:
    """The typical brightness of tissue, which in MR is on another scale in every scan."""
    values = sample_values(image)
    return float(np.median(values[values >= values.mean()])) or 1.0
