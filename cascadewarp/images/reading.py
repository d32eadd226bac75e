"""From what the user gave to a scalar 2D or 3D image, or to a sentence on why not."""

import gzip
import math
import os
import zlib
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from cascadewarp.errors import InputError

ImageSource = str | os.PathLike[str] | sitk.Image

MAX_VALUES = {2: 400_000_000, 3: 1_500_000_000}  # pixels times channels
MIN_SIDE = {2: 16, 3: 4}
_SERIES_DESCRIPTION = "0008|103e"


def read_image(source: ImageSource, role: str) -> sitk.Image:
    """`role` names the input in messages. A single slice becomes 2D, colour becomes grey, and alpha is ignored."""
    name = f"The {role}" if isinstance(source, sitk.Image) else f"The {role} {os.fspath(source)}"
    image = source if isinstance(source, sitk.Image) else _read_path(Path(source), name)
    _check_size(image.GetSize(), image.GetNumberOfComponentsPerPixel(), name)
    while image.GetDimension() > 2 and 1 in image.GetSize():
        axis = max(axis for axis, size in enumerate(image.GetSize()) if size == 1)
        image = image[tuple(0 if other == axis else slice(None) for other in range(image.GetDimension()))]
    if min(image.GetSize()) < MIN_SIDE[image.GetDimension()]:
        raise InputError(f"{name} is only {_spell(image.GetSize())} pixels; pick a whole radiograph or volume.")
    return _grey(image, name)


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
    except (RuntimeError, EOFError, OSError, zlib.error) as error:
        raise InputError(f"{name} is damaged, incomplete or not an image; export it again.") from error


def _read_header(path: str | Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _read_file(path: Path, name: str) -> sitk.Image:
    reader = _read_header(path)
    _check_size(reader.GetSize(), reader.GetNumberOfComponents(), name)
    if path.name.lower().endswith((".nii", ".nii.gz")):  # ITK fills the rest of a cut NIfTI file with zeros
        bits = math.prod(reader.GetSize()) * int(reader.GetMetaData("bitpix"))
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            file.seek(int(float(reader.GetMetaData("vox_offset"))) + bits // 8 - 1)
            if not file.read(1):
                raise EOFError
    if path.suffix.lower() in (".jpg", ".jpeg"):  # and of a cut JPEG file with grey
        content = path.read_bytes()
        if content.rfind(b"\xff\xd9") < content.find(b"\xff\xda", max(0, content.rfind(b"\xff\xd8\xff"))):
            raise EOFError
    return reader.Execute()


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
    return sitk.ReadImage(series[0])


def _check_size(size: tuple[int, ...], channels: int, name: str) -> None:
    dimension = max(2, sum(side > 1 for side in size))
    if dimension > 3:
        raise InputError(f"{name} has {dimension} dimensions; save the one frame to register as a volume.")
    if math.prod(size) * channels > MAX_VALUES[dimension]:
        limit = f"{MAX_VALUES[dimension] // 10**6} million"
        raise InputError(f"{name} is {_spell(size)}, past the limit of {limit} values; crop or downsample it.")


def _grey(image: sitk.Image, name: str) -> sitk.Image:
    channels = image.GetNumberOfComponentsPerPixel()
    if channels > 4 or "complex" in image.GetPixelIDTypeAsString():
        raise InputError(f"{name} is neither a grey nor a colour image; pick one with one value per pixel.")
    if "vector" not in image.GetPixelIDTypeAsString():
        return image
    if channels < 3:
        return sitk.VectorIndexSelectionCast(image, 0)
    colour = sitk.GetArrayViewFromImage(image)
    mean = (colour[..., 0].astype(np.float32) + colour[..., 1] + colour[..., 2]) / 3
    grey = sitk.GetImageFromArray((mean if colour.dtype.kind == "f" else mean.round()).astype(colour.dtype), False)
    grey.CopyInformation(image)
    return grey


def _spell(size: tuple[int, ...]) -> str:
    return " x ".join(map(str, size))
