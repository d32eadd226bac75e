"""From DICOM files to frames: single pictures, each with its place in the patient and its own attributes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from cascadewarp.errors import InputError
from cascadewarp.files.limits import check_size

PIXEL_DATA = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_UNDEFINED_LENGTH = 0xFFFFFFFF
_MOSAIC_COUNT = 0x0019100A  # private to Siemens


@dataclass(frozen=True, eq=False)
class Frame:
    """One picture of a file. `own` holds the attributes in which it differs from the file's header."""

    header: Dataset
    index: int = 0  # among the frames of the file
    own: dict[str, Any] = field(default_factory=dict)
    tile: tuple[slice, slice] | None = None  # its rows and columns in a mosaic

    def get(self, keyword: str, default: Any = None) -> Any:
        value = self.own[keyword] if keyword in self.own else self.header.get(keyword)
        return default if value is None or (isinstance(value, str) and not value) else value

    @cached_property
    def shape(self) -> tuple[int, int]:
        return self.get("Rows"), self.get("Columns")

    @cached_property
    def corner_mm(self) -> np.ndarray:
        """The center of the first pixel, in LPS."""
        return np.array(self.get("ImagePositionPatient", (0, 0, 0)), float)

    @cached_property
    def steps_mm(self) -> np.ndarray:
        """The way to the next column and to the next row, ``(2, 3)`` in LPS."""
        cosines = np.array(self.get("ImageOrientationPatient", (1, 0, 0, 0, 1, 0)), float).reshape(2, 3)
        spacing_mm = np.array(self.get("PixelSpacing", (1, 1)), float)[::-1, None]  # stored with the rows' first
        return cosines / np.linalg.norm(cosines, axis=1, keepdims=True) * np.where(spacing_mm > 0, spacing_mm, 1)

    @cached_property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.steps_mm)
        return normal / np.linalg.norm(normal)

    @property
    def is_placed(self) -> bool:
        return self.get("ImagePositionPatient") is not None

    def placed(self, corner_mm: np.ndarray) -> "Frame":
        return replace(self, own=self.own | {"ImagePositionPatient": corner_mm})


@contextmanager
def quietly() -> Iterator[None]:
    """pydicom's warnings quote the file's fields, which may name the patient."""
    with warnings.catch_warnings(action="ignore"):
        yield


def read_file_header(path: Path) -> Dataset | None:
    """A DICOM file, with its long values left on disk. None for any other file, and EOFError for a cut one."""
    with path.open("rb") as file:
        start = file.read(132)
    marked = start[128:] == b"DICM"
    if not marked and len(start) < 132 and path.suffix.lower() == ".dcm":
        raise EOFError
    if not marked and start[:2] not in (b"\2\0", b"\x08\0"):  # old archives leave out the preamble
        return None
    try:
        header = pydicom.dcmread(path, defer_size=4096, force=True)
    except MemoryError:
        raise
    except Exception as error:  # what pydicom raises depends on where the cut is
        if marked:
            raise EOFError from error
        return None
    if not marked and "SOPClassUID" not in header and not has_pixels(header):
        return None
    if "TransferSyntaxUID" not in header.file_meta:
        implicit = header.original_encoding[0]
        header.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
    if _is_cut(header, path):
        raise EOFError
    return header


def has_pixels(header: Dataset) -> bool:
    return any(keyword in header for keyword in PIXEL_DATA)


