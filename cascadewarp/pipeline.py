"""read -> prepare -> align -> network -> refine -> one transform."""

import os
import time
from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk
import torch

from cascadewarp import __version__
from cascadewarp.anatomy.recognition import recognize
from cascadewarp.errors import InputError
from cascadewarp.files.limits import check_extents
from cascadewarp.files.reading import ImageSource, read_image, read_overlay
from cascadewarp.fitting import Masks, best_fit
from cascadewarp.hardware.devices import choose_device, describe_device, gpu_shortcoming
from cascadewarp.hardware.threads import suitable_threads
from cascadewarp.optimization.surroundings import extend_to_body
from cascadewarp.options import DeviceName, Options, Polarity, Quality, TaskName
from cascadewarp.results.assessment import assess
from cascadewarp.results.itk_transform import affine_lps_mm, covering_field, to_transform
from cascadewarp.results.provenance import provenance
from cascadewarp.results.result import Result
from cascadewarp.stages import Progress


@torch.inference_mode()
def register(
    fixed: ImageSource,
    moving: ImageSource,
    *,
    task: TaskName = "auto",
    quality: Quality = "standard",
    device: DeviceName = "auto",
    affine_only: bool = False,
    smoothness: float = 0.5,
    polarity: Polarity = "auto",
    fixed_mask: ImageSource | None = None,
    moving_mask: ImageSource | None = None,
    weights: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Result:
    """Register two radiographs or two volumes. Neither is changed.

    Args:
        fixed: The reference image, on whose grid the results lie: a file, a DICOM folder or a SimpleITK image.
        moving: The image to warp onto it.
        task: "auto" picks one from the images.
        quality: "fast" is alignment and networks alone; "standard" and "best" refine the pair further.
        device: "auto" takes the first of CUDA, MPS and the CPU that works.
        affine_only: Leave out the deformation.
        smoothness: From 0 (flexible) to 1 (stiff).
        polarity: Which radiographs are negatives; "auto" judges by the pixels.
        fixed_mask: Where it is not 0, the fixed image steers alignment and refinement. It may be on any grid.
        moving_mask: The same for the moving image.
        weights: A file made by ``cascadewarp train``, in place of the shipped one.
        progress: Called with the fraction done and the stage. An exception raised in it ends the run.

    Raises:
        InputError: An input is refused; the message says why and what to do.
    """
    options = Options(task, quality, device, affine_only, smoothness, polarity, Path(weights) if weights else None)
    progress = progress or (lambda fraction, stage: None)
    progress(0, "Reading")
    fixed_image, moving_image = read_image(fixed, "fixed image"), read_image(moving, "moving image")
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
    result.report["warnings"].append(f"{shortcoming}, so the CPU did the work.")
    return result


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
    return Result(fixed, moving, transform, report, affine_mm, field)
