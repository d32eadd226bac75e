"""Telling a lesion from a piece of a vessel, which a fit outlines just as readily.

The thresholds come from nodules planted in real chest CT, and from the same places without them.
"""

import numpy as np
import SimpleITK as sitk

from cascadewarp.results.follow_up.candidates import LATTICE
from cascadewarp.results.follow_up.lesion import Lesion
from cascadewarp.results.follow_up.patch import Patch

_SMALLEST_RADIUS_MM = 2
_VESSEL_RADIUS_MM, _FORK_RADIUS_MM = 3.8, 5  # of the largest in the lung but for the hilum
_ENHANCED_BLOOD_HU = 200


def is_vessel(found: Lesion) -> bool:
    """Surely. A lesion half sunk in a wall also goes on at two sides, but less of its surface shows."""
    is_thin = found.radius_mm < _FORK_RADIUS_MM
    goes_on = found.threaded > np.interp(found.shape.elongation, (1.25, 1.35, 2), (1, 0.45, 0.15))
    return bool(is_thin and found.seen > 0.7 and goes_on)


def looks_like_vessel(found: Lesion) -> bool:
    """A knot of vessels is drawn out, or goes on at two sides, or fits a smooth lump only loosely."""
    is_loose = found.volume_error > 0.1 or found.shape.elongation > 1.28 or found.threaded > 0.55
    return found.radius_mm < _SMALLEST_RADIUS_MM or (found.radius_mm < _FORK_RADIUS_MM and is_loose)


def was_beside(found: Lesion, to_known_mm: np.ndarray, known: Lesion, known_image: sitk.Image) -> bool:
    """Whether the image of `known` shows the same thing beside it: a vessel, say, or another lesion."""
    points_mm = found.center_mm + to_known_mm + 0.8 * found.radius_mm * LATTICE
    apart_mm = points_mm[known.shape.outside_mm(points_mm) > 0]
    if len(apart_mm) < 0.5 * len(points_mm):
        return False
    values = Patch.around(known_image, points_mm.mean(0), found.radius_mm + 2, 0).at(apart_mm)
    return bool(np.mean((values - known.background) / known.contrast > 0.5) > 0.6)


def may_be_anatomy(found: Lesion, known: Lesion, expected_mm: np.ndarray) -> bool:
    """Where a lesion has gone, a piece of a vessel or a speck of noise is always near."""
    is_in_place = np.linalg.norm(found.center_mm - expected_mm) < 2 and found.radius_mm > _SMALLEST_RADIUS_MM
    if is_in_place and found.shape.elongation < 1.1 and found.volume_error < 0.17:
        return False
    is_as_before = (
        found.radius_mm > 0.75 * known.radius_mm
        and found.threaded < known.threaded + 0.25
        and found.shape.elongation < known.shape.elongation + 0.2
        and found.volume_error < max(0.1, 2.5 * known.volume_error)
    )
    is_stump = found.radius_mm < min(_FORK_RADIUS_MM, 0.65 * known.radius_mm) and found.threaded > 0.35
    return (looks_like_vessel(found) or (is_stump and found.seen > 0.9)) and not is_as_before


def may_be_remnant(found: Lesion, expected_mm: np.ndarray) -> bool:
    """The rounder it is, the more loosely it may fit."""
    is_in_place = np.linalg.norm(found.center_mm - expected_mm) < found.radius_mm
    is_round = found.volume_error < np.interp(found.shape.elongation, (1.05, 1.15, 1.3), (0.25, 0.14, 0.05))
    return bool(is_in_place and is_round and found.radius_mm > _SMALLEST_RADIUS_MM)


def fills_a_vessel(found: Lesion, level_hu: float) -> bool:
    """Whether a lump in the lung is hardly thicker than the vessel through it, whose outline it then takes."""
    is_tube = found.threaded > np.interp(found.shape.elongation, (1.2, 1.55), (0.85, 0.55))
    is_on_vessel = found.threaded > 0.6 and found.seen > 0.78  # and not on a wall
    has_taken_blood = level_hu > _ENHANCED_BLOOD_HU or found.unevenness > 0.07
    return bool(is_tube or (is_on_vessel and (has_taken_blood or found.radius_mm < _VESSEL_RADIUS_MM)))
