"""read -> prepare -> align -> network -> refine -> one transform."""

import time
from dataclasses import replace
from typing import Any

import SimpleITK as sitk
import torch

from cascadewarp import __version__
from cascadewarp.anatomy.recognition import recognize
from cascadewarp.anatomy.study import Study
from cascadewarp.errors import InputError
from cascadewarp.files.limits import check_extents
from cascadewarp.files.reading import ImageSource, read_overlay
from cascadewarp.fitting import Masks, best_fit
from cascadewarp.hardware.devices import choose_device, describe_device, gpu_shortcoming
from cascadewarp.hardware.threads import suitable_threads
from cascadewarp.optimization.surroundings import extend_to_body
from cascadewarp.options import SIDES, Options
from cascadewarp.results.assessment import assess
from cascadewarp.results.itk_transform import affine_lps_mm, covering_field, to_transform
from cascadewarp.results.provenance import provenance
from cascadewarp.results.report import Report
from cascadewarp.results.result import Result
from cascadewarp.stages import Progress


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
    """Register two radiographs or two volumes. Neither is changed."""
    options = Options(**choices)
    progress = progress or (lambda fraction, stage: None)
    progress(0, "Reading")
    studies = [
        given if isinstance(given, Study) else Study(given, f"{side} image")
        for side, given in zip(SIDES, (fixed, moving))
    ]
    (fixed, fixed_image), (moving, moving_image) = ((study.source, study.image) for study in studies)
    dimension = fixed_image.GetDimension()
    if moving_image.GetDimension() != dimension:
        raise InputError(
            f"The fixed image is {dimension}D and the moving image is {moving_image.GetDimension()}D; "
            "pick two radiographs or two volumes."
        )
    if dimension == 3:
        check_extents(fixed_image, moving_image)
    masks = [
        None if mask is None else read_overlay(mask, image, f"{side} mask")
        for side, mask, image in [("fixed", fixed_mask, fixed_image), ("moving", moving_mask, moving_image)]
    ]
    result = _register_on_any_device(fixed_image, moving_image, masks, options, progress)
    progress(1, "Done")
    return result.made_from(fixed=fixed, moving=moving, fixed_mask=fixed_mask, moving_mask=moving_mask)


def _register_on_any_device(
    fixed: sitk.Image, moving: sitk.Image, masks: Masks, options: Options, progress: Progress
) -> Result:
    try:
        return _register_images(fixed, moving, masks, options, progress)
    except RuntimeError as error:
        if not (shortcoming := gpu_shortcoming(error)):
            raise
    torch.cuda.empty_cache()  # not in the handler, where the traceback still holds the GPU's tensors
    result = _register_images(fixed, moving, masks, replace(options, device="cpu"), progress)
    warnings = (*result.report.warnings, f"{shortcoming}, so the CPU did the work.")
    return replace(result, report=replace(result.report, warnings=warnings))


def _register_images(
    fixed: sitk.Image, moving: sitk.Image, masks: Masks, options: Options, progress: Progress
) -> Result:
    began = time.perf_counter()
    device = choose_device(options.device, fixed.GetDimension())
    with suitable_threads(fixed.GetDimension(), device):
        progress(0.05, "Finding the anatomy")
        fit = best_fit(recognize(fixed, moving, options, device), masks, options, progress)
        found, pair, mapping = fit.found, fit.found.pair, fit.mapping
        whole_pair, whole = pair, mapping
        if found.task.body and options.quality != "fast":
            whole_pair, whole = extend_to_body(
                pair, found.task, mapping, options.smoothness, lambda _: progress(0.95, "Fitting the chest wall")
            )
        progress(0.95, "Making the transform")
        affine_mm, field = affine_lps_mm(whole, whole_pair), covering_field(whole, whole_pair, fixed)
        transform = to_transform(affine_mm, field)
        seconds = time.perf_counter() - began

        assessment = assess(fit, options)
    report = {
        "format_version": 1,
        "cascadewarp": __version__,
        "verdict": assessment.verdict,
        "warnings": assessment.warnings,
        "task": found.task.name,
        "seconds": round(seconds, 4),
        "device": describe_device(device),
        "start": fit.start,
        **provenance(options, found.weights),
        "masks": [side for side in ("fixed", "moving") if getattr(pair, side).mask],
        "calibrated": found.task.nominal_side_mm is None,
        "negatives": [side for side in ("fixed", "moving") if getattr(pair, side).inverted],
        **assessment.figures,
    }
    return Result(fixed, moving, transform, Report.from_json(report), affine_mm, field)
