"""The solid lumps near a point: balls that stand out from their surroundings, each then fitted as a lesion."""

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.intensity import hounsfield_offset
from cascadewarp.results.follow_up.fitting import fit_lesion
from cascadewarp.results.follow_up.lesion import Lesion
from cascadewarp.results.follow_up.patch import Patch, directions
from cascadewarp.results.follow_up.shape import Shape

RADII_MM = 2.2 * 1.35 ** np.arange(10)  # up to 33 mm
_CUBE = np.argwhere(np.ones((9, 9, 9))) / 4 - 1
LATTICE = _CUBE[np.linalg.norm(_CUBE, axis=1) <= 1]  # points that fill the unit ball

_CORE = np.vstack([np.zeros(3), 0.4 * directions(6), 0.7 * directions(14)])
_SHELL = directions(32)
_MOST_SEEDS = 3
_MOST_FITS = 4  # from one seed
_SETTLED = 0.07  # of the radius
_LARGEST_RADIUS_MM = 35
_MOST_ELONGATION = 2.5
_MOST_UNEVENNESS = 0.3
_LEAST_SEEN = 0.35


def lesions_near(
    image: sitk.Image, near_mm: np.ndarray, radii_mm: np.ndarray, reach_mm: float, signs: tuple[int, ...]
) -> list[Lesion]:
    """Those that lie within `reach_mm` of a point, or hold it. A sign of 1 is brighter, and -1 darker."""
    seeds = _seeds(image, near_mm, radii_mm, reach_mm, signs)
    found: list[Lesion] = []
    for score, ball, sign in seeds[:_MOST_SEEDS]:
        is_new = not any(_is_within(ball, each) and sign * each.contrast > 0 for each in found)
        # A ball stands out most when it is a little too small.
        if is_new and score > max(0, 0.4 * seeds[0][0]) and (lesion := settled_fit(image, ball.scaled(1.5), sign)):
            found.append(lesion)
    return found


def settled_fit(image: sitk.Image, guess: Shape, sign: int) -> Lesion | None:
    """Fits again from the last outline until that holds, so that one lesion gets one volume. None unless solid."""
    offset = hounsfield_offset(image)
    for _ in range(_MOST_FITS):
        if (lesion := fit_lesion(image, guess, sign, offset)) is None or lesion.radius_mm > _LARGEST_RADIUS_MM:
            return None
        moved_mm = guess.outside_mm(lesion.shape.beyond_surface(0))
        if np.sqrt(np.mean(moved_mm**2)) < _SETTLED * lesion.radius_mm + 0.1:
            break
        guess = lesion.shape
    return lesion if lesion and _is_solid(lesion) else None


def _is_solid(lesion: Lesion) -> bool:
    is_compact = lesion.shape.elongation < _MOST_ELONGATION and lesion.unevenness < _MOST_UNEVENNESS
    return is_compact and lesion.seen + lesion.beyond_image > _LEAST_SEEN


def _is_within(ball: Shape, lesion: Lesion) -> bool:
    return bool(np.linalg.norm(ball.center_mm - lesion.center_mm) + ball.radius_mm < 1.3 * lesion.radius_mm)


def _seeds(
    image: sitk.Image, near_mm: np.ndarray, radii_mm: np.ndarray, reach_mm: float, signs: tuple[int, ...]
) -> list[tuple[float, Shape, int]]:
    """For each size and sign, the ball that stands out most, and by how much; the best first."""
    seeds = []
    for radius_mm in radii_mm[radii_mm > 0.35 * max(image.GetSpacing())]:
        spread_mm = max(reach_mm, 0.8 * radius_mm)
        patch = Patch.around(image, near_mm, spread_mm + 1.8 * radius_mm + 2, 0.15 * radius_mm)
        centers_mm = near_mm + spread_mm * LATTICE[:, None]
        cores = patch.at(centers_mm + radius_mm * _CORE)
        shells = patch.at(centers_mm + (1.3 * radius_mm + patch.blur_mm(_SHELL))[:, None] * _SHELL)
        for sign in signs:
            steps = np.nan_to_num(sign * (cores.mean(1, keepdims=True) - shells))
            scores = np.nan_to_num(np.sort(steps)[:, 4:20].mean(1) - cores.std(1))  # up to half may lie on a wall
            scores *= 1 - 0.25 * (LATTICE**2).sum(1)
            seeds.append((float(scores.max()), Shape.ball(centers_mm[scores.argmax(), 0], radius_mm), sign))
    return sorted(seeds, key=lambda seed: -seed[0])
