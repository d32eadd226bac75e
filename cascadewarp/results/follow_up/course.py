"""One lesion over a patient's studies: marked on one of them, and found and measured on the others."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from cascadewarp.errors import InputError
from cascadewarp.files.segments import Segment
from cascadewarp.files.voxels import voxel_mm3
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.follow_up.lesion import Lesion, outline_on
from cascadewarp.results.follow_up.outline import Outline
from cascadewarp.results.follow_up.search import Sighting, lesion_again, lesion_at, lesion_in_outline
from cascadewarp.results.points import within

type Status = Literal["measured", "outlined", "gone", "not yet present", "out of view", "unclear", "not registered"]
type Mark = ArrayLike | Segment  # a point in the lesion, in LPS millimeters, or its outline

_LEAST_GROWTH_PERCENT = 0.5  # for a doubling time
_WHOLLY_SEEN = 0.8
_BRIDGED = "Part of its edge is hidden by a vessel or a wall, and was bridged."
_THREADED = "A vessel touches it, and may add to so small a volume."


@dataclass(frozen=True)
class Visit:
    """One study. All are registered to one of them, the reference, which was the fixed image."""

    image: sitk.Image
    days: int | None = None  # since the first study
    deformation: Deformation | None = None  # None for the reference
    registered: bool = True  # False if its registration failed
    same_contrast: bool = True  # as the reference


@dataclass(frozen=True)
class Finding:
    """The lesion in one study. One that is not there has no size, and its center is where it would be."""

    status: Status
    center_mm: np.ndarray | None = None
    volume_ml: float | None = None
    longest_diameter_mm: float | None = None  # in an axial plane, as RECIST measures it
    outline: sitk.Image | None = None  # 0 and 1, on the voxels round the lesion
    note: str = ""
    lesion: Lesion | None = None  # what the image shows of it, by which it is found again


@dataclass(frozen=True)
class Course:
    name: str
    visits: Sequence[Visit]
    findings: Sequence[Finding]

    def rows(self) -> list[dict[str, Any]]:
        """Those of lesions.csv. Growth and doubling time run from the first scan that shows the lesion."""
        rows, first_ml, first_days = [], None, None
        for number, (visit, finding) in enumerate(zip(self.visits, self.findings), 1):
            volume_ml, growth, doubling = finding.volume_ml, None, None
            if volume_ml and first_ml is None:
                first_ml, first_days = volume_ml, visit.days
            if first_ml and volume_ml is not None:
                growth = 100 * (volume_ml / first_ml - 1)
                days = 0 if visit.days is None or first_days is None else visit.days - first_days
                if days and volume_ml and abs(growth) >= _LEAST_GROWTH_PERCENT:
                    doubling = days / math.log2(volume_ml / first_ml)
            center = [None] * 3 if finding.center_mm is None else finding.center_mm.round(2).tolist()
            rows.append(
                {"lesion": self.name, "scan": number, "days": visit.days, **dict(zip("xyz", center))}
                | {
                    "volume_ml": _rounded(volume_ml, 4),
                    "longest_diameter_mm": _rounded(finding.longest_diameter_mm, 1),
                    "growth_percent": _rounded(growth, 1),
                    "doubling_days": _rounded(doubling, 1),
                    "status": finding.status,
                    "note": finding.note,
                }
            )
        return rows


def follow_lesion(visits: Sequence[Visit], name: str, marks: Mapping[int, Mark]) -> Course:
    """Finds a solid lesion in each of `visits`, which run from the oldest.

    `marks` are by index into `visits`. The first is where the user began, and any others correct single studies.
    If the first is an outline, the volumes found elsewhere are as generous as it is, so that the growth is right.
    """
    if any(visit.image.GetDimension() != 3 for visit in visits):
        raise InputError("Lesions are followed in CT and MR volumes; a film shows no volume.")
    if not marks or not all(0 <= index < len(visits) for index in marks):
        raise InputError(f"Mark {name} on one of the {len(visits)} scans.")
    found = {index: _marked(visits[index].image, mark, f"{name} on scan {index + 1}") for index, mark in marks.items()}
    first_marked = next(iter(marks))
    scale = _generosity(found[first_marked], visits[first_marked].image)

    # Outward from the marks, each study from the nearest one that shows the lesion, which is the most alike.
    for index in sorted(set(range(len(visits))) - set(marks), key=lambda each: min(abs(each - at) for at in marks)):
        guides = [at for at in found if visits[at].registered and (at in marks or found[at].lesion)]
        if not (guides and visits[index].registered):
            found[index] = Finding("not registered", note="The registration failed; mark the lesion on this scan.")
            continue
        guide = min(guides, key=lambda at: (found[at].lesion is None, not found[at].volume_ml, abs(at - index)))
        found[index] = _found_from(visits[guide], found[guide], visits[index], scale)

    first = min((index for index, finding in found.items() if finding.volume_ml), default=0)
    findings = [
        replace(finding, status="not yet present") if index < first and finding.status == "gone" else finding
        for index, finding in sorted(found.items())
    ]
    return Course(name, visits, findings)


def _marked(image: sitk.Image, mark: Mark, role: str) -> Finding:
    if not isinstance(mark, Segment):
        point_mm = np.asarray(mark, float)
        if point_mm.shape != (3,) or not within(image, point_mm[None])[0]:
            raise InputError(f"The point of {role} lies outside the image; give x, y and z in LPS millimeters.")
        sighting = lesion_at(image, point_mm)
        return replace(_finding(image, sighting, point_mm, 1), lesion=sighting.lesion or sighting.doubtful)
    outline = Outline.of([mark])
    if outline is None or not within(image, outline.center_mm[None])[0]:
        raise InputError(f"The outline of {role} is empty, or lies outside the image; draw it on that scan.")
    sighting = lesion_in_outline(image, outline.center_mm, outline.radius_mm)
    sizes = outline.size / 1000, outline.axial_diameter_mm
    return Finding("outlined", outline.center_mm, *sizes, outline.mask, lesion=sighting.lesion or sighting.doubtful)


def _generosity(finding: Finding, image: sitk.Image) -> float:
    """An outline's volume over the fitted one, as far as that is beyond the errors of the fit and of whole voxels."""
    if finding.lesion is None or not finding.volume_ml:
        return 1
    excess = math.log(1000 * finding.volume_ml / finding.lesion.volume_mm3)
    voxels = finding.lesion.volume_mm3 / voxel_mm3(image)
    chance = 1.5 * math.hypot(finding.lesion.volume_error, 0.5 * voxels ** (-2 / 3))
    return math.exp(math.copysign(max(abs(excess) - chance, 0), excess))


