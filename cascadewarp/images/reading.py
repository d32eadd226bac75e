"""From what the user gave to a scalar 2D or 3D image, or to a sentence on why not."""

import gzip
import math
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image, UnidentifiedImageError

from cascadewarp.errors import InputError

ImageSource = str | os.PathLike[str] | sitk.Image

MAX_VALUES = {2: 150_000_000, 3: 1_500_000_000}  # pixels times channels
MIN_SIDE = {2: 16, 3: 4}
_SERIES_DESCRIPTION = "0008|103e"
_PICTURE_READERS = {"BMP": "BMPImageIO", "JPEG": "JPEGImageIO", "MPO": "JPEGImageIO", "PNG": "PNGImageIO"}
_SLICE_TOLERANCE = 0.25  # of the distance between slices; one missing slice puts others off by at least 0.33


def read_image(source: ImageSource, role: str) -> sitk.Image:
    """`role` names the input in messages. A single slice becomes 2D, color becomes gray, and alpha is ignored."""
    name = f"The {role}" if isinstance(source, sitk.Image) else f"The {role} {os.fspath(source)}"
    image = source if isinstance(source, sitk.Image) else _read_path(Path(source), name)
    _check_size(image.GetSize(), image.GetNumberOfComponentsPerPixel(), name)
    while image.GetDimension() > 2 and 1 in image.GetSize():
        axis = max(axis for axis, size in enumerate(image.GetSize()) if size == 1)
        image = image[tuple(0 if other == axis else slice(None) for other in range(image.GetDimension()))]
    if min(image.GetSize()) < MIN_SIDE[image.GetDimension()]:
        raise InputError(f"{name} is only {_spell(image.GetSize())} pixels; pick a whole radiograph or volume.")
    return _gray(image, name)


def read_overlay(source: ImageSource, image: sitk.Image, role: str) -> sitk.Image:
    """A mask or label map for `image`. Picture files have no geometry to trust, so they are stretched over it."""
    overlay = read_image(source, role)
    if overlay.GetDimension() != image.GetDimension():
        raise InputError(f"The {role} is {overlay.GetDimension()}D but its image is not; pick one that matches.")
    if is_picture_file(source):
        spacing = np.multiply(image.GetSpacing(), image.GetSize()) / overlay.GetSize()
        overlay.SetSpacing(spacing.tolist())
        overlay.SetDirection(image.GetDirection())
        overlay.SetOrigin(image.TransformContinuousIndexToPhysicalPoint((spacing / image.GetSpacing() - 1) / 2))
    return overlay


def is_picture_file(source: ImageSource) -> bool:
    suffixes = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
    return not isinstance(source, sitk.Image) and Path(source).suffix.lower() in suffixes


def _read_path(path: Path, name: str) -> sitk.Image:
    if not path.exists():
        raise InputError(f"{name} does not exist; check its path.")
    try:
        return _read_series(path, name) if path.is_dir() else _read_file(path, name)
    except PermissionError as error:
        raise InputError(f"{name} may not be read; check its permissions.") from error
    except Image.DecompressionBombError as error:
        raise _too_large(f"{name} is", 2) from error
    except (RuntimeError, EOFError, OSError, zlib.error) as error:
        if "allocate memory" in str(error):
            raise MemoryError(f"{name} does not fit in memory; close other programs, or crop it.") from error
        if "orthonormal" in str(error):
            raise InputError(f"{name} has a sheared grid, as from a tilted gantry; resample it.") from error
        raise InputError(f"{name} is damaged, incomplete or not in a known format; export it again.") from error


def _read_header(path: str | Path, image_io: str = "") -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO(image_io)
    reader.ReadImageInformation()
    return reader


def _read_file(path: Path, name: str) -> sitk.Image:
    image_io = ""
    if is_picture_file(path):
        with suppress(UnidentifiedImageError), Image.open(path) as picture:  # ITK knows more kinds of TIFF
            _check_size(picture.size, len(picture.getbands()), name)
            if picture.mode == "LA":  # ITK cannot read gray with alpha
                return sitk.GetImageFromArray(np.asarray(picture.getchannel("L")))
            image_io = _PICTURE_READERS.get(picture.format or "", "")  # downloads often have the wrong ending
            if image_io in ("BMPImageIO", "JPEGImageIO"):  # ITK makes up the rest of a cut one; Pillow raises
                picture.draft(None, (1, 1))
                picture.load()
    reader = _read_header(path, image_io)
    _check_size(reader.GetSize(), reader.GetNumberOfComponents(), name)
    if re.search(r"\.(nii|hdr|img)(\.gz)?$", path.name, re.IGNORECASE) and reader.HasMetaDataKey("bitpix"):
        _check_nifti_is_whole(path, reader)
    return reader.Execute()


