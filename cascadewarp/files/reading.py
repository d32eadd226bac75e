"""From what the user gave to a scalar 2D or 3D image, or to a sentence on why not."""

import math
import os
import re
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from cascadewarp.errors import InputError
from cascadewarp.files.choice import stored_path
from cascadewarp.files.formats import (
    PICTURE_SUFFIXES,
    channels_of,
    explaining_faults,
    has_phases,
    is_dicom,
    read_path,
    squeezed,
    volumes_of,
)
from cascadewarp.files.header import NOTES_KEY, copy_header, read_header
from cascadewarp.files.intensity import LUMINANCE
from cascadewarp.files.limits import check_size, spell_size

if TYPE_CHECKING:
    from cascadewarp.files.dicom.structures import Structures

ImageSource = str | os.PathLike[str] | sitk.Image

MIN_SIDE = {2: 16, 3: 4}
_SEGMENT_TAGS = re.compile(r"Segment\d+_\w+|Segmentation_(Master|Source)Representation")


def read_image(source: ImageSource, role: str = "image") -> sitk.Image:
    """An image as CascadeWarp registers it: in the patient's LPS millimeters, and in the units of its header.

    A single slice becomes 2D, color becomes gray, and alpha is ignored. A path that ends in ``#2`` chooses the second
    volume of a study or a 4D file. `role` names the input in messages.
    """
    stored, name = _read_stored(source, role)
    image = _scalar(stored, 2, name)
    if min(image.GetSize()) < MIN_SIDE[image.GetDimension()]:
        raise InputError(f"{name} is only {spell_size(image.GetSize())} pixels; pick a whole radiograph or volume.")
    return image


def read_overlay(source: ImageSource, image: sitk.Image, role: str) -> sitk.Image:
    """A mask or label map for `image`. Where the segments of a segmentation overlap, the highest value counts."""
    if (structures := structures_in(source, image)) is None:
        return reduce(sitk.Maximum, read_layers(source, image, role)[0])
    overlay = sitk.Image(image.GetSize(), sitk.sitkUInt16)
    overlay.CopyInformation(image)
    for number, segment in enumerate(structures.segments, 1):
        mask = sitk.Resample(segment.layer, image, sitk.Transform(), sitk.sitkNearestNeighbor, 0, sitk.sitkUInt16)
        overlay = sitk.Maximum(overlay, mask * number)
    return overlay


def structures_in(source: ImageSource, image: sitk.Image) -> "Structures | None":
    """The content of an RT Structure Set or DICOM SEG that lies with `image`; None for any other source."""
    if isinstance(source, sitk.Image) or not (path := Path(source)).is_file():
        return None
    with explaining_faults(str(path)):
        if not is_dicom(path, str(path)):
            return None
    from cascadewarp.files.dicom.structures import holds_structures, read_structures  # slow to import

    return read_structures(path, image) if holds_structures(path) else None


def read_layers(source: ImageSource, image: sitk.Image, role: str) -> tuple[list[sitk.Image], dict[str, str]]:
    """The scalar layers of what lies with `image`, and for a Slicer segmentation the tags that describe its segments.

    Picture files have no geometry to trust, so they are stretched over `image`.
    """
    stored, name = _read_stored(source, role)
    tags = {key: stored.GetMetaData(key) for key in stored.GetMetaDataKeys() if _SEGMENT_TAGS.fullmatch(key)}
    layers = [_scalar(layer, image.GetDimension(), name) for layer in (channels_of(stored) if tags else [stored])]
    if layers[0].GetDimension() != image.GetDimension():
        raise InputError(f"{name} is {layers[0].GetDimension()}D but its image is not; pick one that matches.")
    if is_picture_file(source):
        _stretch(layers[0], image)
    return layers, tags


def read_phases(source: ImageSource, role: str) -> list[sitk.Image]:
    """The volumes of a 4D image, a Slicer sequence or a DICOM folder, in order."""
    name = name_of(source, role)
    with explaining_faults(name):
        if not isinstance(source, sitk.Image) and is_dicom(stored_path(Path(source)), name):
            from cascadewarp.files.dicom.series import Contents

            volumes = Contents.of_path(stored_path(Path(source)), name).phases()
        else:
            volumes = volumes_of(_read_stored(source, role)[0])
    if len(volumes) == 1:
        raise InputError(f"{name} holds one image only; name a 4D file, or a file for each phase.")
    return volumes


def name_of(source: ImageSource, role: str) -> str:
    """How a message about an input begins."""
    return f"The {role}" if isinstance(source, sitk.Image) else f"The {role} {os.fspath(source)}"


def is_picture_file(source: ImageSource) -> bool:
    return not isinstance(source, sitk.Image) and Path(source).suffix.lower() in PICTURE_SUFFIXES


def _read_stored(source: ImageSource, role: str) -> tuple[sitk.Image, str]:
    """The image with all its dimensions and channels, and its name in messages."""
    name = name_of(source, role)
    if isinstance(source, sitk.Image):
        check_size(source.GetSize(), source.GetNumberOfComponentsPerPixel(), name)
        return source, name
    image = read_path(Path(source), name)
    if notes := read_header(image).notes:  # they go into reports, so they name no path
        image.SetMetaData(NOTES_KEY, "\n".join(note if note[0].isupper() else f"The {role} {note}" for note in notes))
    return image, name


def _scalar(image: sitk.Image, least_dimension: int, name: str) -> sitk.Image:
    if has_phases(image):
        count = math.prod(image.GetSize()[3:]) * image.GetNumberOfComponentsPerPixel()
        remedy = "add one number to its path, or use `cascadewarp phases` for a 4D scan"
        raise InputError(f"{name} holds several volumes, #1 to #{count}; {remedy}.")
    if image.GetNumberOfComponentsPerPixel() > 4 or "complex" in image.GetPixelIDTypeAsString():
        raise InputError(f"{name} is neither a gray nor a color image; pick one with one value per pixel.")
    scalar = _gray(squeezed(image, least_dimension))
    return scalar if scalar is image else copy_header(image, scalar)


def _gray(image: sitk.Image) -> sitk.Image:
    if image.GetNumberOfComponentsPerPixel() < 3:
        return channels_of(image)[0]
    color = sitk.GetArrayViewFromImage(image)
    values = color[..., :3] @ LUMINANCE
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
