"""A carried dose as an RT Dose on the axes of the fixed series."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.tag import Tag

from cascadewarp.errors import InputError
from cascadewarp.export.objects import (
    Series,
    copy_attributes,
    decimals,
    new_object,
    reference,
    set_pixels,
    state_content_time,
)
from cascadewarp.export.registration import is_rigid_motion
from cascadewarp.files.dicom.frames import Frame
from cascadewarp.files.segmentation import ijk_to_lps_mm, placed_image
from cascadewarp.results.carrying import carry_extent
from cascadewarp.results.deformation import Deformation


def dose_object(
    dose: sitk.Image, source: Frame, deformation: Deformation, fixed: Series, registration: Dataset, number: int
) -> Dataset:
    """`dose` lies on the moving image, and `source` is the first frame of its file; one without fields means gray."""
    carried = carry_extent(sitk.Cast(dose, sitk.sitkFloat32), replace(deformation, fixed_grid=_grid(fixed, dose)))
    values = sitk.GetArrayViewFromImage(carried)
    kind = source.get("DoseType", "PHYSICAL")
    if not values.any():
        raise InputError("Nothing of the dose lands on the fixed image; check that it belongs to the moving image.")
    if values.min() < 0 and kind != "ERROR":
        raise InputError("The dose has negative values; pick a dose in gray.")
    made = new_object(fixed, uid.RTDoseStorage, "RTDOSE", number, "Carried dose")
    state_content_time(made)
    made.ImageType, made.OperatorsName = ["DERIVED", "SECONDARY", "DOSE"], None
    made.DoseUnits, made.DoseType = source.get("DoseUnits", "GY"), kind
    made.DoseComment = "Carried by registration; for research only"
    made.SpatialTransformOfDose = "RIGID" if is_rigid_motion(deformation) else "NON_RIGID"
    made.ReferencedSpatialRegistrationSequence = [reference(registration)]
    copy_attributes(made, source, if_stated=("ReferencedRTPlanSequence", "TissueHeterogeneityCorrection"))
    # Each of the standard's own terms requires the UID of a plan, which must not be made up.
    made.DoseSummationType = source.get("DoseSummationType", "PLAN") if "ReferencedRTPlanSequence" in made else "OTHER"
    *in_plane_mm, step_mm = carried.GetSpacing()
    made.ImagePositionPatient, made.PixelSpacing = decimals(carried.GetOrigin()), decimals(in_plane_mm[::-1])
    made.ImageOrientationPatient = decimals(np.reshape(carried.GetDirection(), (3, 3)).T[:2])
    made.NumberOfFrames, made.FrameIncrementPointer = len(values), Tag("GridFrameOffsetVector")
    made.GridFrameOffsetVector, made.SliceThickness = decimals(step_mm * np.arange(len(values))), None
    dtype = np.int16 if kind == "ERROR" else np.uint16  # steps of 1 mGy at 65 Gy; not every program reads 32 bits
    made.DoseGridScaling = f"{np.abs(values).max() / (np.iinfo(dtype).max - 1):.7g}"
    set_pixels(made, np.round(values / np.float64(made.DoseGridScaling)).astype(dtype))
    return made


def _grid(fixed: Series, dose: sitk.Image) -> sitk.Image:
    """Every nth voxel of the fixed image, as sparse as keeps it no coarser than the dose."""
    strides = np.maximum(1, min(dose.GetSpacing()) / np.array(fixed.image.GetSpacing()) + 1e-3).astype(int)
    size = np.ceil((np.array(fixed.image.GetSize()) - 1) / strides).astype(int) + 1
    return placed_image(np.zeros(size[::-1], np.uint8), ijk_to_lps_mm(fixed.image) @ np.diag([*strides, 1]))
