"""The verdict on a registration, with the figures behind it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cascadewarp.anatomy.framing import cuts_off_lungs
from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.fitting import Fit
from cascadewarp.options import Options
from cascadewarp.results.agreement import attainable_share, outline_agreement
from cascadewarp.results.coverage import covers_organs_unequally
from cascadewarp.results.itk_transform import affine_lps_mm
from cascadewarp.results.mirroring import seems_mirrored
from cascadewarp.tasks import Task
from cascadewarp.tensors.arrays import to_array
from cascadewarp.tensors.fields import inside
from cascadewarp.tensors.filters import resize
from cascadewarp.tensors.jacobian import jacobian_determinant
from cascadewarp.tensors.mapping import Mapping

_GRADES = ("ok", "check", "failed")
_LEAST_OVERLAP = (0.4, 0.1)  # for ok, and for check
_MOST_STRETCH = 12  # volume ratio, either way, at the 1st and 99th percentile near the organs
_LEAST_OUTLINE_DICE = 0.945
_MOST_ELONGATION = 1.8
_MOST_TURN_DEG = 40  # the alignment seldom finds a larger one


@dataclass(frozen=True)
class Assessment:
    verdict: str
    warnings: list[str]
    figures: dict[str, object]


def assess(fit: Fit, options: Options) -> Assessment:
    found, pair, task, mapping = fit.found, fit.found.pair, fit.found.task, fit.mapping
    shape = pair.fixed.intensity.shape_at(task.judged_spacing_mm)
    seen = to_array(inside(mapping.points(shape))) > 0
    # As a share of the smaller image, since a small field of view within a large one is no fault.
    overlap = min(1.0, float(seen.mean()) * max(1.0, mapping.cube_ratio))
    ratios = to_array(jacobian_determinant(mapping.displacement_on(shape)))
    mean_ratio = float(ratios[seen].mean()) if seen.any() else 1.0
    judged = seen & (to_array(resize(pair.fixed.near_organs, shape)) > 0.9) if pair.fixed.anatomy else seen
    low, high = np.percentile(ratios[judged], [1, 99]) / mean_ratio if judged.any() else (1, 1)
    # A film's header says neither which way is up nor how long its sides are.
    turn_deg, elongation = _turn_and_elongation(affine_lps_mm(mapping, pair)) if task.dimension == 3 else (0, 1)
    correlation, attainable = fit.agreement, attainable_share(options)

    findings = [("check", f"The {side} image does not look like the task {task.name}.") for side in found.unfit]
    findings += _below(overlap, _LEAST_OVERLAP, f"Only {overlap:.0%} of the smaller image overlaps the other.")
    findings += _below(correlation / attainable, task.least_agreement, "The images match poorly after registration.")
    if max(high, 1 / max(low, 1e-6)) > _MOST_STRETCH or elongation > _MOST_ELONGATION:
        findings.append(("check", "Parts of the image are stretched or squeezed implausibly far."))
    if pair.fixed.intensity.values.equal(pair.moving.intensity.values):
        findings.append(("check", "The fixed and the moving image have the same pixels."))
    if turn_deg > _MOST_TURN_DEG:
        findings.append(("check", f"The moving image had to be turned by {turn_deg:.0f}° against its header."))
    fitted_all_over = attainable == 1 and not (pair.fixed.mask or pair.moving.mask)
    if fitted_all_over and outline_agreement(pair, mapping) < _LEAST_OUTLINE_DICE:
        findings.append(("check", "The organs' outlines still differ after registration."))
    if not found.unfit:
        findings += [("check", sentence) for sentence in _anatomical_doubts(pair, task, mapping, shape)]

    frame_ratio = abs(float(np.linalg.det(pair.moving.cube_to_lps_mm) / np.linalg.det(pair.fixed.cube_to_lps_mm)))
    return Assessment(
        verdict=max((grade for grade, _ in findings), key=_GRADES.index, default="ok"),
        warnings=[sentence for _, sentence in findings] + _remarks(pair, options),
        figures={
            "same_contrast": pair.same_contrast,
            "overlap": round(overlap, 4),
            "local_correlation": round(correlation, 4),
            "jacobian_divided_by": frame_ratio * mapping.cube_ratio * mean_ratio if task.nominal_side_mm else 1.0,
        },
    )


def _turn_and_elongation(affine_mm: np.ndarray) -> tuple[float, float]:
    """The rotation in degrees, and the largest scale factor over the smallest."""
    left, scales, right = np.linalg.svd(affine_mm[:-1, :-1])
    return np.degrees(np.arccos(np.clip((np.trace(left @ right) - 1) / 2, -1, 1))), scales[0] / scales[-1]


def _anatomical_doubts(pair: ScanPair, task: Task, mapping: Mapping, shape: tuple[int, ...]) -> Iterator[str]:
    """Ways in which a wrong alignment can match as well as a right one."""
    cut_sides = [side for side in ("fixed", "moving") if cuts_off_lungs(getattr(pair, side))]
    yield from (f"The {side} film cuts off part of the lungs." for side in cut_sides)
    if not cut_sides and seems_mirrored(pair):
        yield "One film seems to be mirrored: the heart lies on opposite sides in the two."
    if task.needs_whole_organs and covers_organs_unequally(pair, mapping, shape):
        yield "One scan shows much less of the organs than the other."


def _remarks(pair: ScanPair, options: Options) -> list[str]:
    """What the user should know, though it does not change the verdict."""
    remarks = []
    if options.quality == "fast" and (pair.fixed.mask or pair.moving.mask):
        remarks.append("Masks do not steer the networks; choose the quality standard to make full use of them.")
    for side, scan in (("fixed", pair.fixed), ("moving", pair.moving)):
        if scan.inverted:
            remarks.append(f"The {side} film was read as a negative.")
        if scan.quarter_turns:
            remarks.append(f"The {side} film was turned by {90 * scan.quarter_turns}° to stand upright.")
    return remarks


def _below(value: float, limits: tuple[float, float], sentence: str) -> list[tuple[str, str]]:
    missed = sum(value < limit for limit in limits)
    return [(_GRADES[missed], sentence)] if missed else []
