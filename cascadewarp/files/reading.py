"""From what the user gave to a scalar 2D or 3D image, or to a sentence on why not."""

import os
import re
from functools import reduce
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from cascadewarp.errors import InputError
from cascadewarp.files.formats import PICTURE_SUFFIXES, read_path
from cascadewarp.files.limits import check_size, spell_size

ImageSource = str | os.PathLike[str] | sitk.Image

MIN_SIDE = {2: 16, 3: 4}
_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)  # a mean would merge red and green labels
_SEGMENT_TAGS = re.compile(r"Segment\d+_\w+|Segmentation_(Master|Source)Representation")
_SEQUENCE_TAGS = ("axis 0 index type", "axis 3 index type")  # in a .seq.nrrd, of older and of newer Slicers


def read_image(source: ImageSource, role: str) -> sitk.Image:
    """`role` names the input in messages. A single slice becomes 2D, color becomes gray, and alpha is ignored."""
    stored, name = _read_stored(source, role)
    image = _scalar(stored, 2, name)
    if min(image.GetSize()) < MIN_SIDE[image.GetDimension()]:
        raise InputError(f"{name} is only {spell_size(image.GetSize())} pixels; pick a whole radiograph or volume.")
    return image


def read_overlay(source: ImageSource, image: sitk.Image, role: str) -> sitk.Image:
    """A mask or label map for `image`. Where the segments of a segmentation overlap, the highest value counts."""
    return reduce(sitk.Maximum, read_layers(source, image, role)[0])


def read_layers(source: ImageSource, image: sitk.Image, role: str) -> tuple[list[sitk.Image], dict[str, str]]:
    """The scalar layers of what lies with `image`, and for a Slicer segmentation the tags that describe its segments.

    Picture files have no geometry to trust, so they are stretched over `image`.
    """
    stored, name = _read_stored(source, role)
    tags = {key: stored.GetMetaData(key) for key in stored.GetMetaDataKeys() if _SEGMENT_TAGS.fullmatch(key)}
    layers = [_scalar(layer, image.GetDimension(), name) for layer in (_channels(stored) if tags else [stored])]
    if layers[0].GetDimension() != image.GetDimension():
        raise InputError(f"{name} is {layers[0].GetDimension()}D but its image is not; pick one that matches.")
    if is_picture_file(source):
        _stretch(layers[0], image)
    return layers, tags


def read_phases(source: ImageSource, role: str) -> list[sitk.Image]:
    """The volumes of a 4D image or a Slicer sequence, in order."""
    stored, name = _read_stored(source, role)
    if not _has_phases(stored):
        raise InputError(f"{name} holds one image only; name a 4D file, or a file for each phase.")
    if stored.GetNumberOfComponentsPerPixel() > 1:
        return _channels(stored)
    stored = _squeezed(stored, 4)
    return [stored[:, :, :, phase] for phase in range(stored.GetSize()[3])]


def is_picture_file(source: ImageSource) -> bool:
    return not isinstance(source, sitk.Image) and Path(source).suffix.lower() in PICTURE_SUFFIXES


def _read_stored(source: ImageSource, role: str) -> tuple[sitk.Image, str]:
    """The image with all its dimensions and channels, and its name in messages."""
    if isinstance(source, sitk.Image):
        check_size(source.GetSize(), source.GetNumberOfComponentsPerPixel(), f"The {role}")
        return source, f"The {role}"
    name = f"The {role} {os.fspath(source)}"
    return read_path(Path(source), name), name


def _has_phases(image: sitk.Image) -> bool:
    """ITK reads a list of volumes as the channels of one, and three of them would pass for color."""
    sides = sum(side > 1 for side in image.GetSize())
    if image.GetNumberOfComponentsPerPixel() == 1:
        return sides > 3
    could_be_color = sides < 3 or image.GetPixelID() == sitk.sitkVectorUInt8
    return not could_be_color or any(map(image.HasMetaDataKey, _SEQUENCE_TAGS))


def _scalar(image: sitk.Image, least_dimension: int, name: str) -> sitk.Image:
    if _has_phases(image):
        raise InputError(f"{name} holds several volumes; save one of them, or use `cascadewarp phases` for a 4D scan.")
    if image.GetNumberOfComponentsPerPixel() > 4 or "complex" in image.GetPixelIDTypeAsString():
        raise InputError(f"{name} is neither a gray nor a color image; pick one with one value per pixel.")
    return _gray(_squeezed(image, least_dimension))


def _squeezed(image: sitk.Image, least_dimension: int) -> sitk.Image:
    """Without the axes of length 1, the last first."""
    for axis in reversed(range(image.GetDimension())):
        if image.GetDimension() > least_dimension and image.GetSize()[axis] == 1:
            image = image[tuple(0 if other == axis else slice(None) for other in range(image.GetDimension()))]
    return image


def _channels(image: sitk.Image) -> list[sitk.Image]:
    if "vector" not in image.GetPixelIDTypeAsString():
        return [image]
    return [sitk.VectorIndexSelectionCast(image, index) for index in range(image.GetNumberOfComponentsPerPixel())]


def _gray(image: sitk.Image) -> sitk.Image:
    if image.GetNumberOfComponentsPerPixel() < 3:
        return _channels(image)[0]
    color = sitk.GetArrayViewFromImage(image)
    values = color[..., :3] @ _LUMINANCE
    if color.dtype.kind != "f":
        values = values.round()
    gray = sitk.GetImageFromArray(values.astype(color.dtype), isVector=False)
    gray.CopyInformation(image)
    return gray


def _stretch(overlay: sitk.Image, image: sitk.Image) -> None:
    spacing = np.multiply(image.GetSpacing(), image.GetSize()) / overlay.GetSize()
    overlay.SetSpacing(spacing.tolist())
    overlay.SetDirection(image.GetDirection())
    overlay.SetOrigin(image.TransformContinuousIndexToPhysicalPoint((spacing / image.GetSpacing() - 1) / 2))
