"""DICOM files as scanners and planning systems write them, made from arrays."""

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import uid

CLASSES = {"CT": uid.CTImageStorage, "MR": uid.MRImageStorage, "PT": uid.PositronEmissionTomographyImageStorage}
PATIENT = {"PatientName": "Müller^Testfall", "PatientID": "ID-73519", "PatientBirthDate": "19470329"}


def item(**fields):
    made = pydicom.Dataset()
    made.update(fields)
    return made


def decimals(values):
    return [f"{value:.6f}" for value in np.ravel(values)]


def instance(kind, modality, pixels=None, study=1, series=1, **fields):
    made = item(SpecificCharacterSet="ISO_IR 100", SOPClassUID=kind, Modality=modality, **PATIENT)
    made.file_meta = pydicom.dataset.FileMetaDataset()
    made.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    made.SOPInstanceUID, made.SeriesNumber, made.StudyDate = uid.generate_uid(), series, f"20{30 - study}0101"
    made.StudyInstanceUID, made.FrameOfReferenceUID = f"2.25.1{study}", f"2.25.2{study}"
    made.SeriesInstanceUID = f"2.25.3{study}{series}"
    if pixels is not None:
        made.Rows, made.Columns = pixels.shape[-2:]
        made.SamplesPerPixel, made.PhotometricInterpretation = 1, "MONOCHROME2"
        made.BitsAllocated = made.BitsStored = 8 * pixels.itemsize
        made.HighBit, made.PixelRepresentation = made.BitsStored - 1, int(pixels.dtype.kind == "i")
        made.PixelData = pixels.tobytes()
        if pixels.ndim == 3:
            made.NumberOfFrames = len(pixels)
    made.update(fields)
    return made


def plane_fields(image, index=0):
    return {
        "ImagePositionPatient": decimals(image.TransformIndexToPhysicalPoint((0, 0, int(index)))),
        "ImageOrientationPatient": decimals(np.reshape(image.GetDirection(), (3, 3)).T[:2]),
        "PixelSpacing": decimals(image.GetSpacing()[1::-1]),
    }


def slices(image, modality="CT", **fields):
    return [
        instance(CLASSES[modality], modality, plane, InstanceNumber=index + 1, **plane_fields(image, index) | fields)
        for index, plane in enumerate(sitk.GetArrayFromImage(image))
    ]


def enhanced(image, order, per_frame=lambda number: {}, **fields):
    """One Enhanced MR file with the slices of `image` in `order`."""
    made = instance(uid.EnhancedMRImageStorage, "MR", sitk.GetArrayFromImage(image)[order], **fields)
    first = plane_fields(image)
    made.SharedFunctionalGroupsSequence = [
        item(
            PixelMeasuresSequence=[item(PixelSpacing=first["PixelSpacing"])],
            PlaneOrientationSequence=[item(ImageOrientationPatient=first["ImageOrientationPatient"])],
        )
    ]
    made.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=plane_fields(image, index)["ImagePositionPatient"])],
            **per_frame(number),
        )
        for number, index in enumerate(order)
    ]
    return made


def dose(gray, planes=slice(None), absolute=False, **fields):
    """An RT Dose with the given planes of the image `gray`."""
    stored = (sitk.GetArrayFromImage(gray)[planes] * 1e6).round().astype(np.uint32)
    offsets = (np.arange(gray.GetDepth()) * gray.GetSpacing()[2])[planes] + absolute * gray.GetOrigin()[2]
    made = instance(uid.RTDoseStorage, "RTDOSE", stored, series=8, **plane_fields(gray) | fields)
    made.DoseUnits, made.DoseType, made.DoseSummationType, made.DoseGridScaling = "GY", "PHYSICAL", "PLAN", 1e-6
    made.FrameIncrementPointer, made.GridFrameOffsetVector = 0x3004000C, decimals(offsets)
    made.ReferencedRTPlanSequence = [item(ReferencedSOPClassUID=uid.RTPlanStorage, ReferencedSOPInstanceUID="2.25.9")]
    return made


def circle(center_mm, radius_mm):
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    return center_mm + radius_mm * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])


def structure_set(structures, **fields):
    """`structures` has, by name, a color and a list of contours, each ``(points, 3)``."""
    made = instance(uid.RTStructureSetStorage, "RTSTRUCT", series=9, **fields)
    frame = made.pop("FrameOfReferenceUID").value
    made.StructureSetROISequence, made.ROIContourSequence, made.RTROIObservationsSequence = [], [], []
    for number, (name, (color, contours)) in enumerate(structures.items(), 3):
        made.StructureSetROISequence.append(item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame))
        drawn = [
            item(ContourGeometricType="CLOSED_PLANAR" if len(points) > 1 else "POINT", ContourData=decimals(points))
            for points in contours
        ]
        outline = item(ReferencedROINumber=number, ROIDisplayColor=list(color), ContourSequence=drawn)
        made.ROIContourSequence.insert(0, outline)
        made.RTROIObservationsSequence.append(item(ReferencedROINumber=number, RTROIInterpretedType="PTV"))
    return made


def save(datasets, path):
    """One dataset as a file, or a list as a folder whose names are in no useful order."""
    if isinstance(datasets, pydicom.Dataset):
        datasets.save_as(path, enforce_file_format=True)
        return path
    path.mkdir(parents=True, exist_ok=True)
    for dataset in datasets:
        save(dataset, path / dataset.SOPInstanceUID[-12:])
    return path


def segmentation(sources, masks):
    """A DICOM SEG by highdicom. `masks` has, by name, a color and an array in the order of `sources`."""
    import highdicom

    liver = highdicom.sr.CodedConcept("10200004", "SCT", "Liver")
    organ = highdicom.sr.CodedConcept("123037004", "SCT", "Anatomical Structure")
    descriptions = [
        highdicom.seg.SegmentDescription(
            number, name, organ, liver, "MANUAL", display_color=highdicom.color.CIELabColor.from_rgb(*color)
        )
        for number, (name, (color, _)) in enumerate(masks.items(), 1)
    ]
    for source in sources:
        source.update({"PatientSex": "O", "AccessionNumber": "", "StudyID": "1", "StudyTime": "", "SliceThickness": 3})
    pixels = np.stack([mask for _, mask in masks.values()], -1).astype(np.uint8)
    names = uid.generate_uid(), 7, uid.generate_uid(), 1, "Test", "Test", "1", "1"
    return highdicom.seg.Segmentation(sources, pixels, "BINARY", descriptions, *names)
