"""The stage that outlines the organs of two volumes with a task's segmenter."""

from typing import Any

from cascadewarp.anatomy.organs import shows_organs, with_organs
from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.anatomy.task import Task
from cascadewarp.optimization.agreement import outline_agreement
from cascadewarp.recipes.job import Job
from cascadewarp.tensors.mapping import Mapping

_LEAST_OUTLINE_DICE = 0.945


def outline(job: Job, task: Task, *, least_ml: float, least_confidence: float, **settings: Any) -> ScanPair | None:
    """Both scans with their organs, or None if either lacks them. `settings` are those of `with_organs`."""
    segmenter = job.weights(task).networks.get("segmenter")
    if segmenter is None:  # the user's own weights need have none
        return job.scans(task)
    if job.options.weights:  # and theirs may outline other organs
        least_ml, least_confidence = 1, 0
    pair = job.scans(task, lambda scan, _: with_organs(scan, segmenter, task.network_spacing_mm, **settings))
    return pair if all(shows_organs(scan, least_ml, least_confidence) for scan in pair.scans) else None


def outline_doubts(job: Job, pair: ScanPair, mapping: Mapping) -> tuple[str, ...]:
    fitted_all_over = job.options.deforms and job.options.quality != "fast" and not pair.has_mask
    if fitted_all_over and outline_agreement(pair, mapping) < _LEAST_OUTLINE_DICE:
        return ("The organs' outlines still differ after registration.",)
    return ()
