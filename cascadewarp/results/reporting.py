"""Writing the report of a fit: what the pair is, what was done to it and with what, and the verdict."""

import hashlib
import platform
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import SimpleITK as sitk
import torch

from cascadewarp import __version__
from cascadewarp.hardware.devices import describe_device
from cascadewarp.networks.weights import shipped_weights
from cascadewarp.options import SIDES
from cascadewarp.recipes.job import Fit, Job, Situation
from cascadewarp.recipes.situation import identifiers_differ
from cascadewarp.results.report import Motion, Report
from cascadewarp.results.trust.assessment import Finding, assess
from cascadewarp.tensors.raster import Raster

_RIGID_WITHIN = 1e-4  # of 1, for each scale factor


def write_report(
    job: Job,
    situation: Situation,
    task_name: str,
    fit: Fit,
    transform: tuple[np.ndarray, Raster | None],
    seconds: float,
) -> Report:
    options, scans = job.options, dict(zip(SIDES, fit.pair.scans))
    assessment = assess(fit, *transform, options)
    assessment = replace(assessment, findings=assessment.findings + _header_findings(job))
    if fit.same_patient is not None:
        situation = replace(situation, same_patient=fit.same_patient, assumed=False)
    fixed_date, moving_date = (study.header.acquired for study in job.studies.values())
    days = (fixed_date - moving_date).days if fixed_date and moving_date else None
    weights_file, motion = options.weights or shipped_weights(task_name), _motion(*transform)
    has_weights = job.dimension == 3 or task_name != "general"
    return Report(
        cascadewarp=__version__,
        verdict=assessment.verdict,
        warnings=tuple(sentence for _, sentence in assessment.findings),
        situation=_in_words(situation, motion),
        task=task_name,
        motion=motion,
        same_patient=situation.same_patient,
        region=situation.region,
        modalities=situation.modalities,
        earlier="fixed" if days and days < 0 else "moving",
        days_apart=days and abs(days),
        seconds=round(seconds, 4),
        device=describe_device(job.device),
        start=fit.start,
        quality=options.quality,
        affine_only=options.affine_only,
        rigid_only=options.rigid_only,
        smoothness=options.smoothness,
        choices={"task": options.task, "patients": options.patients, "polarity": options.polarity},
        weights=options.weights.name if options.weights else "shipped",
        weights_sha256=hashlib.sha256(weights_file.read_bytes()).hexdigest() if has_weights else None,
        masks=tuple(job.masks),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        versions={
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "numpy": np.__version__,
            "SimpleITK": sitk.__version__,
        },
        calibrated=job.dimension == 3,
        negatives=tuple(side for side, scan in scans.items() if scan.inverted),
        same_contrast=fit.pair.same_contrast,
        overlap=assessment.overlap,
        local_correlation=assessment.local_correlation,
        jacobian_divided_by=assessment.magnification,
    )


def _header_findings(job: Job) -> list[Finding]:
    findings: list[Finding] = [("ok", note) for study in job.studies.values() for note in study.header.notes]
    if identifiers_differ(job) and job.options.patients == "auto":
        findings.append(("check", "The patient identifiers differ, so the images may show different people."))
    return findings


def _motion(affine_mm: np.ndarray, field: Raster | None) -> Motion:
    if field is not None:
        return "deformable"
    return "rigid" if np.allclose(np.linalg.svd(affine_mm[:-1, :-1])[1], 1, atol=_RIGID_WITHIN) else "affine"


def _in_words(situation: Situation, motion: Motion) -> str:
    """Such as "Head, CT and MR, one patient: rigid"."""
    patients = "one patient" + " (assumed)" * situation.assumed if situation.same_patient else "two patients"
    parts = [situation.region, " and ".join(dict.fromkeys(situation.modalities)), patients]
    words = f"{', '.join(filter(None, parts))}: {motion}"
    return words[0].upper() + words[1:]