def _check_nifti_is_whole(path: Path, header: sitk.ImageFileReader) -> None:
    """ITK fills the rest of a cut NIfTI or Analyze file with zeros."""
    if stem := re.fullmatch(r"(.*)\.hdr(\.gz)?", path.name, re.IGNORECASE):
        voxel_files = f"{stem[1]}.img".lower(), f"{stem[1]}.img.gz".lower()
        path = next((file for file in path.parent.iterdir() if file.name.lower() in voxel_files), path)
    bits = math.prod(header.GetSize()) * int(header.GetMetaData("bitpix"))
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        file.seek(int(float(header.GetMetaData("vox_offset"))) + bits // 8 - 1)
        if not file.read(1):
            raise EOFError


def _read_series(folder: Path, name: str) -> sitk.Image:
    series = [
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder), uid)
        for uid in sitk.ImageSeriesReader.GetGDCMSeriesIDs(str(folder))
    ]
    if not series:
        raise InputError(f"{name} is a folder without DICOM images; pick an image file or the folder of one series.")
    headers = [_read_header(files[0]) for files in series]
    if len(series) > 1:
        titles = (h.GetMetaData(_SERIES_DESCRIPTION) if h.HasMetaDataKey(_SERIES_DESCRIPTION) else "" for h in headers)
        listed = ", ".join(f"{title.strip()!r} ({len(files)} files)" for title, files in zip(titles, series))
        raise InputError(f"{name} holds several series: {listed}; put the one you mean in a folder of its own.")
    if len(series[0]) == 1:
        return headers[0].Execute()
    _check_size((*headers[0].GetSize()[:2], len(series[0])), headers[0].GetNumberOfComponents(), name)
    slices = [_read_header(file) for file in series[0]]
    _check_stack(slices, name)
    # ITK would give every slice the first one's type, though each has a rescale slope of its own.
    mixed = len({header.GetPixelID() for header in slices}) > 1
    return sitk.ReadImage(series[0], sitk.sitkFloat32 if mixed else sitk.sitkUnknown)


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
        raise InputError(f"{name} has several images at one position; keep one phase in it, or pick one file.")
    remedy = "load it through Slicer's DICOM module, which corrects that"
    if np.abs(places_mm[:, 2] - even_mm).max() > tolerance_mm:
        raise InputError(f"{name} has missing or unevenly spaced slices; copy the whole series again, or {remedy}.")
    if np.abs(places_mm[:, :2]).max() > tolerance_mm:
        raise InputError(f"{name} was scanned with a tilted gantry; {remedy}.")


def _check_size(size: tuple[int, ...], channels: int, name: str) -> None:
    dimension = max(2, sum(side > 1 for side in size))
    if dimension > 3:
        raise InputError(f"{name} has {dimension} dimensions; save the one frame to register as a volume.")
    if math.prod(size) * channels > MAX_VALUES[dimension]:
        raise _too_large(f"{name} is {_spell(size)},", dimension)


def _too_large(subject: str, dimension: int) -> InputError:
    limit = f"{MAX_VALUES[dimension] // 10**6} million"
    return InputError(f"{subject} past the limit of {limit} values; crop or downsample it.")


def _gray(image: sitk.Image, name: str) -> sitk.Image:
    channels = image.GetNumberOfComponentsPerPixel()
    if channels > 4 or "complex" in image.GetPixelIDTypeAsString():
        raise InputError(f"{name} is neither a gray nor a color image; pick one with one value per pixel.")
    if "vector" not in image.GetPixelIDTypeAsString():
        return image
    if channels < 3:
        return sitk.VectorIndexSelectionCast(image, 0)
    color = sitk.GetArrayViewFromImage(image)
    mean = (color[..., 0].astype(np.float32) + color[..., 1] + color[..., 2]) / 3
    gray = sitk.GetImageFromArray((mean if color.dtype.kind == "f" else mean.round()).astype(color.dtype), False)
    gray.CopyInformation(image)
    return gray


def _spell(size: tuple[int, ...]) -> str:
    return " x ".join(map(str, size))
