"""What a pair is: its region, its modalities, and whether it shows one patient. Headers first, pixels second."""

from dataclasses import replace

from cascadewarp.anatomy.region import is_chest, is_head, modality, stated_region
from cascadewarp.hardware.threads import for_both
from cascadewarp.recipes import abdomen, brain
from cascadewarp.recipes.job import Job, Situation


def find_situation(job: Job) -> Situation:
    fixed, moving = job.studies.values()
    has_ct = any(study.hounsfield_offset is not None for study in (fixed, moving))
    modalities = modality(fixed, job.device, has_ct), modality(moving, job.device, has_ct)
    seen_region = _region(job, modalities)
    same_patient = _one_patient(job, seen_region, modalities)
    return Situation(
        region=seen_region or stated_region(fixed) or stated_region(moving),
        modalities=modalities,
        same_patient=same_patient is not False,
        assumed=same_patient is None,
    )


def identifiers_differ(job: Job) -> bool:
    fixed, moving = (study.header.patient_key for study in job.studies.values())
    return bool(fixed and moving) and fixed != moving


def _region(job: Job, modalities: tuple[str, str]) -> str | None:
    """Of those that the pixels can show. A header's body part is often that of the order, not of the series."""
    if job.dimension == 2:
        return "chest" if job.options.task != "general" and modalities == ("X-ray", "X-ray") else None
    if job.zoom != 1:  # these rules know only people
        return None
    studies = job.studies.values()
    with_lungs = for_both(lambda study: is_chest(study, job.device), studies)
    if not any(with_lungs) and any(for_both(lambda s: stated_region(s) == "head" or is_head(s, job.device), studies)):
        return "head"
    is_chest_ct = any(with_lungs) and modalities == ("CT", "CT")
    if not is_chest_ct and "PET" not in modalities and abdomen.is_shown(job):
        return "abdomen"
    return "chest" if any(with_lungs) else None


def _rigid_trials(job: Job) -> list[Job]:
    """A start may be poor, or may have bent one person onto another: so a rigid fit from it, and one without it."""
    rigidly = replace(job.options, rigid_only=True, affine_only=False)
    return [replace(job, options=rigidly), replace(job, start=None)]


def _one_patient(job: Job, region: str | None, modalities: tuple[str, str]) -> bool | None:
    """None where nothing tells."""
    if job.options.patients != "auto":
        return job.options.patients == "same"
    fixed, moving = (study.header for study in job.studies.values())
    if fixed.patient_key and fixed.patient_key == moving.patient_key:
        return True
    by_pixels: bool | None = None
    if (region == "head" and modalities == ("MR", "MR")) or region == "abdomen":
        shows_one_patient = brain.shows_one_patient if region == "head" else abdomen.shows_one_patient
        for trial in _rigid_trials(job) if job.start else [job]:
            by_pixels = by_pixels or shows_one_patient(trial)
    # Studies are often anonymized one by one, so the pixels may overrule identifiers that differ.
    return False if by_pixels is None and identifiers_differ(job) else by_pixels
