"""DICOM series, and the faults in DICOM files that ITK overlooks."""

import warnings
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from cascadewarp.errors import InputError
from cascadewarp.files.limits import check_size

_SLICE_TOLERANCE = 0.25  # of the distance between slices; one missing slice puts others off by at least 0.33
_PIXEL_DATA = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_UNDEFINED_LENGTH = 0xFFFFFFFF


def is_cut_dicom(path: Path) -> bool:
    """ITK takes seconds, or forever, to give up on a cut compressed file, and leaves a cut slice out of its series."""
    with path.open("rb") as file:
        start = file.read(132)
    if start[128:] != b"DICM":
        return len(start) < 132 and path.suffix.lower() == ".dcm"
    import pydicom  # slow to import, and other formats do without

    with warnings.catch_warnings(action="ignore"):  # they quote the file's fields
        try:
            dataset = pydicom.dcmread(path)
        except MemoryError:
            raise
        except Exception:  # what pydicom raises depends on where the cut is
            return True
    for keyword in _PIXEL_DATA:
        if isinstance(pixels := dataset.get_item(keyword), pydicom.dataelem.RawDataElement):
            return pixels.length not in (_UNDEFINED_LENGTH, len(pixels.value or b""))
    kind = dataset.file_meta.get("MediaStorageSOPClassUID")
    return not kind or "Image Storage" in kind.name  # contours, plans and directories have no pixels


def read_series(folder: Path, name: str) -> sitk.Image:
    """The one series in `folder`."""
    files = _series_files(folder, name)
    slices = [_read_header(file) for file in files]
    first = slices[0]
    check_size((*first.GetSize(), len(slices)), first.GetNumberOfComponents(), name)
    if len(slices) == 1:
        return first.Execute()
    _check_stack(slices, name)
    # ITK would give every slice the first one's type, though each has a rescale slope of its own.
    mixed = len({header.GetPixelID() for header in slices}) > 1
    return sitk.ReadImage(files, sitk.sitkFloat32 if mixed else sitk.sitkUnknown)


def _series_files(folder: Path, name: str) -> tuple[str, ...]:
    for path in sorted(folder.iterdir()):
        if path.is_file() and not path.name.startswith(".") and is_cut_dicom(path):
            raise InputError(f"{name} holds the damaged or incomplete file {path.name}; copy the series again.")
    series = [
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder), uid)
        for uid in sitk.ImageSeriesReader.GetGDCMSeriesIDs(str(folder))
    ]
    if not series:
        raise InputError(f"{name} is a folder without DICOM images; pick an image file or the folder of one series.")
    if len(series) > 1:
        listed = ", ".join(f"{_description(files[0])!r} ({len(files)} files)" for files in series)
        raise InputError(f"{name} holds several series: {listed}; put the one you mean in a folder of its own.")
    return series[0]


def _read_header(file: str) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(file)
    reader.ReadImageInformation()
    return reader


def _description(file: str) -> str:
    import pydicom  # ITK does not decode the file's character set

    with warnings.catch_warnings(action="ignore"):
        return str(pydicom.dcmread(file, stop_before_pixels=True, force=True).get("SeriesDescription", ""))


def _check_stack(slices: list[sitk.ImageFileReader], name: str) -> None:
    """ITK spreads slices evenly along their normal wherever they really lie, which would distort the patient."""
    directions = np.array([header.GetDirection() for header in slices])
    if np.ptp(directions, axis=0).max() > 0.01 or len({header.GetSize() for header in slices}) > 1:
        raise InputError(f"{name} mixes images of different planes or sizes; keep only the slices of one volume in it.")
    origins_mm = np.array([header.GetOrigin() for header in slices])
    places_mm = (origins_mm - origins_mm[0]) @ directions[0].reshape(3, 3)  # along rows, columns and the normal
    even_mm, step_mm = np.linspace(0, places_mm[-1, 2], len(slices), retstep=True)
    tolerance_mm = _SLICE_TOLERANCE * abs(step_mm)
    if np.diff(np.sort(places_mm[:, 2])).min() <= 0.01 * abs(step_mm):
        raise InputError(
            f"{name} has several images at one position; keep one phase, without copies, or pick one file."
        )
    remedy = "load it through Slicer's DICOM module, which corrects that"
    if np.abs(places_mm[:, 2] - even_mm).max() > tolerance_mm:
        raise InputError(f"{name} has missing or unevenly spaced slices; copy the whole series again, or {remedy}.")
    if np.abs(places_mm[:, :2]).max() > tolerance_mm:
        raise InputError(f"{name} was scanned with a tilted gantry; {remedy}.")
