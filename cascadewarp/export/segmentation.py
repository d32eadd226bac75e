"""Carried segments as a DICOM Segmentation on the fixed series, through highdicom."""

from typing import Any

import highdicom
import numpy as np
import SimpleITK as sitk
from pydicom import Dataset
from pydicom.sr.coding import Code

from cascadewarp.export.objects import (
    EQUIPMENT,
    RESEARCH,
    Series,
    copied,
    copy_attributes,
    decimals,
    in_study,
    new_uid,
    series_description,
    short_text,
)
from cascadewarp.export.structures import display_rgb
from cascadewarp.files.dicom.frames import Frame
from cascadewarp.files.segmentation import Segment, packed_layers

_SOURCE_FIELDS = (
    "SOPClassUID",
    "SOPInstanceUID",
    "SeriesInstanceUID",
    "Modality",
    "Rows",
    "Columns",
    "NumberOfFrames",
    "PixelSpacing",
    "ImagePositionPatient",
    "ImageOrientationPatient",
    "SharedFunctionalGroupsSequence",
    "PerFrameFunctionalGroupsSequence",
)


def segmentation(segments: list[Segment], fixed: Series, number: int) -> Dataset:
    """`segments` came from a DICOM Segmentation, and lie on the fixed image."""
    layers = [sitk.GetArrayFromImage(layer) for layer in packed_layers(segments, fixed.image)[0]]
    pixels = layers[0]
    if len(layers) > 1:
        pixels = np.zeros((*pixels.shape, len(segments)), np.uint8)
        for layer in layers:
            used = layer.nonzero()
            pixels[(*used, layer[used] - 1)] = 1
    sources, geometry = _segmentation_sources(fixed)
    made = highdicom.seg.Segmentation(
        sources,
        pixels,
        "BINARY",
        [_description(segment, index) for index, segment in enumerate(segments, 1)],
        new_uid(),
        number,
        new_uid(),
        1,
        manufacturer=EQUIPMENT["Manufacturer"],
        manufacturer_model_name=EQUIPMENT["ManufacturerModelName"],
        software_versions=EQUIPMENT["SoftwareVersions"],
        device_serial_number=EQUIPMENT["DeviceSerialNumber"],
        content_description=RESEARCH,
        series_description=series_description("Carried segments"),
        **geometry,
    )
    made.update(in_study(fixed))
    # highdicom prefers the measures of an enhanced source, which may lack the thickness.
    made.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence = geometry["pixel_measures"]
    return made


def _description(segment: Segment, number: int) -> highdicom.seg.SegmentDescription:
    kinds = (
        segment.dicom_item.SegmentedPropertyCategoryCodeSequence,
        segment.dicom_item.SegmentedPropertyTypeCodeSequence,
    )
    category, kind = (highdicom.sr.CodedConcept.from_dataset(copied(codes[0])) for codes in kinds)
    family = Code("123111", "DCM", "Deformable Models")
    algorithm = highdicom.AlgorithmIdentificationSequence("CascadeWarp", family, EQUIPMENT["SoftwareVersions"])
    color = highdicom.color.CIELabColor.from_rgb(*display_rgb(segment, number))
    name = short_text(segment.title)
    return highdicom.seg.SegmentDescription(number, name, category, kind, "AUTOMATIC", algorithm, display_color=color)


def _segmentation_sources(fixed: Series) -> tuple[list[Dataset], dict[str, Any]]:
    """The fixed files with the fields that highdicom needs, and the fixed image's geometry where theirs is another."""
    sources = {}
    for frame in fixed.frames:
        if id(frame.header) not in sources:
            source = sources[id(frame.header)] = in_study(fixed)
            source.SliceThickness = decimals(fixed.image.GetSpacing()[2])[0]
            copy_attributes(source, Frame(frame.header), if_stated=_SOURCE_FIELDS)
    image, count = fixed.image, fixed.image.GetDepth()
    *in_plane_mm, thickness_mm = image.GetSpacing()
    geometry: dict[str, Any] = {
        "pixel_measures": highdicom.PixelMeasuresSequence(in_plane_mm[::-1], thickness_mm, thickness_mm)
    }
    if len(sources) == count and image.GetSize()[1::-1] == fixed.first.shape:
        return list(sources.values()), geometry
    corners_mm = (image.TransformIndexToPhysicalPoint((0, 0, index)) for index in range(count))
    cosines = np.reshape(image.GetDirection(), (3, 3)).T[:2].ravel().tolist()
    geometry["plane_positions"] = [highdicom.PlanePositionSequence("PATIENT", corner_mm) for corner_mm in corners_mm]
    geometry["plane_orientation"] = highdicom.PlaneOrientationSequence("PATIENT", cosines)
    return list(sources.values()), geometry
