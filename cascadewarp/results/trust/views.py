"""Two studies as plain scans, for work on a delivered transform that owes nothing to the recipe behind it."""

from dataclasses import replace

from cascadewarp.anatomy.preparation import prepare, working_zoom
from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.anatomy.study import Study
from cascadewarp.anatomy.task import GENERAL
from cascadewarp.hardware.threads import side_by_side
from cascadewarp.options import Side
from cascadewarp.recipes import films, pictures
from cascadewarp.results.report import Report

_VOLUMES = replace(GENERAL, finest_spacing_mm=2, ct_window_hu=(-1000, 600))  # lungs, soft tissue and bone at once


def plain_pair(fixed: Study, moving: Study, report: Report) -> ScanPair:
    """On the CPU, without masks or organs, and with a negative film read as a positive."""
    zoom = working_zoom(fixed.image, moving.image)
    task = _VOLUMES if fixed.dimension == 3 else films.TASK if report.task == films.TASK.name else pictures.TASK

    def scan(study: Study, side: Side) -> Scan:
        plain = prepare(study, task, zoom)
        if side in report.negatives:
            return replace(plain, intensity=plain.intensity.with_values(1 - plain.intensity.values))
        return plain

    return ScanPair(*side_by_side(lambda: scan(fixed, "fixed"), lambda: scan(moving, "moving")), report.same_contrast)