def _found_from(guide: Visit, known: Finding, visit: Visit, scale: float) -> Finding:
    assert known.center_mm is not None
    points_mm = known.center_mm[None]
    if guide.deformation:
        points_mm = guide.deformation.carry_points(points_mm, "fixed")
    if visit.deformation:
        points_mm = visit.deformation.carry_points(points_mm, "moving")
    if known.lesion is None and within(visit.image, points_mm)[0]:
        sighting = Sighting("unclear", reason="where it was marked, it does not stand out as one solid lesion")
    elif known.lesion and guide.same_contrast and visit.same_contrast:
        sighting = lesion_again(known.lesion, guide.image, visit.image, points_mm[0])
    else:
        sighting = lesion_at(visit.image, points_mm[0])
    return _finding(visit.image, sighting, points_mm[0], scale)


def _finding(image: sitk.Image, sighting: Sighting, expected_mm: np.ndarray, scale: float) -> Finding:
    if lesion := sighting.lesion:
        drawn = lesion.shape.scaled(scale)
        sizes = drawn.volume_mm3 / 1000, drawn.axial_diameter_mm
        note = _BRIDGED if lesion.seen < _WHOLLY_SEEN else _THREADED if lesion.is_small_on_a_vessel else ""
        return Finding("measured", lesion.center_mm, *sizes, outline_on(image, drawn), note, lesion)
    if sighting.status == "gone":
        return Finding("gone", expected_mm, 0.0, 0.0, note=f"Not seen: {sighting.reason}.")
    advice = " Outline it on this scan." if sighting.status == "unclear" else ""
    return Finding(sighting.status, expected_mm, note=f"Not measured: {sighting.reason}.{advice}")


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)
