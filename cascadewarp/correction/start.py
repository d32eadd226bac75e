"""A new start from pairs of points, where the alignment itself has failed."""

import numpy as np

from cascadewarp.correction.draft import Draft
from cascadewarp.correction.guides import PointPairs
from cascadewarp.errors import InputError
from cascadewarp.results.points import transformed

_LEAST_WIDTH = 5  # working millimeters, across the line on which the points most nearly lie
_LOST_BEYOND = 15  # a miss that a local correction should not have to make up at every point
_DOUBTFUL_BEYOND = 5  # the same, where the verdict is already bad
_LEAD = 2  # how much better than the result the points' own alignment must fit them


def fit_points(fixed_mm: np.ndarray, moving_mm: np.ndarray, scaled: bool = False) -> np.ndarray:
    """The rotation and shift, and if `scaled` the zoom, that take one list nearest to the other (Umeyama, 1991)."""
    a, b = fixed_mm - fixed_mm.mean(0), moving_mm - moving_mm.mean(0)
    left, strengths, right = np.linalg.svd(b.T @ a)
    signs = np.ones(len(strengths))
    signs[-1] = np.sign(np.linalg.det(left @ right))
    matrix = np.eye(len(signs) + 1)
    matrix[:-1, :-1] = (left * signs) @ right * (strengths @ signs / (a * a).sum() if scaled else 1)
    matrix[:-1, -1] = moving_mm.mean(0) - matrix[:-1, :-1] @ fixed_mm.mean(0)
    return matrix


def span_a_plane(pairs: PointPairs, unit_mm: float) -> bool:
    """Whether they fix a rotation."""
    if len(pairs) < 3:
        return False
    widths_mm = (np.linalg.svd(points - points.mean(0))[1][1] for points in (pairs.fixed_mm, pairs.moving_mm))
    return bool(min(widths_mm) > _LEAST_WIDTH * unit_mm)


def new_start(draft: Draft, pairs: PointPairs, is_doubted: bool, is_demanded: bool) -> np.ndarray | None:
    """The points' own alignment, if the result misses them all, and by far more than that does."""
    if not span_a_plane(pairs, draft.unit_mm):
        if is_demanded:
            raise InputError("A new start needs three pairs of points that do not lie on one line; add some.")
        return None
    start = fit_points(pairs.fixed_mm, pairs.moving_mm, scaled=not draft.deformation.calibrated)
    own_misses_mm = np.linalg.norm(transformed(start, pairs.fixed_mm) - pairs.moving_mm, axis=1)
    misses_mm, limit = draft.misses_mm(pairs), _DOUBTFUL_BEYOND if is_doubted else _LOST_BEYOND
    is_lost = np.percentile(misses_mm, 25) > limit * draft.unit_mm  # not all of them: a turn leaves its axis in place
    return start if is_demanded or (is_lost and misses_mm.mean() > _LEAD * own_misses_mm.mean()) else None
