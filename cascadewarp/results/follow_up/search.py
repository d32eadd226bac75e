"""Finding a solid lesion: under a click, within an outline, or near where a registration says it should be."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.intensity import hounsfield_offset, sample_values
from cascadewarp.results.follow_up import vessels
from cascadewarp.results.follow_up.candidates import LATTICE, RADII_MM, lesions_near, settled_fit
from cascadewarp.results.follow_up.lesion import Lesion
from cascadewarp.results.follow_up.patch import Patch
from cascadewarp.results.follow_up.shape import Shape
from cascadewarp.results.points import within

_LARGEST_GROWTH = 3.5  # in diameter
_MISREGISTRATION_MM, _GROSS_MISREGISTRATION_MM = 5, 15
_CONTRAST_RATIOS = 0.55, 2.5
_MOST_BEYOND_IMAGE = 0.08
_LEAST_SEEN = 0.63
_LEAST_SLICES_ACROSS = 1.6
# In a small lung nodule the standard error is mostly the doubt about its density, which is set generously.
_MOST_ERROR, _MOST_ERROR_IF_SMALL = 0.1, 0.17
_CONTRAST_OF_AIR_HU = 400


@dataclass(frozen=True)
class Sighting:
    """What an image shows where a lesion was looked for."""

    status: Literal["measured", "gone", "out of view", "unclear"]
    lesion: Lesion | None = None
    reason: str = ""  # why there is no lesion, as a clause
    doubtful: Lesion | None = None  # one whose volume cannot be trusted, but by which it can be found elsewhere


_OUT_OF_VIEW = Sighting("out of view", reason="the image does not show all of its place")
_UNCLEAR = Sighting("unclear", reason="it has no clear edge against what surrounds it")
_MERGED = Sighting("unclear", reason="too much of it merges with a vessel or a wall")
_TOO_SMALL = Sighting("unclear", reason="it is too small for the thickness of the slices and the noise")
_NOT_SOLID = Sighting("unclear", reason="it does not stand out as one solid lesion")
_LIKE_A_VESSEL = Sighting("unclear", reason="what lies at its place cannot be told from a vessel")


def lesion_at(image: sitk.Image, point_mm: np.ndarray) -> Sighting:
    """The lesion, bright or dark, that holds a point."""
    if not within(image, point_mm[None])[0]:
        return _OUT_OF_VIEW
    clicked = Patch.around(image, point_mm, 4, 1).at(point_mm)
    holding = [
        each
        for each in lesions_near(image, point_mm, RADII_MM, 1.5, (1, -1))
        if each.shape.outside_mm(point_mm) < 1.5 and abs((clicked - each.level) / each.contrast) < 0.8
        if not vessels.is_vessel(each)
    ]
    return _judged(image, max(holding, key=lambda each: abs(each.contrast) * _quality(each), default=None), _NOT_SOLID)


def lesion_in_outline(image: sitk.Image, center_mm: np.ndarray, radius_mm: float) -> Sighting:
    """The lesion that an outline follows, given the center and the radius of a ball of the same volume."""
    slack_mm = max(0.25 * radius_mm, 1.5)  # people outline tightly or generously
    agreeing = [
        each
        for sign in (1, -1)
        if (each := settled_fit(image, Shape.ball(center_mm, radius_mm), sign))
        if max(abs(each.radius_mm - radius_mm), float(np.linalg.norm(each.center_mm - center_mm)) / 1.5) < slack_mm
    ]
    return _judged(image, max(agreeing, key=_quality, default=None), _NOT_SOLID)


def lesion_again(known: Lesion, known_image: sitk.Image, image: sitk.Image, expected_mm: np.ndarray) -> Sighting:
    """The lesion `known` of another image of the same kind, near the place to which the registration carries it."""
    if not within(image, expected_mm[None])[0]:
        return _OUT_OF_VIEW
    gain, shift = _tone_change(known_image, image)
    level, contrast = gain * known.level + shift, gain * known.contrast
    signs = (1 if contrast > 0 else -1,)
    reach_mm = max(_MISREGISTRATION_MM, 0.6 * known.radius_mm)

    def distance(lesion: Lesion) -> float:
        return float(np.linalg.norm(lesion.center_mm - expected_mm)) / max(reach_mm + 1, 0.8 * lesion.radius_mm)

    def is_alike(lesion: Lesion) -> bool:
        has_contrast = _CONTRAST_RATIOS[0] < lesion.contrast / contrast < _CONTRAST_RATIOS[1]
        if not (has_contrast and abs(lesion.level - level) < 0.6 * abs(contrast)):
            return False
        return not vessels.was_beside(lesion, known.center_mm - expected_mm, known, known_image)

    radii_mm = RADII_MM[_LARGEST_GROWTH * known.radius_mm > RADII_MM]
    near = [each for each in lesions_near(image, expected_mm, radii_mm, reach_mm, signs) if distance(each) < 1]
    alike = list(filter(is_alike, near))
    if likely := [each for each in alike if not vessels.may_be_anatomy(each, known, expected_mm)]:
        return _judged(image, max(likely, key=lambda each: _quality(each) * np.exp(-(distance(each) ** 2))), _UNCLEAR)

    patch = Patch.around(image, expected_mm, known.radius_mm + 2, 0)
    surface_mm = Shape.ball(expected_mm, known.radius_mm).beyond_surface(0)
    if np.isnan(patch.at(surface_mm)).mean() > _MOST_BEYOND_IMAGE:
        return _OUT_OF_VIEW
    left = 1 + (patch.at(expected_mm + 0.8 * known.radius_mm * LATTICE) - level) / contrast
    if not (abs(np.nanmedian(left)) < 0.45 and np.mean(left > 0.75) < 0.15):
        return _UNCLEAR
    at_its_middle = 1 + (np.nanmean(patch.at(expected_mm + 1.5 * LATTICE)) - level) / contrast
    if at_its_middle > 0.35 and not _is_against_air(known_image, known):  # a faint spot, which no vessel explains
        return _TOO_SMALL
    if any(vessels.may_be_remnant(each, expected_mm) for each in alike):
        return _LIKE_A_VESSEL
    # A poor registration must not pass for a cure.
    sizes_mm = known.radius_mm * np.array([0.7, 1, 1.35])
    for each in lesions_near(image, expected_mm, sizes_mm, _GROSS_MISREGISTRATION_MM, signs):
        if is_alike(each) and each.radius_mm > 0.6 * known.radius_mm and not vessels.looks_like_vessel(each):
            return Sighting("unclear", reason="it is not at its place, but something like it lies nearby")
    return Sighting("gone", reason="its place looks like what surrounded it")


def _quality(lesion: Lesion) -> float:
    return lesion.seen * (1 - lesion.unevenness) * np.exp(-lesion.volume_error)


def _judged(image: sitk.Image, lesion: Lesion | None, otherwise: Sighting) -> Sighting:
    """A volume that cannot be trusted is not given."""
    if lesion is None:
        return otherwise
    if lesion.beyond_image > _MOST_BEYOND_IMAGE:
        return _OUT_OF_VIEW
    if against_air := _is_against_air(image, lesion):
        is_merged = vessels.fills_a_vessel(lesion, lesion.level + (hounsfield_offset(image) or 0))
    else:
        is_merged = lesion.threaded > 0.75
    if is_merged or lesion.seen < _LEAST_SEEN:
        return replace(_MERGED, doubtful=lesion)
    slices_across = 2 * lesion.radius_mm / max(image.GetSpacing())
    if slices_across < _LEAST_SLICES_ACROSS and not against_air:  # no voxel then shows its level
        return replace(_TOO_SMALL, doubtful=lesion)
    most_error = np.interp(lesion.radius_mm, (3.1, 3.8), (_MOST_ERROR_IF_SMALL, _MOST_ERROR))
    if lesion.volume_error > (most_error if against_air else _MOST_ERROR):
        return replace(_TOO_SMALL if slices_across < 4 else _UNCLEAR, doubtful=lesion)
    return Sighting("measured", lesion)


def _is_against_air(image: sitk.Image, lesion: Lesion) -> bool:
    return abs(lesion.contrast) > _CONTRAST_OF_AIR_HU and hounsfield_offset(image) is not None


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
