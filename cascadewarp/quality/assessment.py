"""The verdict on a registration, with the figures behind it."""

from dataclasses import dataclass

import numpy as np

from cascadewarp.anatomy.recognition import Recognised
from cascadewarp.geometry.arrays import to_array
from cascadewarp.geometry.fields import inside
from cascadewarp.geometry.jacobian import jacobian_determinant
from cascadewarp.geometry.mapping import Mapping
from cascadewarp.options import Options
from cascadewarp.quality.agreement import agreement

_LEAST_OVERLAP = {"failed": 0.1, "check": 0.4}
_LEAST_CORRELATION = {"failed": 0.15, "check": 0.35}
_MOST_STRETCH = 8  # volume ratio, either way, at the 1st and 99th percentile


@dataclass(frozen=True)
class Assessment:
    verdict: str
    warnings: list[str]
    figures: dict[str, object]


def assess(found: Recognised, mapping: Mapping, affine_mm: np.ndarray, options: Options) -> Assessment:
    pair, task = found.pair, found.task
    spacing_mm = task.alignment_spacings_mm[-1]
    shape = pair.fixed.intensity.shape_at(spacing_mm)
    seen = to_array(inside(mapping.points(shape))) > 0
    # As a share of the smaller image, since a small field of view within a large one is no fault.
    overlap = min(1.0, float(seen.mean()) * max(1.0, abs(float(np.linalg.det(to_array(mapping.affine[0]))))))
    ratios = to_array(jacobian_determinant(mapping.displacement_on(shape)))[seen] if seen.any() else np.ones(1)
    mean_ratio = float(ratios.mean())
    low, high = np.percentile(ratios, [1, 99]) / mean_ratio
    correlation = agreement(pair, mapping, spacing_mm)

    findings = [("check", f"The {side} image does not look like the task {task.name}.") for side in found.unfit]
    findings += _below(overlap, _LEAST_OVERLAP, f"Only {overlap:.0%} of the smaller image overlaps the other.")
    if pair.same_contrast:
        findings += _below(correlation, _LEAST_CORRELATION, "The images match poorly after registration.")
    if max(high, 1 / max(low, 1e-6)) > _MOST_STRETCH:
        findings.append(("check", "Parts of the image are stretched or squeezed implausibly far."))
    if pair.fixed.intensity.values.equal(pair.moving.intensity.values):
        findings.append(("check", "The fixed and the moving image have the same pixels."))
    if options.quality == "fast" and task.dimension == 2 and (pair.fixed.mask or pair.moving.mask):
        findings.append(("ok", "Masks steer the refinement, which the quality fast leaves out."))
    findings += [
        ("ok", f"The {side} film was read as a negative.")
        for side in ("fixed", "moving")
        if getattr(pair, side).inverted
    ]
    magnification = abs(float(np.linalg.det(affine_mm))) * mean_ratio if task.nominal_side_mm else 1.0
    figures = {
        "same_contrast": pair.same_contrast,
        "overlap": round(overlap, 4),
        "local_correlation": round(correlation, 4),
        "jacobian_divided_by": magnification,
    }
    verdict = max((grade for grade, _ in findings), key=["ok", "check", "failed"].index, default="ok")
    return Assessment(verdict, [sentence for _, sentence in findings], figures)


def _below(value: float, limits: dict[str, float], sentence: str) -> list[tuple[str, str]]:
    return [(grade, sentence) for grade, limit in limits.items() if value < limit][:1]
