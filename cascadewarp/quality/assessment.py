"""The verdict on a registration, with the figures behind it."""

from dataclasses import dataclass

import numpy as np

from cascadewarp.anatomy.recognition import Recognized
from cascadewarp.geometry.arrays import to_array
from cascadewarp.geometry.fields import inside
from cascadewarp.geometry.filters import resize
from cascadewarp.geometry.jacobian import jacobian_determinant
from cascadewarp.geometry.mapping import Mapping
from cascadewarp.options import Options
from cascadewarp.quality.agreement import agreement
from cascadewarp.quality.mirroring import seems_mirrored
from cascadewarp.scan import ScanPair

_GRADES = ("ok", "check", "failed")
_LEAST_OVERLAP = (0.4, 0.1)  # for ok, and for check
_MOST_STRETCH = 12  # volume ratio, either way, at the 1st and 99th percentile near the organs
_UNREFINED_SHARE = 0.9  # of the agreement that refinement reaches
_AFFINE_SHARE = 0.6


@dataclass(frozen=True)
class Assessment:
    verdict: str
    warnings: list[str]
    figures: dict[str, object]


def assess(found: Recognized, mapping: Mapping, options: Options) -> Assessment:
    pair, task = found.pair, found.task
    spacing_mm = task.judged_spacing_mm
    shape = pair.fixed.intensity.shape_at(spacing_mm)
    seen = to_array(inside(mapping.points(shape))) > 0
    cube_ratio = abs(float(np.linalg.det(to_array(mapping.affine[0]))))
    # As a share of the smaller image, since a small field of view within a large one is no fault.
    overlap = min(1.0, float(seen.mean()) * max(1.0, cube_ratio))
    ratios = to_array(jacobian_determinant(mapping.displacement_on(shape)))
    mean_ratio = float(ratios[seen].mean()) if seen.any() else 1.0
    judged = seen & (to_array(resize(pair.fixed.near_organs, shape)) > 0.9) if pair.fixed.anatomy else seen
    low, high = np.percentile(ratios[judged], [1, 99]) / mean_ratio if judged.any() else (1, 1)
    correlation = agreement(pair, mapping, spacing_mm)
    attainable = _AFFINE_SHARE if options.affine_only else _UNREFINED_SHARE if options.quality == "fast" else 1

    findings = [("check", f"The {side} image does not look like the task {task.name}.") for side in found.unfit]
    findings += _below(overlap, _LEAST_OVERLAP, f"Only {overlap:.0%} of the smaller image overlaps the other.")
    findings += _below(correlation / attainable, task.least_agreement, "The images match poorly after registration.")
    if max(high, 1 / max(low, 1e-6)) > _MOST_STRETCH:
        findings.append(("check", "Parts of the image are stretched or squeezed implausibly far."))
    if pair.fixed.intensity.values.equal(pair.moving.intensity.values):
        findings.append(("check", "The fixed and the moving image have the same pixels."))
    if not found.unfit and seems_mirrored(pair):
        findings.append(("check", "One film seems to be mirrored: the heart lies on opposite sides in the two."))

    frame_ratio = abs(float(np.linalg.det(pair.moving.cube_to_lps_mm) / np.linalg.det(pair.fixed.cube_to_lps_mm)))
    return Assessment(
        verdict=max((grade for grade, _ in findings), key=_GRADES.index, default="ok"),
        warnings=[sentence for _, sentence in findings] + _remarks(pair, options),
        figures={
            "same_contrast": pair.same_contrast,
            "overlap": round(overlap, 4),
            "local_correlation": round(correlation, 4),
            "jacobian_divided_by": frame_ratio * cube_ratio * mean_ratio if task.nominal_side_mm else 1.0,
        },
    )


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
