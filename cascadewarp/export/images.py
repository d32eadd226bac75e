"""The warped image and the subtraction as derived series, with one image at each slice of the fixed series."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, uid

from cascadewarp.export.objects import (
    RESEARCH,
    Series,
    code,
    copy_attributes,
    decimals,
    frame_reference,
    new_object,
    new_uid,
    save,
    set_pixels,
    state_content_time,
    state_laterality,
)
from cascadewarp.files.dicom.frames import Frame
from cascadewarp.files.intensity import sample_values
from cascadewarp.files.segmentation import ijk_to_lps_mm, placed_image
from cascadewarp.results.deformation import Deformation

_CLASSES = {"CT": uid.CTImageStorage, "MR": uid.MRImageStorage, "PT": uid.PositronEmissionTomographyImageStorage}
# What each kind of image must say of its acquisition, if only as an empty value.
_ACQUISITION = {
    "CT": "KVP AcquisitionNumber PatientPosition",
    "MR": "ScanOptions MRAcquisitionType RepetitionTime EchoTime EchoTrainLength PatientPosition",
    "PT": "CorrectedImage CollimatorType AcquisitionDate AcquisitionTime ActualFrameDuration "
    "RadiopharmaceuticalInformationSequence PatientOrientationCodeSequence PatientGantryRelationshipCodeSequence",
}
# The same for what may not be empty, with the value for a source that does not say.
_DEFAULTS: dict[str, dict[str, object]] = {
    "MR": {"ScanningSequence": "RM", "SequenceVariant": "NONE"},
    "PT": {"Units": "NONE", "CountsSource": "EMISSION", "DecayCorrection": "NONE", "FrameReferenceTime": 0},
}


def write_warped(image: sitk.Image, fixed: Series, moving: Series, deformation: Deformation, folder: Path) -> None:
    made = _new_image(fixed, moving, 9001, "Warped image")
    made.DerivationDescription = f"Resampled onto another series by registration. {RESEARCH}."
    made.DerivationCodeSequence = code("113085", "Spatial resampling")
    low, high = np.percentile(sample_values(image), [0.5, 99.5])
    made.WindowCenter, made.WindowWidth = decimals([(low + high) / 2, max(high - low, 1)])
    if image.GetDimension() == 3 and moving.first.get("WindowCenter") is not None and moving.first.get("WindowWidth"):
        copy_attributes(made, moving.first, ("WindowCenter", "WindowWidth"))
    sources = [moving.first] * len(fixed.frames)
    if image.GetDimension() == 3:  # the moving slice that each slice's center comes from
        centers_mm = [each.corner_mm + np.array(each.shape[::-1]) / 2 @ each.steps_mm for each in fixed.frames]
        sources = moving.nearest_frames(deformation.carry_points(np.array(centers_mm), "moving"))
    _write_series(made, image, fixed, sources, folder)


def write_subtraction(image: sitk.Image, fixed: Series, folder: Path) -> None:
    made = _new_image(fixed, fixed, 9002, "Subtraction")
    made.DerivationDescription = f"The source image minus another one that was registered to it. {RESEARCH}."
    made.DerivationCodeSequence = code("113062", "Pixel by pixel subtraction")
    made.WindowCenter, made.WindowWidth = decimals([0, max(2 * np.percentile(np.abs(sample_values(image)), 99.5), 1)])
    _write_series(made, image, fixed, fixed.frames, folder)


def _new_image(fixed: Series, source: Series, number: int, title: str) -> Dataset:
    """An image of the kind of `source`, whose values it has. Films and other modalities become secondary captures."""
    modality = source.first.get("Modality", "OT")
    kind = modality if modality in _CLASSES and fixed.image.GetDimension() == 3 else ""
    made = new_object(fixed, _CLASSES.get(kind, uid.SecondaryCaptureImageStorage), modality, number, title)
    made.ImageType, made.ImageComments = ["DERIVED", "SECONDARY"], RESEARCH
    state_content_time(made)
    state_laterality(made, fixed)
    copy_attributes(made, source.first, _ACQUISITION.get(kind, "").split(), ("AcquisitionDate", "AcquisitionTime"))
    for keyword, default in _DEFAULTS.get(kind, {}).items():
        setattr(made, keyword, source.first.get(keyword, default))
    copy_attributes(made, source.first, if_stated=["LossyImageCompression"])
    if kind == "CT":
        made.ImageType.append("AXIAL")
    elif kind == "MR":
        made.ImageType.append("OTHER")
        if "IR" in made.ScanningSequence:
            copy_attributes(made, source.first, ["InversionTime"])
        if {"CG", "PPG"} & set(np.atleast_1d(made.ScanOptions)):
            copy_attributes(made, source.first, ["TriggerTime"])
    elif kind == "PT":
        made.ImageType = ["DERIVED", "PRIMARY"]  # the only second value that PET allows
        made.SeriesType, made.NumberOfSlices = ["STATIC", "IMAGE"], len(fixed.frames)
        # Viewers work out SUV from these, so they stay those of the scan that the values come from.
        copy_attributes(made, source.first, if_stated=("SeriesDate", "SeriesTime", "PatientWeight", "PatientSize"))
        if made.DecayCorrection != "NONE":
            made.DecayFactor = source.first.get("DecayFactor", 1)
    else:
        made.ConversionType, made.RescaleType = "WSD", "US"
        made.PatientOrientation = fixed.first.get("PatientOrientation")
    if "PatientPosition" in made:  # it tells how the slices lie, and they lie as the fixed ones do
        made.PatientPosition = fixed.first.get("PatientPosition")
    return made


def _write_series(made: Dataset, image: sitk.Image, fixed: Series, sources: list[Frame], folder: Path) -> None:
    slope, dtype = _storage(sitk.GetArrayViewFromImage(image))
    made.RescaleSlope, made.RescaleIntercept = slope, 0
    is_volume = image.GetDimension() == 3
    copy_attributes(made, fixed.first, if_stated=["PixelSpacing"])
    if is_volume:
        made.PixelSpacing = decimals(np.linalg.norm(fixed.first.steps_mm, axis=1)[::-1])
        made.ImageOrientationPatient = decimals(fixed.first.get("ImageOrientationPatient"))
    purpose = code("121322", "Source image for image processing operation")
    for number, (frame, source, plane) in enumerate(zip(fixed.frames, sources, _planes(image, fixed)), 1):
        # Viewers scroll by instance number, so each slice takes that of its counterpart.
        made.SOPInstanceUID = new_uid()
        made.InstanceNumber = number if frame.own else frame.get("InstanceNumber", number)
        made.ReferencedImageSequence, made.SourceImageSequence = [frame_reference(frame)], [frame_reference(source)]
        made.SourceImageSequence[0].PurposeOfReferenceCodeSequence = purpose
        if is_volume:
            made.ImagePositionPatient, made.SliceThickness = decimals(frame.corner_mm), frame.get("SliceThickness")
            made.SliceLocation = frame.get("SliceLocation")
        if "NumberOfSlices" in made:
            made.ImageIndex = number
        set_pixels(made, plane if plane.dtype == dtype else np.nan_to_num(plane / float(slope)).round().astype(dtype))
        save(made, folder / f"{number:04d}.dcm")


def _storage(values: np.ndarray) -> tuple[str, type]:
    """The slope and the 16-bit type that hold `values`: exactly where they are whole numbers that fit."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    if values.dtype.kind != "f":
        for dtype in (np.int16, np.uint16):
            if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return "1", dtype
    return f"{max(-low, high, 1e-20) / 32000:.6g}", np.int16


def _planes(image: sitk.Image, fixed: Series) -> Iterator[np.ndarray]:
    """`image` at the pixels of each frame. It is interpolated only where the series is tilted or uneven."""
    values = sitk.GetArrayViewFromImage(image)
    if image.GetDimension() == 2:
        yield values
        return
    to_index, outside = np.linalg.inv(ijk_to_lps_mm(image)), float(np.nanmin(sample_values(image)))
    for frame in fixed.frames:
        lattice_mm = np.eye(4)
        lattice_mm[:3] = np.column_stack([*frame.steps_mm, frame.normal, frame.corner_mm])
        across, down, _, corner = (to_index @ lattice_mm)[:3].T
        index = round(corner[2])
        is_slice = np.allclose([across, down], np.eye(3)[:2], atol=1e-4) and np.allclose(
            corner, (0, 0, index), atol=0.1
        )
        if is_slice and values.shape[1:] == frame.shape and 0 <= index < len(values):
            yield values[index]
        else:
            grid = placed_image(np.zeros((1, *frame.shape), np.uint8), lattice_mm)
            plane = sitk.Resample(image, grid, sitk.Transform(), sitk.sitkLinear, outside, sitk.sitkFloat32)
            yield sitk.GetArrayFromImage(plane)[0]
