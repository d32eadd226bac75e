"""Scoring a transform against labels and landmarks, which never steer it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial import KDTree

from cascadewarp.errors import InputError
from cascadewarp.files.segments import Segment
from cascadewarp.results.carrying import carry_extent
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.pairing import pair_segments
from cascadewarp.results.points import check_points, spread
from cascadewarp.results.report import Report, Verdict

type Guides = Sequence[dict[str, Any]]  # as a report lists them

_SAME_POINT = 1  # millimeters, or a film's pixels
_MAX_SURFACE_SAMPLES = 20_000
_VERDICTS: tuple[Verdict, ...] = "ok", "check", "failed"
_DICE_LOSS = 0.1  # less than this is within the disagreement of two people's outlines
_COLLAPSED_DICE_LOSS = 0.2  # and more than half of what there was
_LEAST_DICE = 0.1
_LANDMARK_LOSS_SHARES = 0.005, 0.025  # of the image's longest side, for check and for failed: 2 and 10 mm in a trunk


def score_segments(
    fixed: list[Segment], moving: list[Segment], deformation: Deformation, guides: Guides = ()
) -> dict[str, Any]:
    """Overlap and distances on the fixed grid, before and after, of each segment that both have, and their means.

    A segment that guided the registration is marked, and left out of the means.
    """
    guided = {guide["name"] for guide in guides if guide["kind"] == "contour"}
    grid = deformation.fixed_grid
    stages = {"before": replace(deformation, affine_mm=np.eye(grid.GetDimension() + 1), field=None)}
    stages["after"] = deformation
    spacing = np.array(grid.GetSpacing()[::-1]) / deformation.unit_mm("fixed")
    rows = []
    for structure in pair_segments(fixed, moving):
        if not structure.moving:
            continue
        references = [carry_extent(each.cropped(), stages["before"], nearest=True) for each in structure.fixed]
        if any(sitk.GetArrayViewFromImage(each).any() for each in references):
            row: dict[str, Any] = {"segment": structure.title}
            masks = [each.cropped() for each in structure.moving]
            for stage, way in stages.items():
                carried = [carry_extent(mask, way, nearest=True) for mask in masks]
                figures = compare_masks(*_unions(references, carried, grid), spacing)
                row |= {f"{name}_{stage}": value for name, value in zip(("dice", "hd95", "mda"), figures)}
            rows.append(row | ({"guide": True} if structure.title in guided else {}))
    if not rows:
        kind = "name" if all(segment.name for segment in (*fixed, *moving)) else "number"
        raise InputError(f"The fixed and the moving labels share no {kind} within the fixed image; {kind} them alike.")
    evidence = [row for row in rows if "guide" not in row]
    columns = {name: [row[name] for row in evidence] for name in next(iter(evidence), ()) if name != "segment"}
    means = {name: None if None in values else round(fmean(values), 4) for name, values in columns.items()}
    return means | {"segments": rows}


def compare_masks(a: np.ndarray, b: np.ndarray, spacing: np.ndarray) -> tuple[float, float | None, float | None]:
    """Dice, and of the two directed distances between boundary voxels the larger 95th percentile and the mean."""
    if not (a.any() and b.any()):
        return 0.0, None, None
    (box,) = ndimage.find_objects((a | b).view(np.uint8))
    a, b = a[box], b[box]
    surfaces = [np.argwhere(mask & ~ndimage.binary_erosion(mask)) * spacing for mask in (a, b)]
    distances = [
        KDTree(other).query(own[:: 1 + len(own) // _MAX_SURFACE_SAMPLES])[0]
        for own, other in (surfaces, surfaces[::-1])
    ]
    hd95, mean = max(np.percentile(each, 95) for each in distances), fmean(map(np.mean, distances))
    return round(float(2 * (a & b).sum() / (a.sum() + b.sum())), 4), round(float(hd95), 3), round(mean, 3)


def score_landmarks(
    fixed_mm: np.ndarray, moving_mm: np.ndarray, deformation: Deformation, guides: Guides = ()
) -> dict[str, Any]:
    """The distance in the moving image between each moving landmark and its fixed one, before and after.

    Landmarks that guided the registration are left out.
    """
    if len(fixed_mm) != len(moving_mm) or not len(fixed_mm):
        raise InputError(f"There are {len(fixed_mm)} fixed and {len(moving_mm)} moving landmarks; give the same ones.")
    check_points(fixed_mm, deformation.fixed_grid, "fixed landmarks")
    check_points(moving_mm, deformation.moving_grid, "moving landmarks")
    counts = {"count": len(fixed_mm)}
    if guides_mm := [guide["fixed_mm"] for guide in guides if guide["kind"] == "point"]:
        free = KDTree(guides_mm).query(fixed_mm)[0] > _SAME_POINT * deformation.unit_mm("fixed")
        fixed_mm, moving_mm = fixed_mm[free], moving_mm[free]
        counts = {"count": len(fixed_mm), "guides_left_out": len(free) - len(fixed_mm)}
    if not len(fixed_mm):
        return counts
    places = {"before": fixed_mm, "after": deformation.carry_points(fixed_mm, "moving")}
    errors = {stage: np.linalg.norm(points - moving_mm, axis=1) for stage, points in places.items()}
    return counts | {name: spread(mm / deformation.unit_mm("moving")) for name, mm in errors.items()}


def judged_by_scores(report: Report, deformation: Deformation) -> Report:
    """The report, with a worse verdict if its labels or landmarks show that the registration did harm.

    It becomes `check` if the mean Dice falls by over 0.1 or ends under 0.1, or if the landmark error rises by over
    0.5 % of the image's longest side. It becomes `failed` if Dice falls by over 0.2 and to under half, or if the
    landmark error more than doubles and rises by over 2.5 % of that side.
    """
    findings = [*_harm_to_labels(report.labels), *_harm_to_landmarks(report.landmarks, deformation)]
    verdict = max([report.verdict, *(grade for grade, _ in findings)], key=_VERDICTS.index)
    warnings = dict.fromkeys([*(sentence for _, sentence in findings), *report.warnings])
    return replace(report, verdict=verdict, warnings=tuple(warnings))


def _unions(first: list[sitk.Image], second: list[sitk.Image], grid: sitk.Image) -> tuple[np.ndarray, np.ndarray]:
    """Of each list of masks, which are crops of `grid`, in the one box that holds them all."""
    masks = [*first, *second]
    starts = np.array([grid.TransformPhysicalPointToIndex(mask.GetOrigin())[::-1] for mask in masks])
    starts -= starts.min(0)
    ends = starts + [mask.GetSize()[::-1] for mask in masks]
    unions = np.zeros((2, *ends.max(0)), bool)
    for number, (mask, start, end) in enumerate(zip(masks, starts, ends)):
        box = tuple(map(slice, start, end))
        unions[int(number >= len(first))][box] |= sitk.GetArrayViewFromImage(mask) > 0
    return unions[0], unions[1]


def _harm_to_labels(labels: dict[str, Any] | None) -> Iterator[tuple[Verdict, str]]:
    def collapsed(row: dict[str, Any]) -> bool:
        return bool(row["dice_before"] - row["dice_after"] > max(_COLLAPSED_DICE_LOSS, row["dice_before"] / 2))

    if not labels or "dice_after" not in labels:
        return
    fall = "Dice fell from {dice_before:.2f} to {dice_after:.2f}."
    if labels["dice_before"] - labels["dice_after"] > _DICE_LOSS:
        sentence = f"The given contours agree less than before registration: {fall.format_map(labels)}"
        yield "failed" if collapsed(labels) else "check", sentence
    elif labels["dice_after"] < _LEAST_DICE:
        yield "check", f"The given contours hardly overlap after registration: Dice is {labels['dice_after']:.2f}."
    elif harmed := [row for row in labels["segments"] if collapsed(row)]:
        yield "check", f"The contours of {harmed[0]['segment']} came apart: {fall.format_map(harmed[0])}"


def _harm_to_landmarks(landmarks: dict[str, Any] | None, deformation: Deformation) -> Iterator[tuple[Verdict, str]]:
    if not landmarks or not landmarks["count"]:
        return
    before, after, grid = landmarks["before"]["mean"], landmarks["after"]["mean"], deformation.moving_grid
    side = np.multiply(grid.GetSize(), grid.GetSpacing()).max() / deformation.unit_mm("moving")
    doubtful, harmful = (share * side for share in _LANDMARK_LOSS_SHARES)
    if after - before > doubtful:
        rise = f"from {before:.1f} to {after:.1f} {deformation.distance_unit}"
        sentence = f"The given landmarks agree less than before registration: their mean distance rose {rise}."
        yield "failed" if after - before > max(harmful, before) else "check", sentence
