"""The verdict on a delivered transform, with the figures behind it."""

import math
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.voxels import index_to_lps_mm
from cascadewarp.optimization.agreement import agreement
from cascadewarp.options import Options, Side
from cascadewarp.recipes.job import Fit
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.points import transformed, within
from cascadewarp.results.report import Report, Verdict
from cascadewarp.results.trust.uncertainty import ErrorMap
from cascadewarp.tensors.arrays import to_array
from cascadewarp.tensors.fields import inside
from cascadewarp.tensors.filters import resize
from cascadewarp.tensors.jacobian import jacobian_determinant
from cascadewarp.tensors.raster import Raster

type Finding = tuple[Verdict, str]

_GRADES: tuple[Verdict, ...] = ("ok", "check", "failed")
_LEAST_OVERLAP = (0.4, 0.1)  # for ok, and for check
_MOST_STRETCH = 12  # volume ratio, either way, at the 1st and 99th percentile near the organs
_MOST_ELONGATION = 1.8
_MOST_TURN_DEG = 40
# On pairs made from training images, about 19 in 20 results within 2 mm meet each of these.
_MOST_MEAN_ERROR_MM = 2.6
_MOST_LOCAL_ERROR_MM = 4.5  # in all but a tenth of the tissue
_MOST_LOCAL_RIGID_ERROR_MM = 3  # the same without a deformation, in one contrast: there a high map is a visible miss
_LEAST_DEPTH_MM = 50  # of the tissue that both images show; in a thinner slab, most deformations were over 4 mm off


@dataclass(frozen=True)
class Assessment:
    findings: list[Finding]
    overlap: float
    local_correlation: float
    magnification: float  # the area ratio between two films, which is no change in the patient

    @property
    def verdict(self) -> Verdict:
        return max((grade for grade, _ in self.findings), key=_GRADES.index, default="ok")


def assess(fit: Fit, affine_mm: np.ndarray, field: Raster | None, options: Options) -> Assessment:
    """Of the transform `affine_mm` after `field`, by the criteria of the recipe that gave `fit`."""
    mappings = [criterion.pair.from_patient(affine_mm, field) for criterion in fit.criteria]
    agreements = [agreement(c.pair, mapping, c.spacing_mm) for c, mapping in zip(fit.criteria, mappings)]
    pair, mapping = fit.criteria[0].pair, mappings[0]
    shape = pair.fixed.intensity.shape_at(6)
    seen = to_array(inside(mapping.points(shape))) > 0
    # As a share of the smaller image, since a small field of view within a large one is no fault.
    overlap = min(1.0, float(seen.mean()) * max(1.0, mapping.cube_ratio))
    ratios = to_array(jacobian_determinant(mapping.displacement_on(shape)))
    mean_ratio = float(ratios[seen].mean()) if seen.any() else 1.0
    judged = seen & (to_array(resize(pair.fixed.near_organs, shape)) > 0.9) if pair.fixed.anatomy else seen
    low, high = np.percentile(ratios[judged], [1, 99]) / mean_ratio if judged.any() else (1, 1)
    # A film's header says neither which way is up nor how long its sides are.
    turn_deg, elongation = _turn_and_elongation(affine_mm) if pair.dimension == 3 else (0, 1)

    findings: list[Finding] = [("check", sentence) for sentence in fit.doubts]
    findings += _below(overlap, _LEAST_OVERLAP, f"Only {overlap:.0%} of the smaller image overlaps the other.")
    poor = [
        finding
        for c, value in zip(fit.criteria, agreements)
        for finding in _below(
            value / options.attainable_share,
            (c.check_below, c.failed_below),
            "The images match poorly after registration.",
        )
    ]
    findings += sorted(poor)[-1:]
    if max(high, 1 / max(low, 1e-6)) > _MOST_STRETCH or elongation > _MOST_ELONGATION:
        findings.append(("check", "Parts of the image are stretched or squeezed implausibly far."))
    if pair.fixed.intensity.values.equal(pair.moving.intensity.values):
        findings.append(("check", "The fixed and the moving image have the same pixels."))
    if turn_deg > _MOST_TURN_DEG:
        findings.append(("check", f"The moving image had to be turned by {turn_deg:.0f}° against its header."))
    if options.quality == "fast" and pair.has_mask:
        findings.append(
            ("ok", "Masks do not steer the networks; choose the quality standard to make full use of them.")
        )
    findings += [("ok", sentence) for sentence in fit.remarks]
    magnification = abs(float(np.linalg.det(affine_mm))) * mean_ratio if pair.dimension == 2 else 1.0
    return Assessment(findings, round(overlap, 4), round(agreements[0], 4), magnification)


def judged_by_map(report: Report, errors: ErrorMap, deformation: Deformation, masks: dict[Side, sitk.Image]) -> Report:
    """`check` if one patient's volumes are likely to be several millimeters apart, within the user's masks.

    Two people have no true correspondence, and neither do two projections, so there the criteria alone judge.
    """
    if not (report.same_patient and deformation.calibrated):
        return report
    points_mm, likely_mm = errors.likely_errors()
    counted = np.ones(len(points_mm), bool)
    for side, mask in masks.items():
        counted &= _in_mask(mask, points_mm if side == "fixed" else deformation.carry_points(points_mm, "moving"))
    if not counted.any():
        return report
    mean_mm, high_mm = likely_mm[counted].mean(), np.percentile(likely_mm[counted], 90)
    is_plain = deformation.field is None and report.same_contrast
    if mean_mm > _MOST_MEAN_ERROR_MM or high_mm > (_MOST_LOCAL_RIGID_ERROR_MM if is_plain else _MOST_LOCAL_ERROR_MM):
        where = "Much" if mean_mm > _MOST_MEAN_ERROR_MM else "Part"
        sentence = f"{where} of the image may be several millimeters off; the error map shows where."
    elif deformation.field is not None and _depth_mm(points_mm) < _LEAST_DEPTH_MM * errors.scale:
        sentence = "The images share only a thin slab, so motion across it may have been missed."
    else:
        return report
    verdict = max(report.verdict, "check", key=_GRADES.index)
    return replace(report, verdict=verdict, warnings=(*report.warnings, sentence))


def _depth_mm(points_mm: np.ndarray) -> float:
    """That of an even slab which spreads as little as the points do in their narrowest direction."""
    covariance = np.cov(points_mm.T, bias=True)
    return math.sqrt(12 * max(0, np.linalg.eigvalsh(covariance)[0]))


def _in_mask(mask: sitk.Image, points_mm: np.ndarray) -> np.ndarray:
    voxels = sitk.GetArrayViewFromImage(mask)
    indices = transformed(np.linalg.inv(index_to_lps_mm(mask)), points_mm).round().astype(int)
    return within(mask, points_mm) & (voxels[*indices.clip(0, np.subtract(voxels.shape, 1)).T] != 0)


def _turn_and_elongation(affine_mm: np.ndarray) -> tuple[float, float]:
    """The rotation in degrees, and the largest scale factor over the smallest."""
    left, scales, right = np.linalg.svd(affine_mm[:-1, :-1])
    cosine = float(np.clip((np.trace(left @ right) - 1) / 2, -1, 1))
    return math.degrees(math.acos(cosine)), scales[0] / scales[-1]


def _below(value: float, limits: tuple[float, float], sentence: str) -> list[Finding]:
    missed = sum(not value >= limit for limit in limits)  # NaN misses both
    return [(_GRADES[missed], sentence)] if missed else []
