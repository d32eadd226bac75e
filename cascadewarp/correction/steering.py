"""All guides applied to one transform, with an account of how well each is met."""

from dataclasses import dataclass, replace

import numpy as np

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.correction.contours import Contour, follow_contours, overlap
from cascadewarp.correction.draft import Draft
from cascadewarp.correction.guides import Guides, PointPairs, Segments
from cascadewarp.correction.points import contradictions, follow_points, trusted
from cascadewarp.correction.pulling import pull_points
from cascadewarp.correction.regions import Region, make_rigid, release, rigidity_error_mm
from cascadewarp.correction.start import fit_points, span_a_plane
from cascadewarp.options import SIDES
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.report import Figures

DOUBTS_BEGIN = "Guides "

_CELL_FOR_POINTS, _CELL_FOR_SEGMENTS = 5, 3  # working millimeters, as the limits below
_SHORT_REACH, _LONG_REACH = 20.0, 45.0
_MISSED_BEYOND = 0.5  # or half a voxel
_BENT_BEYOND = 1.0
_LEAST_DICE = 0.8
_MOST_NAMED = 5


@dataclass(frozen=True)
class Correction:
    deformation: Deformation
    guides: list[Figures]  # a row for each, for the report
    doubts: list[str]  # sentences, each of which makes the verdict `check`


def steer(draft: Draft, guides: Guides, scans: ScanPair, *, follows_points: bool, deforms: bool) -> Correction:
    """Points that contradict one another are left out. Unless it `deforms`, the transform only turns and shifts."""
    fixed, moving = draft.deformation.fixed_grid, draft.deformation.moving_grid
    pairs = guides.point_pairs(fixed, moving)
    contours = [
        Contour(Region.of(each.title, each.fixed, "fixed", fixed), Region.of(each.title, each.moving, "moving", moving))
        for each in guides.structures()
    ]
    rigid, unmatched = _regions(guides.rigid, draft), _regions(guides.unmatched, draft)
    conflicts = contradictions(pairs, draft)
    kept = trusted(len(pairs), conflicts)
    followed = pairs.where(kept & follows_points)
    dice_before = [overlap(draft, contour) for contour in contours]

    if not deforms:
        corrected = _moved_whole(draft, followed, contours)
    else:
        corrected = _bent(draft, followed, contours, rigid, unmatched, scans)

    unit_mm, limit_mm = draft.deformation.unit_mm("moving"), _limit_mm(draft)
    before_mm, after_mm = (each.misses_mm(pairs) for each in (draft, corrected))
    rows: list[Figures] = []
    for index, name in enumerate(pairs.names):
        met = "met" if after_mm[index] <= limit_mm else "not met"
        status = "left out" if not kept[index] else met if follows_points else "start"
        places = {"fixed_mm": pairs.fixed_mm[index].tolist(), "moving_mm": pairs.moving_mm[index].tolist()}
        rows.append(_row(name, "point", status, before_mm[index] / unit_mm, after_mm[index] / unit_mm) | places)
    for contour, before in zip(contours, dice_before):
        after = overlap(corrected, contour)
        rows.append(_row(contour.fixed.title, "contour", "met" if after >= _LEAST_DICE else "not met", before, after))
    for region in rigid:
        before, after = (rigidity_error_mm(each, region) for each in (draft, corrected))
        status = "met" if after <= _BENT_BEYOND * draft.unit_mm else "not met"
        rows.append(_row(region.title, "rigid", status, before / unit_mm, after / unit_mm))
    rows += [_row(region.title, "unmatched", "met", None, None) for region in unmatched]
    return Correction(corrected.deformation, rows, _doubts(pairs, conflicts, kept, rows, deforms))


