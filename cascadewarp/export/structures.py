"""Carried segments as an RT Structure Set on the slices of the fixed series."""

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from cascadewarp.export.objects import (
    RESEARCH,
    Series,
    frame_reference,
    item,
    new_object,
    short_text,
)
from cascadewarp.files.dicom.contours import outlines
from cascadewarp.files.dicom.structures import Marker
from cascadewarp.files.segmentation import Segment, ijk_to_lps_mm
from cascadewarp.results.display.palettes import CONTOUR_RGBS
from cascadewarp.results.points import transformed

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # Detached Study Management, by which structure sets name a study
_CONTOUR_DATA = Tag("ContourData")


def structure_set(segments: list[Segment], markers: list[Marker], fixed: Series, number: int) -> Dataset:
    """`segments` and `markers` lie on the fixed image."""
    made = new_object(fixed, uid.RTStructureSetStorage, "RTSTRUCT", number, "Carried structures")
    made.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian  # else a contour may not exceed 64 kB
    made.StructureSetLabel, made.OperatorsName, made.ApprovalStatus = "CascadeWarp", None, "UNAPPROVED"
    made.StructureSetDescription = f"Carried from another series by registration. {RESEARCH}."
    made.StructureSetDate, made.StructureSetTime = made.SeriesDate, made.SeriesTime
    series = item(SeriesInstanceUID=fixed.first.get("SeriesInstanceUID"), ContourImageSequence=fixed.references())
    study = item(ReferencedSOPClassUID=_STUDY_CLASS, ReferencedSOPInstanceUID=made.StudyInstanceUID)
    study.RTReferencedSeriesSequence = [series]
    frame_uid = made.FrameOfReferenceUID
    made.ReferencedFrameOfReferenceSequence = [item(FrameOfReferenceUID=frame_uid, RTReferencedStudySequence=[study])]
    made.StructureSetROISequence, made.ROIContourSequence, made.RTROIObservationsSequence = [], [], []
    structures: list[Segment | Marker] = [*segments, *markers]
    for index, structure in enumerate(structures, 1):
        if isinstance(structure, Segment):
            name, contours = structure.title, _closed_contours(structure, fixed)
        else:
            name, contours = structure.name, [_contour(*contour) for contour in structure.contours]
        roi = item(ROINumber=index, ROIName=short_text(name), ReferencedFrameOfReferenceUID=frame_uid)
        roi.ROIGenerationAlgorithm = "AUTOMATIC"
        drawn = item(ReferencedROINumber=index, ROIDisplayColor=display_rgb(structure, index))
        if contours:
            drawn.ContourSequence = contours
        observed = item(ObservationNumber=index, ReferencedROINumber=index, ROIInterpreter=None)
        observed.RTROIInterpretedType = (structure.dicom_item or {}).get("RTROIInterpretedType")
        made.StructureSetROISequence.append(roi)
        made.ROIContourSequence.append(drawn)
        made.RTROIObservationsSequence.append(observed)
    return made


def display_rgb(structure: Segment | Marker, number: int) -> list[int]:
    if structure.color is None:
        return list(CONTOUR_RGBS[(number - 1) % len(CONTOUR_RGBS)])
    return [round(255 * part) for part in structure.color]


def _closed_contours(segment: Segment, fixed: Series) -> list[Dataset]:
    mask, lattice_mm = sitk.GetArrayViewFromImage(segment.layer), ijk_to_lps_mm(segment.layer)
    places = transformed(np.linalg.inv(lattice_mm), np.array([frame.corner_mm for frame in fixed.frames]))[:, 2]
    contours = []
    for frame, place in zip(fixed.frames, places):
        for points in outlines(mask[round(place)]) if 0 <= round(place) < len(mask) else ():
            contour = _contour("CLOSED_PLANAR", transformed(lattice_mm, np.insert(points, 2, place, axis=1)))
            contour.ContourImageSequence = [frame_reference(frame)]
            contours.append(contour)
    return contours


def _contour(kind: str, points_mm: np.ndarray) -> Dataset:
    """The numbers go in as finished text, of which pydicom would otherwise make an object each."""
    kind = "OPEN_NONPLANAR" if kind == "OPEN_PLANAR" else kind  # a deformation bends it
    made = item(ContourGeometricType=kind, NumberOfContourPoints=len(points_mm))
    text = "\\".join(f"{value:.3f}" for value in points_mm.ravel().tolist()).encode()
    text += b" " * (len(text) % 2)
    made[_CONTOUR_DATA] = RawDataElement(_CONTOUR_DATA, "DS", len(text), text, 0, True, True)
    made.set_original_encoding(True, True, "iso8859")
    return made
