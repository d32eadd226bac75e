"""What Slicer knows of a volume's DICOM origin. Patient fields go to the engine, and never into the scene or a log."""

import functools
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path

import slicer

from cascadewarp.files.header import TAGS

_MR_KEYWORDS = "RepetitionTime", "EchoTime", "InversionTime", "ScanningSequence", "ContrastBolusAgent"
_LONG_REPETITION_MS, _LONG_ECHO_MS, _FLAIR_INVERSION_MS = 1500, 45, 1500


def sourceFiles(volume: slicer.vtkMRMLVolumeNode) -> list[Path]:
    """The DICOM files that the volume was loaded from, through the database or directly, if they are still there."""
    return [Path(name) for name in dict.fromkeys(_fileNames(volume))] if _firstFile(volume) else []


def tags(volume: slicer.vtkMRMLVolumeNode) -> dict[str, str]:
    """The texts that the engine reads from a header, by keyword: from the files, or else from the subject hierarchy."""
    found = _ofFirstFile(volume, tuple(TAGS)) or _hierarchyTags(volume)
    return {keyword: text for keyword, text in found.items() if text}


def acquired(volume: slicer.vtkMRMLVolumeNode) -> date | None:
    found = tags(volume)
    with suppress(ValueError):
        return date.fromisoformat(found.get("AcquisitionDate") or found.get("StudyDate", ""))
    return None


def contrast(volume: slicer.vtkMRMLVolumeNode) -> tuple[object, ...] | None:
    """Equal for series that show tissues alike, such as two FLAIR scans. None where the headers do not tell."""
    modality = tags(volume).get("Modality")
    if modality != "MR":
        return (modality,) if modality else None
    found = _ofFirstFile(volume, _MR_KEYWORDS)
    with suppress(KeyError, ValueError):
        inversionMs = float(found["InversionTime"] or 0)
        isT1 = float(found["RepetitionTime"]) < _LONG_REPETITION_MS or 0 < inversionMs < _FLAIR_INVERSION_MS
        timing = isT1, float(found["EchoTime"]) > _LONG_ECHO_MS, inversionMs >= _FLAIR_INVERSION_MS
        return modality, *timing, "EP" in found["ScanningSequence"], bool(found["ContrastBolusAgent"])
    return None


def _fileNames(volume: slicer.vtkMRMLVolumeNode) -> Iterator[str]:
    """One by one, since each is a query of the database."""
    database, storage = getattr(slicer, "dicomDatabase", None), volume.GetStorageNode()
    if (uids := volume.GetAttribute("DICOM.instanceUIDs")) and database is not None and database.isOpen:
        yield from filter(None, map(database.fileForInstance, uids.split()))
    elif storage is not None:
        yield from filter(None, [storage.GetFileName()])
        yield from filter(None, map(storage.GetNthFileName, range(storage.GetNumberOfFileNames())))


def _firstFile(volume: slicer.vtkMRMLVolumeNode) -> Path | None:
    from pydicom.misc import is_dicom  # not at the top, which would slow the start of Slicer

    file = next(map(Path, _fileNames(volume)), None)
    return file if file is not None and file.is_file() and is_dicom(file) else None


def _ofFirstFile(volume: slicer.vtkMRMLVolumeNode, keywords: tuple[str, ...]) -> dict[str, str]:
    file = _firstFile(volume)
    return _fileTags(file, file.stat().st_mtime_ns, keywords) if file else {}


@functools.lru_cache(maxsize=128)
def _fileTags(path: Path, _modified: int, keywords: tuple[str, ...]) -> dict[str, str]:
    import pydicom

    header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=list(keywords))
    return {keyword: str(header.get(keyword) or "") for keyword in keywords}


def _hierarchyTags(volume: slicer.vtkMRMLVolumeNode) -> dict[str, str]:
    """A saved scene keeps these. A volume that is merely filed in a study has none."""
    if volume.GetScene() is None or not volume.GetAttribute("DICOM.instanceUIDs"):
        return {}
    hierarchy, found = volume.GetScene().GetSubjectHierarchyNode(), dict.fromkeys(TAGS, "")
    item = hierarchy.GetItemByDataNode(volume)
    while item and item != hierarchy.GetSceneItemID():
        for keyword in TAGS:
            found[keyword] = found[keyword] or hierarchy.GetItemAttribute(item, f"DICOM.{keyword}")
        item = hierarchy.GetItemParent(item)
    return found
