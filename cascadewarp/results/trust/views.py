"""Two studies as plain scans, for work on a delivered transform that owes nothing to the recipe behind it."""

from dataclasses import replace

from cascadewarp.anatomy.preparation import prepare, working_zoom
from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.anatomy.study import Study
from cascadewarp.anatomy.task import GENERAL
from cascadewarp.hardware.threads import for_both
from cascadewarp.options import SIDES, Side
from cascadewarp.recipes import films, pictures
from cascadewarp.results.report import Report

_VOLUMES = replace(GENERAL, finest_spacing_mm=2, ct_window_hu=(-1000, 600))  # lungs, soft tissue and bone at once


def plain_pair(fixed: Study, moving: Study, report: Report) -> ScanPair:
    """On the CPU, without masks or organs, and with a negative film read as a positive."""
    zoom = working_zoom(fixed.image, moving.image)
    task = _VOLUMES if fixed.dimension == 3 else films.TASK if report.task == films.TASK.name else pictures.TASK

    def scan(side: Side) -> Scan:
        plain = prepare(fixed if side == "fixed" else moving, task, zoom)
        if side in report.negatives:
            return replace(plain, intensity=plain.intensity.with_values(1 - plain.intensity.values))
        return plain

    return ScanPair(*for_both(scan, SIDES), report.same_contrast)
