"""What an image's DICOM tags say of it. Readers leave them in the image's metadata, under ITK's keys."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import SimpleITK as sitk

TAGS = {
    "Modality": "0008|0060",
    "StudyDate": "0008|0020",
    "AcquisitionDate": "0008|0022",
    "PatientID": "0010|0020",
    "BodyPartExamined": "0018|0015",
    "FrameOfReferenceUID": "0020|0052",
    "Units": "0054|1001",
}
NOTES_KEY = "cascadewarp|notes"  # a reader's sentences for the user, one to a line
# What anonymizers write for every patient alike. With a number, as in ANON17, it is a pseudonym.
_NO_IDENTIFIER = re.compile(r"(anon|anonym[a-z]*|unknown|none|null|na|removed|deidentified|no|x+)?(patient)?(id)?")


@dataclass(frozen=True)
class Header:
    """Each is None where the file does not say."""

    modality: str | None = None  # DICOM's code, such as CT, MR or PT
    units: str | None = None
    body_part: str | None = None
    frame_of_reference: str | None = None
    acquired: date | None = None
    patient_key: str | None = None  # equal for equal identifiers; never written anywhere
    notes: tuple[str, ...] = ()


def read_header(image: sitk.Image) -> Header:
    def text(key: str) -> str | None:
        return image.GetMetaData(key).strip("\0 ") or None if image.HasMetaDataKey(key) else None

    tags = {keyword: text(key) for keyword, key in TAGS.items()}
    patient_id = None if _is_placeholder(tags["PatientID"] or "") else tags["PatientID"]
    return Header(
        modality=tags["Modality"],
        units=tags["Units"],
        body_part=tags["BodyPartExamined"],
        frame_of_reference=tags["FrameOfReferenceUID"],
        acquired=_date(tags["AcquisitionDate"]) or _date(tags["StudyDate"]),
        patient_key=patient_id and hashlib.sha256(patient_id.encode(errors="replace")).hexdigest(),
        notes=tuple((text(NOTES_KEY) or "").splitlines()),
    )


def add_note(image: sitk.Image, note: str) -> None:
    """Leaves a sentence for the user, of which the image is the subject: "has 1 missing slice."."""
    image.SetMetaData(NOTES_KEY, "\n".join([*read_header(image).notes, note]))


def copy_header(source: sitk.Image, target: sitk.Image) -> sitk.Image:
    """`target` with the tags and notes of `source`, which ITK's filters drop."""
    for key in (*TAGS.values(), NOTES_KEY):
        if source.HasMetaDataKey(key):
            target.SetMetaData(key, source.GetMetaData(key))
    return target


def _is_placeholder(patient_id: str) -> bool:
    return bool(_NO_IDENTIFIER.fullmatch(re.sub(r"[\W_0]", "", patient_id.lower())))


def _date(text: str | None) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(text or "")
    return None
