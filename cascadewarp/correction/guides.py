"""What the user knows about a pair: points and contours that belong together, and how some segments behave."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from cascadewarp.errors import InputError
from cascadewarp.files.landmarks import read_landmarks
from cascadewarp.files.segments import Labels, Segment, read_segments
from cascadewarp.options import SIDES
from cascadewarp.results.pairing import Structure, pair_segments
from cascadewarp.results.points import within

type Points = str | os.PathLike[str] | ArrayLike
type Segments = tuple[Sequence[Segment], Sequence[Segment]]

MOST_POINTS = 1000


@dataclass(frozen=True, kw_only=True)
class Guides:
    """Each pair is ``(on the fixed image, on the moving image)``."""

    points_mm: tuple[ArrayLike, ArrayLike] = ((), ())  # (count, dimension) in LPS, in the same order
    point_names: Sequence[str] = ()  # by default "Point 1" and so on
    contours: Segments = ((), ())  # paired by name, or else by number
    rigid: Segments = ((), ())  # each moves as one piece
    unmatched: Segments = ((), ())  # each has no counterpart in the other image
    only_start: bool = False  # the points are rough: they give a new start, and are not followed

    def __bool__(self) -> bool:
        return any(np.size(points) for points in self.points_mm) or any((*self.contours, *self.rigid, *self.unmatched))

    def point_pairs(self, fixed: sitk.Image, moving: sitk.Image) -> "PointPairs":
        """Refuses points that cannot belong to these images."""
        n = fixed.GetDimension()
        sides = [np.array(points, float) if np.size(points) else np.empty((0, n)) for points in self.points_mm]
        for side, points in zip(SIDES, sides):
            if points.shape[1:] != (n,) or not np.isfinite(points).all():
                raise InputError(f"The {side} guide points have the shape {points.shape}; give (count, {n}) numbers.")
        count, other_count = map(len, sides)
        if count != other_count:
            raise InputError(f"There are {count} fixed and {other_count} moving guide points; give them in pairs.")
        if count > MOST_POINTS:
            raise InputError(f"There are {count} pairs of guide points; give at most {MOST_POINTS}.")
        names = [*self.point_names] or [f"Point {number + 1}" for number in range(count)]
        if len(names) != count:
            raise InputError(f"There are {len(names)} names for {count} pairs of guide points; name all or none.")
        for side, points, image in zip(SIDES, sides, (fixed, moving)):
            if not (inside := within(image, points)).all():
                name = names[inside.argmin()]
                raise InputError(f"The guide {name} lies outside the {side} image; place it there, in LPS millimeters.")
        return PointPairs(sides[0], sides[1], names)

    def structures(self) -> list[Structure]:
        """The contours that both images have."""
        fixed, moving = self.contours
        both = [each for each in pair_segments([*fixed], [*moving]) if each.fixed and each.moving]
        if (fixed or moving) and not both:
            raise InputError("No guide contour is on both images; give each the same name or number on both.")
        return both


@dataclass(frozen=True)
class PointPairs:
    fixed_mm: np.ndarray
    moving_mm: np.ndarray
    names: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.names)

    def where(self, chosen: np.ndarray) -> "PointPairs":
        names = [name for name, is_chosen in zip(self.names, chosen) if is_chosen]
        return PointPairs(self.fixed_mm[chosen], self.moving_mm[chosen], names)


def read_guides(
    landmarks: tuple[Points, Points] | None, labels: tuple[Labels, Labels] | None, fixed: sitk.Image, moving: sitk.Image
) -> Guides:
    """From files, arrays or images. All that can be refused is, before any work is done."""
    for role, given in (("landmarks", landmarks), ("labels", labels)):
        is_pair = isinstance(given, tuple | list) and len(given) == 2 and all(each is not None for each in given)
        if given is not None and not is_pair:
            raise InputError(f"The guide {role} are no pair; give those of the fixed and of the moving image.")

    def points(given: Points) -> ArrayLike:
        return read_landmarks(Path(given), fixed.GetDimension()) if isinstance(given, str | os.PathLike) else given

    contours: Segments = (), ()
    if labels:
        contours = (
            read_segments(labels[0], fixed, "fixed guide labels"),
            read_segments(labels[1], moving, "moving guide labels"),
        )
    guides = Guides(
        points_mm=(points(landmarks[0]), points(landmarks[1])) if landmarks else ((), ()), contours=contours
    )
    guides.point_pairs(fixed, moving)
    guides.structures()
    return guides
