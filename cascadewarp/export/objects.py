"""What all exported objects share: the patient and study of the fixed series, new UIDs, and references."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, Sequence, uid
from pydicom.dataset import FileMetaDataset
from pydicom.valuerep import PersonName, format_number_as_ds

from cascadewarp import __version__
from cascadewarp.files.dicom.frames import Frame

RESEARCH = "For research only, not for clinical use"
EQUIPMENT = {
    "Manufacturer": "CascadeWarp",
    "ManufacturerModelName": "CascadeWarp",
    "DeviceSerialNumber": "0",
    "SoftwareVersions": __version__,
}
# These must be present, if only empty.
_PATIENT_AND_STUDY = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyInstanceUID",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
)
_IF_STATED = (
    "IssuerOfPatientID",
    "IssuerOfPatientIDQualifiersSequence",
    "IssuerOfAccessionNumberSequence",
    "StudyDescription",
    "PatientAge",
    "PatientSize",
    "PatientWeight",
)


@dataclass(frozen=True)
class Series:
    """A source: its frames in order along their normal, and the image that they are read as."""

    frames: list[Frame]
    image: sitk.Image

    @property
    def first(self) -> Frame:
        return self.frames[0]

    def references(self) -> list[Dataset]:
        """One for each of its files."""
        return [reference(header) for header in {id(each.header): each.header for each in self.frames}.values()]

    def nearest_frames(self, points_mm: np.ndarray) -> list[Frame]:
        places_mm = np.array([frame.corner_mm for frame in self.frames]) @ self.first.normal
        return [self.frames[np.abs(places_mm - place_mm).argmin()] for place_mm in points_mm @ self.first.normal]


def item(**attributes: Any) -> Dataset:
    made = Dataset()
    for keyword, value in attributes.items():
        setattr(made, keyword, value)
    return made


def code(value: str, meaning: str, scheme: str = "DCM") -> list[Dataset]:
    return [item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def decimals(values: Any) -> list[str]:
    """As decimal strings, which may have 16 characters."""
    return [format_number_as_ds(round(float(value), 10) + 0.0) for value in np.ravel(values)]


def short_text(text: str) -> str:
    """A user's name for something, as DICOM can hold it: 64 bytes on one line, in which a backslash would divide."""
    return " ".join(text.replace("\\", "/").split()).encode(errors="replace")[:64].decode(errors="ignore")


def reference(header: Dataset) -> Dataset:
    return item(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID)


def frame_reference(frame: Frame) -> Dataset:
    made = reference(frame.header)
    if int(frame.get("NumberOfFrames", 1)) > 1:
        made.ReferencedFrameNumber = frame.index + 1
    return made


def copied(value: Any) -> Any:
    """A value without private elements, and with its text decoded, so that it can go into another character set."""
    if isinstance(value, Dataset):
        return item(**{element.keyword: copied(element.value) for element in value if element.keyword})
    if isinstance(value, list | Sequence):
        return [copied(each) for each in value]
    return str(value) if isinstance(value, PersonName) else value


def copy_attributes(target: Dataset, source: Frame, always: Iterable[str] = (), if_stated: Iterable[str] = ()) -> None:
    for keyword in (*always, *(keyword for keyword in if_stated if source.get(keyword) is not None)):
        setattr(target, keyword, copied(source.get(keyword)))


def in_study(fixed: Series) -> Dataset:
    made = item(SpecificCharacterSet="ISO_IR 192")
    copy_attributes(made, fixed.first, _PATIENT_AND_STUDY, _IF_STATED)
    if fixed.image.GetDimension() == 3:
        copy_attributes(made, fixed.first, ("FrameOfReferenceUID", "PositionReferenceIndicator"))
    return made


def new_object(fixed: Series, sop_class: str, modality: str, number: int, title: str) -> Dataset:
    """The first instance of a new series in the study and frame of reference of `fixed`."""
    made, now = in_study(fixed), datetime.now()
    made.update(item(**EQUIPMENT))
    made.SOPClassUID, made.SOPInstanceUID, made.InstanceNumber = sop_class, new_uid(), 1
    made.Modality, made.SeriesInstanceUID, made.SeriesNumber = modality, new_uid(), number
    made.SeriesDescription = series_description(title)
    made.SeriesDate = made.InstanceCreationDate = now.strftime("%Y%m%d")
    made.SeriesTime = made.InstanceCreationTime = now.strftime("%H%M%S")
    made.file_meta = FileMetaDataset()
    made.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return made


def series_description(title: str) -> str:
    return f"{title} (CascadeWarp, research only)"


def new_uid() -> uid.UID:
    return uid.generate_uid(prefix=None)  # from a UUID, which needs no registered root


def state_content_time(made: Dataset) -> None:
    made.ContentDate, made.ContentTime = made.InstanceCreationDate, made.InstanceCreationTime


def state_laterality(made: Dataset, fixed: Series) -> None:
    """Required for a paired part of the body, and forbidden for any other; so the part is left unnamed."""
    made.Laterality = fixed.first.get("Laterality")


def set_pixels(made: Dataset, stored: np.ndarray) -> None:
    made.Rows, made.Columns = stored.shape[-2:]
    made.SamplesPerPixel, made.PhotometricInterpretation = 1, "MONOCHROME2"
    made.BitsAllocated = made.BitsStored = 8 * stored.itemsize
    made.HighBit, made.PixelRepresentation = made.BitsStored - 1, int(stored.dtype.kind == "i")
    made.add_new("PixelData", "OW", stored.tobytes())


def save(made: Dataset, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    made.file_meta.MediaStorageSOPInstanceUID = made.SOPInstanceUID
    made.save_as(path, enforce_file_format=True)
