"""From a result folder back to its deformation."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from cascadewarp.errors import InputError
from cascadewarp.files.folders import complete_report
from cascadewarp.files.paths import itk_path
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.itk_transform import field_raster, split_transform
from cascadewarp.tensors.raster import Raster


def load(folder: str | os.PathLike[str]) -> Deformation:
    """The deformation of a saved result. A failed one is refused."""
    folder = Path(folder)
    report = complete_report(folder, ["transform.h5"])
    if report is None:
        raise InputError(f"{folder} holds no complete result; name the output folder of `cascadewarp register`.")
    if report["verdict"] == "failed":
        raise InputError(f"The registration in {folder} failed; register the images again before you use it.")
    affine_mm, vectors_mm = split_transform(sitk.ReadTransform(itk_path(folder / "transform.h5")).Downcast())
    displacements = None if vectors_mm is None else field_raster(vectors_mm)
    fixed, moving = (_blank_image(**report[f"{side}_grid"]) for side in ("fixed", "moving"))
    return deformation_of(affine_mm, displacements, fixed, moving, report)


def deformation_of(
    affine_mm: np.ndarray, displacements: Raster | None, fixed: sitk.Image, moving: sitk.Image, report: dict[str, Any]
) -> Deformation:
    calibrated, magnification = report["calibrated"], report["jacobian_divided_by"]
    earlier, digests = report.get("earlier", "moving"), report.get("digests")
    return Deformation(affine_mm, displacements, fixed, moving, calibrated, magnification, earlier, digests)


def describe_grid(image: sitk.Image) -> dict[str, list[float]]:
    return {name.lower(): list(getattr(image, f"Get{name}")()) for name in ("Size", "Spacing", "Origin", "Direction")}


def _blank_image(size: list[int], spacing: list[float], origin: list[float], direction: list[float]) -> sitk.Image:
    image = sitk.Image(size, sitk.sitkUInt8)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    image.SetDirection(direction)
    return image
