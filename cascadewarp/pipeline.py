"""read -> studies -> situation -> recipe -> one transform -> assess -> result."""

import time
from dataclasses import replace
from typing import Any

import SimpleITK as sitk
import torch

from cascadewarp.anatomy.study import Study
from cascadewarp.errors import InputError
from cascadewarp.files.limits import check_extents
from cascadewarp.files.reading import ImageSource, read_overlay
from cascadewarp.hardware.devices import choose_device, gpu_shortcoming
from cascadewarp.hardware.threads import suitable_threads
from cascadewarp.options import SIDES, Options
from cascadewarp.progress import Progress, never_falling
from cascadewarp.recipes.catalog import run_recipe
from cascadewarp.recipes.job import Job
from cascadewarp.results.itk_transform import covering_field, to_transform
from cascadewarp.results.reporting import write_report
from cascadewarp.results.result import Result
from cascadewarp.results.start import read_start


@torch.inference_mode()
def register(
    fixed: ImageSource | Study,
    moving: ImageSource | Study,
    *,
    fixed_mask: ImageSource | None = None,
    moving_mask: ImageSource | None = None,
    progress: Progress | None = None,
    **choices: Any,
) -> Result:
    """Register two radiographs or two volumes. Neither is changed.

    Args:
        fixed: The image whose grid the results lie on: a file, a DICOM folder, a SimpleITK image or a `Study`.
        moving: The image that is warped onto it.
        fixed_mask: Only where it is not 0 does the fixed image steer. Likewise `moving_mask`.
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
    start = None
    if options.start != "auto":
        given = transform or options.start_file or sitk.Transform(dimension, sitk.sitkIdentity)
        start = read_start(given, studies["fixed"].image)
    device = choose_device(options.device, dimension)
    job = Job(studies=studies, masks=masks, start=start, options=options, device=device, progress=progress)
    result = _run_on_any_device(job)
    progress(1, "Done")
    sources = {side: study.source for side, study in studies.items()}
    start_file = None if transform else options.start_file
    return result.made_from(**sources, fixed_mask=fixed_mask, moving_mask=moving_mask, start=start_file)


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
    torch.cuda.empty_cache()  # not in the handler, where the traceback still holds the GPU's tensors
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