def _bent(
    draft: Draft,
    pairs: PointPairs,
    contours: list[Contour],
    rigid: list[Region],
    unmatched: list[Region],
    scans: ScanPair,
) -> Draft:
    """From the vaguest guide to the most exact, so that the most exact has the last word."""
    if draft.deformation.field is None:  # it is rigid all over already, and nothing has pulled at it
        unmatched, rigid = [], rigid if len(pairs) or contours else []
    if not (len(pairs) or contours or rigid or unmatched):
        return draft
    draft = draft.with_cells_of(_CELL_FOR_SEGMENTS if contours or rigid else _CELL_FOR_POINTS)
    for region in unmatched:
        draft = release(draft, region)
    draft = follow_contours(draft, contours)
    draft = _through_points(draft, pairs, scans)
    for region in rigid:
        draft = make_rigid(draft, region, pairs)
    return follow_points(draft, pairs, np.full(len(pairs), _SHORT_REACH)) if rigid else draft


def _through_points(draft: Draft, pairs: PointPairs, scans: ScanPair) -> Draft:
    """As the images bear out; but by a wide flow where that meets a point which crushed tissue has held back."""
    pulled = follow_points(pull_points(draft, pairs, scans), pairs, np.full(len(pairs), _SHORT_REACH))
    limit_mm = _MISSED_BEYOND * draft.unit_mm
    if not (missed := (pulled.misses_mm(pairs) > limit_mm).sum()):
        return pulled
    flowed = follow_points(draft, pairs, np.full(len(pairs), _LONG_REACH))
    return flowed if (flowed.misses_mm(pairs) > limit_mm).sum() < missed else pulled


def _moved_whole(draft: Draft, pairs: PointPairs, contours: list[Contour]) -> Draft:
    """By the points and the centers of the contours: a shift, and a turn where they fix one."""
    pairs = PointPairs(
        np.vstack([pairs.fixed_mm, *(each.fixed.points_mm.mean(0) for each in contours)]),
        np.vstack([pairs.moving_mm, *(each.moving.points_mm.mean(0) for each in contours)]),
        pairs.names + [each.fixed.title for each in contours],
    )
    if not len(pairs):
        return draft
    places_mm, motion = draft.deformation.carry_points(pairs.fixed_mm, "moving"), np.eye(pairs.fixed_mm.shape[1] + 1)
    motion[:-1, -1] = (pairs.moving_mm - places_mm).mean(0)
    if span_a_plane(pairs, draft.unit_mm):
        motion = fit_points(places_mm, pairs.moving_mm)
    return replace(draft, deformation=replace(draft.deformation, affine_mm=motion @ draft.deformation.affine_mm))


def _regions(segments: Segments, draft: Draft) -> list[Region]:
    return [
        Region.of(segment.title, [segment], side, draft.deformation.grid(side))
        for side, on_side in zip(SIDES, segments)
        for segment in on_side
    ]


def _limit_mm(draft: Draft) -> float:
    return max(_MISSED_BEYOND * draft.unit_mm, max(draft.deformation.moving_grid.GetSpacing()) / 2)


def _row(name: str, kind: str, status: str, before: float | None, after: float | None) -> Figures:
    before, after = (None if value is None else round(float(value), 3) for value in (before, after))
    return {"name": name, "kind": kind, "status": status, "before": before, "after": after}


def _doubts(
    pairs: PointPairs, conflicts: list[tuple[int, int]], kept: np.ndarray, rows: list[Figures], deforms: bool
) -> list[str]:
    doubts = []
    if conflicts:
        named = _listed([f"{pairs.names[first]} and {pairs.names[second]}" for first, second in conflicts], "; ")
        doubts.append(f"{DOUBTS_BEGIN}contradict one another: {named}. Left out: {_listed(pairs.where(~kept).names)}.")
    if unmet := [row["name"] for row in rows if row["status"] == "not met"]:
        cause = "without a fold, or against other guides" if deforms else "without a deformation"
        doubts.append(f"{DOUBTS_BEGIN}cannot be met {cause}: {_listed(unmet)}.")
    return doubts


def _listed(names: list[str], separator: str = ", ") -> str:
    return separator.join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
