"""read -> studies -> situation -> recipe -> one transform -> assess -> result -> correct."""

# From Python 3.15, these load when guides first need them: they bring SciPy, which takes 0.3 s.
__lazy_modules__ = [f"cascadewarp.correction.{name}" for name in ("draft", "record", "start", "steering")]

import time
from dataclasses import replace
from typing import Any

import numpy as np
import SimpleITK as sitk
import torch

from cascadewarp.anatomy.preparation import FILM_SIDE_MM, working_zoom
from cascadewarp.anatomy.study import Study
from cascadewarp.correction.draft import Draft
from cascadewarp.correction.guides import Guides, Points, read_guides
from cascadewarp.correction.record import corrected_result
from cascadewarp.correction.start import new_start
from cascadewarp.correction.steering import steer
from cascadewarp.errors import InputError
from cascadewarp.files.limits import check_extents
from cascadewarp.files.reading import ImageSource, read_overlay
from cascadewarp.files.segments import Labels
from cascadewarp.hardware.devices import choose_device, gpu_shortcoming, release_gpu
from cascadewarp.hardware.threads import suitable_threads
from cascadewarp.options import SIDES, Options
from cascadewarp.progress import Progress, never_falling
from cascadewarp.recipes.catalog import run_recipe
from cascadewarp.recipes.job import Job
from cascadewarp.results.itk_transform import covering_field, to_transform
from cascadewarp.results.reporting import write_report
from cascadewarp.results.result import Result
from cascadewarp.results.start import read_start
from cascadewarp.results.trust.assessment import judged_by_map
from cascadewarp.results.trust.uncertainty import ErrorMap, error_map
from cascadewarp.results.trust.views import plain_pair


@torch.inference_mode()
def register(
    fixed: ImageSource | Study,
    moving: ImageSource | Study,
    *,
    fixed_mask: ImageSource | None = None,
    moving_mask: ImageSource | None = None,
    guide_landmarks: tuple[Points, Points] | None = None,
    guide_labels: tuple[Labels, Labels] | None = None,
    progress: Progress | None = None,
    **choices: Any,
) -> Result:
    """Register two radiographs or two volumes. Neither is changed.

    Args:
        fixed: The image whose grid the results lie on: a file, a DICOM folder, a SimpleITK image or a `Study`.
        moving: The image that is warped onto it.
        fixed_mask: Only where it is not 0 does the fixed image steer. Likewise `moving_mask`.
        guide_landmarks: The fixed and the moving points, as files or in LPS millimeters, that are brought together.
        guide_labels: The fixed and the moving segments that are brought together. See `correct` for both.
        progress: Called with the fraction done and the stage. An exception in it ends the run.
        choices: Any of the fields of `cascadewarp.options.Options`, such as `task`, `quality` or `rigid_only`.
            `start` may also be a `sitk.Transform`.

    Raises:
        InputError: If an input or a choice cannot be used. The message names the remedy.
    """
    transform = choices["start"] if isinstance(choices.get("start"), sitk.Transform) else None
    if transform:
        choices["start"] = "transform"  # in place of a file's name
    options, progress = Options(**choices), never_falling(progress)
    progress(0, "Reading")
    studies = {
        side: given if isinstance(given, Study) else Study(given, f"{side} image")
        for side, given in zip(SIDES, (fixed, moving))
    }
    dimension = _shared_dimension(*studies.values())
    masks = {
        side: read_overlay(mask, studies[side].image, f"{side} mask")
        for side, mask in zip(SIDES, (fixed_mask, moving_mask))
        if mask is not None
    }
    guides = read_guides(guide_landmarks, guide_labels, studies["fixed"].image, studies["moving"].image)
    start = None
    if options.start != "auto":
        given = transform or options.start_file or sitk.Transform(dimension, sitk.sitkIdentity)
        start = read_start(given, studies["fixed"].image)
    notes: list[str] = []
    device = choose_device(options.device, dimension, notes.append)
    job = Job(studies=studies, masks=masks, start=start, options=options, device=device, progress=progress)
    both = studies["fixed"], studies["moving"]
    result = _run_on_any_device(job)
    progress(0.96, "Mapping the error")
    errors = error_map(*both, result.deformation, result.report)
    result = _with_map(replace(result, report=judged_by_map(result.report, errors, result.deformation, masks)), errors)
    if guides:
        progress(0.97, "Following the guides")
        arguments = choices | {"fixed_mask": fixed_mask, "moving_mask": moving_mask}
        result = correct(result, guides, both, **arguments)
        result = _with_map(result, error_map(*both, result.deformation, result.report))
    digests = {side: study.digests for side, study in studies.items()}
    warnings = (*result.report.warnings, *notes)
    result = replace(result, report=replace(result.report, warnings=warnings, digests=digests))
    progress(1, "Done")
    sources: dict[str, object] = {side: study.source for side, study in studies.items()}
    for role, pair in (("guide_landmarks", guide_landmarks), ("guide_labels", guide_labels)):
        sources |= {f"{side}_{role}": source for side, source in zip(SIDES, pair or ())}
    start_file = None if transform else options.start_file
    return result.made_from(**sources, fixed_mask=fixed_mask, moving_mask=moving_mask, start=start_file)


