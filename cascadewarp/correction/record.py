"""A corrected result, whose report lists the guides and takes none of them for evidence."""

from dataclasses import replace

from cascadewarp.correction.steering import DOUBTS_BEGIN, Correction
from cascadewarp.results.result import Result


def corrected_result(result: Result, correction: Correction, seconds: float) -> Result:
    """Guides can only worsen the verdict. Scores and the error map are dropped, as those of another transform."""
    report, deformation = result.report, correction.deformation
    unguided = report.verdict_without_guides or report.verdict
    motion = report.motion if deformation.field is None else "deformable"
    report = replace(
        report,
        verdict="check" if correction.doubts and unguided == "ok" else unguided,
        verdict_without_guides=unguided,
        warnings=(*correction.doubts, *(each for each in report.warnings if not each.startswith(DOUBTS_BEGIN))),
        guides=correction.guides,
        motion=motion,
        situation=report.situation.replace(f": {report.motion}", f": {motion}"),
        seconds=round(report.seconds + seconds, 4),
        uncertainty=None,
        labels=None,
        volume_change=None,
        landmarks=None,
        both_ways=None,
        fingerprint=None,
    )
    transform, affine_mm, field = deformation.transform, deformation.affine_mm, deformation.field
    return replace(result, transform=transform, report=report, _affine_mm=affine_mm, _field=field, _error_map=None)