def frames_of(header: Dataset, name: str) -> list[Frame]:
    """The frames of one file, in the order in which they are stored."""
    whole = Frame(header)
    count = int(whole.get("NumberOfFrames", 1)) or 1
    check_size((*whole.shape[::-1], count), whole.get("SamplesPerPixel", 1), name)
    if "PerFrameFunctionalGroupsSequence" in header:
        shared = _flattened((header.get("SharedFunctionalGroupsSequence") or [Dataset()])[0])
        groups = header.PerFrameFunctionalGroupsSequence
        if len(groups) != count:
            raise EOFError
        return [Frame(header, index, shared | _flattened(group)) for index, group in enumerate(groups)]
    if "MOSAIC" in whole.get("ImageType", ()):
        return _mosaic_frames(whole, name)
    if count == 1:
        return [whole]
    if detectors := header.get("DetectorInformationSequence"):  # where a SPECT volume states its place
        whole = Frame(header, own={element.keyword: element.value for element in detectors[0]})
    frames = [replace(whole, index=index) for index in range(count)]
    if (offsets_mm := _plane_offsets_mm(whole, count)) is None:
        return [replace(frame, own={"ImagePositionPatient": None}) for frame in frames]
    return [frame.placed(whole.corner_mm + mm * whole.normal) for frame, mm in zip(frames, offsets_mm, strict=True)]


def _is_cut(header: Dataset, path: Path) -> bool:
    if header.keys() and not header.file_meta.TransferSyntaxUID.is_deflated:
        last = header.get_item(max(header.keys()), keep_deferred=True)
        end = (
            last.value_tell + last.length
            if isinstance(last, RawDataElement) and last.length != _UNDEFINED_LENGTH
            else 0
        )
        if end > path.stat().st_size:
            return True
    if has_pixels(header):
        return False
    kind = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
    return not kind or "Image Storage" in kind.name  # contours, plans and directories have no pixels


def _flattened(groups: Dataset) -> dict[str, Any]:
    """The attributes within the functional groups of an enhanced file. Private groups repeat them in other senses."""
    macros = [group.value[0] for group in groups if group.VR == "SQ" and group.value and not group.is_private]
    return {element.keyword: element.value for macro in macros for element in macro}


def _plane_offsets_mm(whole: Frame, count: int) -> np.ndarray | None:
    """How far along the normal each frame lies, in a file from before functional groups."""
    if (offsets := whole.get("GridFrameOffsetVector")) is not None:
        return np.array(offsets, float) - float(offsets[0])  # a dose may count from its first plane, or from z = 0
    is_nuclear = whole.get("Modality") == "NM"
    if "FrameTime" in whole.header or (is_nuclear and "RECON TOMO" not in whole.get("ImageType", ())):
        return None
    step_mm = float(whole.get("SpacingBetweenSlices", 0) or whole.get("SliceThickness", 0))
    # Only nuclear medicine gives the sign a meaning.
    return np.arange(count) * (step_mm if is_nuclear else abs(step_mm)) if step_mm else None


def _mosaic_frames(whole: Frame, name: str) -> list[Frame]:
    """The slices that Siemens tiles into one picture, whose stated corner is that of a slice as large as the whole."""
    from nibabel.nicom import csareader

    private = csareader.get_csa_header(whole.header)
    count = private and csareader.get_n_mosaic(private)
    if not count and _MOSAIC_COUNT in whole.header:
        count = whole.header[_MOSAIC_COUNT].value
        count = int.from_bytes(count, "little") if isinstance(count, bytes) else count
    step_mm = abs(float(whole.get("SpacingBetweenSlices", 0) or whole.get("SliceThickness", 0)))
    if not count or not step_mm:
        raise InputError(f"{name} is a Siemens mosaic without its layout; export it again with its private fields.")
    stated_normal = csareader.get_slice_normal(private) if private else None
    if stated_normal is not None and stated_normal @ whole.normal < 0:
        step_mm = -step_mm
    side = int(np.ceil(np.sqrt(count)))
    rows, columns = (length // side for length in whole.shape)
    corner_mm = whole.corner_mm + np.subtract(whole.shape, (rows, columns))[::-1] / 2 @ whole.steps_mm
    frames = []
    for index in range(count):
        down, across = divmod(index, side)
        tile = slice(down * rows, (down + 1) * rows), slice(across * columns, (across + 1) * columns)
        frame = Frame(whole.header, own={"Rows": rows, "Columns": columns}, tile=tile)
        frames.append(frame.placed(corner_mm + index * step_mm * whole.normal))
    return frames
