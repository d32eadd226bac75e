"""The change in size of each segment: from two outlines, from the images round one, or from the deformation."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import SimpleITK as sitk

from cascadewarp.anatomy.lungs import LUNG_BELOW_HU, find_lungs
from cascadewarp.anatomy.masks import connected_parts, eroded, signed_distances
from cascadewarp.errors import InputError
from cascadewarp.files.conversion import to_image, to_raster
from cascadewarp.files.intensity import AIR_HU, hounsfield_offset
from cascadewarp.files.segments import Labels, Segment, read_segments
from cascadewarp.options import SIDES, Side
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.follow_up.outline import Outline
from cascadewarp.results.metrics import lattice
from cascadewarp.results.pairing import Structure, pair_segments
from cascadewarp.results.points import values_at, within
from cascadewarp.results.trust.uncertainty import ErrorMap
from cascadewarp.tensors.arrays import to_array, to_tensor

type Row = dict[str, Any]
type Method = Literal["outlines", "images", "deformation", "several"]

_LUNG_SEARCH_VOXELS = 4_000_000
_MOST_EROSIONS = 6
_SAME_WITHIN_PERCENT = 0.5
_SAMPLES = 20_000
_LEAST_COVERED = 0.95
# A deformation is, rightly, too stiff to follow a lesion. It follows an organ.
_LESION_DIAMETER_MM = 42
_ORGAN_LENGTH_MM = 100
_SURELY_ORGAN_MM3 = 500_000
_MOST_LESIONS = 50  # in one segment
_FILM_ORGAN_SHARE = 0.25  # of the film's longer side
_STIFF = "Only the deformation was measured, and that does not follow a lesion's growth."
_CUT_OFF = "The images do not both show all of it, so its sizes are not comparable."
_ADVICE = "Outline it on both images."


@dataclass(frozen=True)
class Images:
    fixed: sitk.Image
    moving: sitk.Image
    same_contrast: bool


@dataclass(frozen=True)
class _Sizes:
    """In the header's cubic or square millimeters, without a film's magnification."""

    by_side: dict[Side, float | None]
    method: Method | None
    drawn: float  # the size of the outline, which weighs the next three in a sum
    covered: float  # the share of it that both images show
    deformation_ratio: float  # the mean Jacobian, moving over fixed
    uncertainty: float  # the mean of the error map over it; NaN without one
    shows_growth: bool = True
    note: str = ""


def volume_change(deformation: Deformation, labels: Labels, on: Side = "fixed") -> list[Row]:
    """A row for each segment of `labels`, which lie with the image `on`, and one for their sum.

    This is the deformation's change in size alone, so only organs get a growth. `Result.scored` also measures lesions.
    """
    segments = read_segments(labels, deformation.grid(on), "labels")
    return size_rows(deformation, *((segments, []) if on == "fixed" else ([], segments)), None)


def size_rows(
    deformation: Deformation,
    fixed: list[Segment],
    moving: list[Segment],
    images: Images | None,
    errors: ErrorMap | None = None,
) -> list[Row]:
    """The ratio is moving over fixed, and the growth runs from the earlier image. Films get no sizes.

    A segment that is no organ is measured by the deformation, but gets no growth, in three cases: between two people;
    without `images`; and if it is over 42 mm across and no solid lesion. Growth is also empty for a new lesion, and
    for outlines that one image cuts off.
    """
    measured = [(each.title, _measure(deformation, each, images, errors)) for each in pair_segments(fixed, moving)]
    sizes = [(title, found) for title, found in measured if found]
    if not sizes:
        raise InputError(f"No segment lies within the {'fixed' if fixed else 'moving'} image; give labels that do.")
    if len(sizes) > 1:
        sizes.append(("Sum", _sum([found for _, found in sizes])))
    return [{"segment": title} | _cells(found, deformation.calibrated, deformation.earlier) for title, found in sizes]


def lung_segments(image: sitk.Image) -> list[Segment]:
    """The right and the left lung of a CT, found by their air; one segment if they do not part, and none if absent."""
    if (offset := hounsfield_offset(image)) is None:
        return []
    volume = to_raster(lattice(image, _LUNG_SEARCH_VOXELS)).upright()
    lungs = find_lungs(volume.with_values((volume.values + offset).nan_to_num(AIR_HU).clamp(min=AIR_HU)), LUNG_BELOW_HU)
    if lungs is None:
        return []
    core = mask = to_array(lungs.values)[0, 0] > 0.5
    for _ in range(_MOST_EROSIONS):  # the airways and the front junction join the lungs
        parts = connected_parts(core)
        counts = np.bincount(parts.ravel(), minlength=3)[1:]
        second, first = np.argsort(counts)[-2:]
        if counts[second] > counts[first] / 5:
            right, left = sorted((parts == first + 1, parts == second + 1), key=lambda part: part.nonzero()[2].mean())
            is_left = signed_distances(left) < signed_distances(right)
            layer = to_image(lungs.with_values(to_tensor(mask * (1 + is_left))[None, None]))
            return [Segment(layer, 1, "Right lung"), Segment(layer, 2, "Left lung")]
        core = eroded(core, range(3))
    return [Segment(to_image(lungs), 1, "Lungs")]


def _measure(
    deformation: Deformation, structure: Structure, images: Images | None, errors: ErrorMap | None
) -> _Sizes | None:
    outlines = {side: found for side in SIDES if (found := Outline.of(getattr(structure, side)))}
    outlines = {side: each for side, each in outlines.items() if within(deformation.grid(side), each.points_mm).any()}
    if not outlines:
        return None
    own, outline = next(iter(outlines.items()))
    other: Side = "moving" if own == "fixed" else "fixed"
    covered = min(_covered_share(deformation, each, side) for side, each in outlines.items())
    if own == "fixed":
        ratio = float(values_at(deformation.jacobian, outline.points_mm).mean(dtype=float))
    else:
        ratio = 1 / float(values_at(deformation.inverse.jacobian, outline.points_mm).mean(dtype=float))
    drawn = {
        side: each.size / (deformation.magnification if side == "moving" else 1) for side, each in outlines.items()
    }
    size = drawn[own]
    by_side: dict[Side, float | None] = {own: size, other: size * ratio if own == "fixed" else size / ratio}
    sample_mm = outline.points_mm[:: 1 + len(outline.points_mm) // _SAMPLES]
    in_fixed_mm = sample_mm if own == "fixed" else deformation.carry_points(sample_mm, "fixed")
    sizes = _Sizes(
        by_side, "deformation", size, covered, ratio, float(errors.at(in_fixed_mm).mean()) if errors else np.nan
    )

    if other in drawn:
        sizes = replace(sizes, by_side={own: size, other: drawn[other]}, method="outlines")
        return sizes if covered >= _LEAST_COVERED else replace(sizes, shows_growth=False, note=_CUT_OFF)
    pieces = [outline] if outline.size > _SURELY_ORGAN_MM3 else outline.pieces()
    if any(_is_organ(piece, deformation.grid(own)) for piece in pieces):
        return sizes
    if images is None or len(pieces) > _MOST_LESIONS:
        return replace(sizes, shows_growth=False, note=_STIFF)
    shares = []
    for piece in pieces:
        share, note = _share_in_other_image(deformation, images, piece, own, other)
        if share is None:
            if deformation.calibrated and 2 * max(each.radius_mm for each in pieces) > _LESION_DIAMETER_MM:
                return replace(sizes, shows_growth=False, note=f"{_STIFF} {_ADVICE}")
            return replace(sizes, by_side={own: size, other: None}, method=None, note=f"{note} {_ADVICE}")
        shares.append(share)
    other_size = size * float(np.average(shares, weights=[piece.size for piece in pieces]))
    return replace(sizes, by_side={own: size, other: other_size}, method="images", note="" if other_size else note)


def _share_in_other_image(
    deformation: Deformation, images: Images, outline: Outline, own: Side, other: Side
) -> tuple[float | None, str]:
    """A lesion's size there over its size here, and a note.

    Both are measured alike, so the growth does not depend on how generously the outline was drawn.
    """
    from cascadewarp.results.follow_up.search import lesion_again, lesion_in_outline  # SciPy's hulls import slowly

    if images.fixed.GetDimension() == 2:
        return None, "A film shows no lesion's edge clearly enough to measure it."
    if not images.same_contrast:
        return None, "The images are of different kinds, in which a lesion does not look alike."
    here = lesion_in_outline(getattr(images, own), outline.center_mm, outline.radius_mm)
    if here.lesion is None:
        return None, f"Not measured, as in the {own} image {here.reason}."
    expected_mm = deformation.carry_points(here.lesion.center_mm[None], other)[0]
    there = lesion_again(here.lesion, getattr(images, own), getattr(images, other), expected_mm)
    if there.lesion:
        return there.lesion.volume_mm3 / here.lesion.volume_mm3, ""
    if there.status == "gone":
        return 0.0, f"Not seen in the {other} image, where {there.reason}."
    return None, f"Not measured, as in the {other} image {there.reason}."


def _is_organ(outline: Outline, grid: sitk.Image) -> bool:
    if grid.GetDimension() == 3:
        return outline.length_mm > _ORGAN_LENGTH_MM
    return bool(outline.length_mm > _FILM_ORGAN_SHARE * np.multiply(grid.GetSize(), grid.GetSpacing()).max())


def _covered_share(deformation: Deformation, outline: Outline, side: Side) -> float:
    other: Side = "moving" if side == "fixed" else "fixed"
    points_mm = outline.points_mm[:: 1 + len(outline.points_mm) // _SAMPLES]
    there_mm = deformation.carry_points(points_mm, other)
    return float(np.mean(within(deformation.grid(side), points_mm) & within(deformation.grid(other), there_mm)))


def _sum(parts: list[_Sizes]) -> _Sizes:
    def total(side: Side) -> float | None:
        known = [size for part in parts if (size := part.by_side[side]) is not None]
        return sum(known) if len(known) == len(parts) else None

    methods, weights = {part.method for part in parts}, [part.drawn for part in parts]
    return _Sizes(
        by_side={side: total(side) for side in SIDES},
        method=None if None in methods else "several" if len(methods) > 1 else parts[0].method,
        drawn=sum(weights),
        covered=float(np.average([part.covered for part in parts], weights=weights)),
        deformation_ratio=float(np.average([part.deformation_ratio for part in parts], weights=weights)),
        uncertainty=float(np.average([part.uncertainty for part in parts], weights=weights)),
        shows_growth=all(part.shows_growth for part in parts),
    )


def _cells(sizes: _Sizes, calibrated: bool, earlier: Side) -> Row:
    fixed, moving = sizes.by_side["fixed"], sizes.by_side["moving"]
    row: Row = {}
    unit = "mm" if calibrated else "px"
    if calibrated:
        row |= {
            f"{side}_ml": None if (size := sizes.by_side[side]) is None else round(size / 1000, 3) for side in SIDES
        }
    row |= dict.fromkeys(["ratio", "change_percent", "larger_in", "covered_percent", "growth_percent"])
    if fixed is not None and moving is not None:
        before, after = (moving, fixed) if earlier == "moving" else (fixed, moving)
        same = 100 * abs(moving - fixed) < _SAME_WITHIN_PERCENT * fixed
        row["larger_in"] = "neither" if same else "moving" if moving > fixed else "fixed"
        if fixed:
            row |= {"ratio": round(moving / fixed, 4), "change_percent": round(100 * (moving / fixed - 1), 2)}
        if before and sizes.shows_growth:
            row["growth_percent"] = round(100 * (after / before - 1), 2)
    return row | {
        "covered_percent": round(100 * sizes.covered, 1),
        "measured_by": sizes.method,
        "deformation_ratio": round(sizes.deformation_ratio, 4),
        **({} if np.isnan(sizes.uncertainty) else {f"uncertainty_{unit}": round(sizes.uncertainty, 1)}),
        "note": sizes.note,
    }