@torch.inference_mode()
def correct(result: Result, guides: Guides, studies: tuple[Study, Study] | None = None, **arguments: Any) -> Result:
    """A copy of `result` that follows `guides` near them, is unchanged elsewhere, and does not fold.

    Where three or more points show that the alignment has failed, the pair is first registered anew from them.

    Args:
        result: It may be a corrected one.
        guides: All of them, those of earlier corrections too, which then stay in place.
        studies: The fixed and the moving one, whose prepared forms save time.
        arguments: Those of `register`, for a new start. By default, the settings in the report.

    Raises:
        InputError: If a guide cannot belong to the images. Guides that contradict one another are named in a warning.
    """
    fixed, moving = studies or (Study(result.fixed, "fixed image"), Study(result.moving, "moving image"))
    began, pairs, draft = time.perf_counter(), guides.point_pairs(fixed.image, moving.image), _draft(result)
    corrected, follows_points = result, True
    start = new_start(draft, pairs, is_doubted=result.report.verdict != "ok", is_demanded=guides.only_start)
    if start is not None:
        corrected = _restarted(result, start, (fixed, moving), arguments)
        # Where the images bear out no deformation, as in a skull, points placed by hand must not bring one.
        draft, follows_points = _draft(corrected), not guides.only_start and corrected.report.motion == "deformable"
    report = corrected.report
    with suitable_threads(fixed.dimension, torch.device("cpu")):
        deforms = not (report.rigid_only or report.affine_only)
        scans = plain_pair(fixed, moving, report)
        correction = steer(draft, guides, scans, follows_points=follows_points, deforms=deforms)
    return corrected_result(corrected, correction, time.perf_counter() - began)


def _with_map(result: Result, errors: ErrorMap) -> Result:
    return replace(result, report=replace(result.report, uncertainty=errors.summary), _error_map=errors)


def _draft(result: Result) -> Draft:
    sides_mm = np.multiply(result.fixed.GetSize(), result.fixed.GetSpacing())
    unit_mm = float(np.sqrt(sides_mm.prod())) / FILM_SIDE_MM if len(sides_mm) == 2 else 1
    return Draft(result.deformation, unit_mm / working_zoom(result.fixed, result.moving))


def _restarted(result: Result, start_mm: np.ndarray, studies: tuple[Study, Study], arguments: dict[str, Any]) -> Result:
    report = result.report
    settings: dict[str, Any] = {name: report[name] for name in ("quality", "smoothness", "rigid_only", "affine_only")}
    settings |= (report.choices or {}) | arguments
    settings["start"] = to_transform(start_mm, None)
    anew = register(*studies, **settings)
    report = replace(anew.report, start="guides", seconds=report.seconds, inputs=report.inputs)
    return replace(anew, report=report, input_paths=result.input_paths)


def _shared_dimension(fixed: Study, moving: Study) -> int:
    if fixed.dimension != moving.dimension:
        raise InputError(
            f"The fixed image is {fixed.dimension}D and the moving image is {moving.dimension}D; "
            "pick two radiographs or two volumes."
        )
    if fixed.dimension == 3:
        check_extents(fixed.image, moving.image)
    return fixed.dimension


def _run_on_any_device(job: Job) -> Result:
    try:
        return _run(replace(job))  # a copy, so that what it keeps on a GPU goes with it
    except RuntimeError as error:
        if not (shortcoming := gpu_shortcoming(error)):
            raise
    for study in job.studies.values():
        study.forget()
    release_gpu()  # not in the handler, where the traceback still holds the GPU's tensors
    result = _run(replace(job, options=replace(job.options, device="cpu"), device=torch.device("cpu")))
    warnings = (*result.report.warnings, f"{shortcoming}, so the CPU did the work.")
    return replace(result, report=replace(result.report, warnings=warnings))


def _run(job: Job) -> Result:
    began, (fixed, moving) = time.perf_counter(), (study.image for study in job.studies.values())
    with suitable_threads(job.dimension, job.device):
        situation, recipe, fit = run_recipe(job)
        job.progress(0.95, "Making the transform")
        affine_mm, field = fit.pair.to_patient(fit.mapping)
        field = field and covering_field(field, fixed)
        transform = to_transform(affine_mm, field)
        report = write_report(job, situation, recipe.task.name, fit, (affine_mm, field), time.perf_counter() - began)
    return Result(fixed, moving, transform, report, affine_mm, field)
