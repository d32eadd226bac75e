"""From a path to the image as it is stored, provided that all of it is there."""

import math
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image, UnidentifiedImageError
from PIL.PngImagePlugin import PngImageFile

from cascadewarp.errors import InputError
from cascadewarp.files.choice import chosen, split_choice
from cascadewarp.files.compression import StreamError
from cascadewarp.files.limits import check_size, too_large
from cascadewarp.files.neuroimaging import NIBABEL_ENDINGS, from_ras, has_sheared_sform, read_with_nibabel
from cascadewarp.files.nifti import is_nifti_2, read_whole_nifti
from cascadewarp.files.paths import itk_path

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".jp2", ".bmp", ".tif", ".tiff", ".gif", ".webp")

# ITK's other readers, such as VTK, GIPL and MRC, make up the rest of a cut file or know no orientation.
_TRUSTED_READERS = {"Nifti", "Nrrd", "Meta", "MINC", "HDF5", "PNG", "JPEG", "JPEG2000", "BMP", "TIFF"}
_PICTURE_READERS = {"BMP", "JPEG", "JPEG2000", "PNG", "TIFF"}  # Pillow and ITK name these alike
_ARCHIVE_ENDINGS = ".zip", ".7z", ".rar", ".tar", ".tgz", ".tar.gz", ".iso"
_GZIP_ENDINGS = ".nii.gz", ".hdr.gz", ".img.gz", ".mnc.gz", ".brik.gz", ".mgz"
_SEQUENCE_TAGS = ("axis 0 index type", "axis 3 index type")  # in a .seq.nrrd, of older and of newer Slicers


def read_path(path: Path, name: str) -> sitk.Image:
    """A file or a DICOM folder, with all its dimensions and channels. Messages begin with `name`."""
    path, number = split_choice(path)
    with explaining_faults(name):
        if is_dicom(path, name):
            from cascadewarp.files.dicom.series import Contents  # slow to import, and other formats do without

            return Contents.of_path(path, name).image(number)
        _check_packing(path, name)
        image = _read_file(path, name)
    return image if number is None else chosen(volumes_of(image), number, name)


def is_dicom(path: Path, name: str) -> bool:
    """Whether `path` is a folder, or a file that begins as DICOM does."""
    if not path.exists():
        raise InputError(f"{name} does not exist; check its path.")
    if path.is_dir():
        return True
    with path.open("rb") as file:
        start = file.read(132)
    if start[128:] == b"DICM":
        return True
    # Old archives leave out the preamble. The voxel file of a pair may begin with anything.
    is_voxel_file = path.suffix.lower() in (".img", ".rec", ".brik")
    return path.suffix.lower() == ".dcm" or (start[:2] in (b"\2\0", b"\x08\0") and not is_voxel_file)


def has_phases(image: sitk.Image) -> bool:
    """ITK reads a list of volumes as the channels of one, and three of them would pass for color."""
    sides = sum(side > 1 for side in image.GetSize())
    if image.GetNumberOfComponentsPerPixel() == 1:
        return sides > 3
    could_be_color = sides < 3 or image.GetPixelID() == sitk.sitkVectorUInt8
    return not could_be_color or any(map(image.HasMetaDataKey, _SEQUENCE_TAGS))


def volumes_of(image: sitk.Image) -> list[sitk.Image]:
    """The phases of a 4D image or a Slicer sequence, in order; else the image alone."""
    if not has_phases(image):
        return [image]
    if image.GetNumberOfComponentsPerPixel() > 1:
        return channels_of(image)
    image = squeezed(image, 4)
    return [image[:, :, :, phase] for phase in range(image.GetSize()[3])]


def squeezed(image: sitk.Image, least_dimension: int) -> sitk.Image:
    """Without the axes of length 1, the last first."""
    for axis in reversed(range(image.GetDimension())):
        if image.GetDimension() > least_dimension and image.GetSize()[axis] == 1:
            image = image[tuple(0 if other == axis else slice(None) for other in range(image.GetDimension()))]
    return image


def channels_of(image: sitk.Image) -> list[sitk.Image]:
    if "vector" not in image.GetPixelIDTypeAsString():
        return [image]
    return [sitk.VectorIndexSelectionCast(image, index) for index in range(image.GetNumberOfComponentsPerPixel())]


@contextmanager
def explaining_faults(name: str) -> Iterator[None]:
    """Turns what the readers raise into a sentence for the user."""
    try:
        yield
    except PermissionError as error:
        raise InputError(f"{name} may not be read; check its permissions.") from error
    except Image.DecompressionBombError as error:
        raise too_large(f"{name} is", 2) from error
    except (RuntimeError, EOFError, OSError, zlib.error, StreamError) as error:
        if "allocate memory" in str(error):
            raise MemoryError(f"{name} does not fit in memory; close other programs, or crop it.") from error
        raise InputError(f"{name} is damaged, incomplete or not in a known format; export it again.") from error


def _check_packing(path: Path, name: str) -> None:
    """Portals deliver archives, and browsers unpack or rename what they download."""
    with path.open("rb") as file:
        start = file.read(4)
    lower, is_gzip = path.name.lower(), start[:3] == b"\x1f\x8b\x08"
    if lower.endswith(_ARCHIVE_ENDINGS):
        raise InputError(f"{name} is an archive; unpack it, and name the image or the study's folder.")
    if is_gzip and not lower.endswith(_GZIP_ENDINGS):
        raise InputError(f"{name} is compressed with gzip; end its name in .nii.gz if it is NIfTI, or else unpack it.")
    if lower.endswith(".nii.gz") and start in (b"\x5c\1\0\0", b"\0\0\1\x5c"):  # a bare header begins with its size
        raise InputError(f"{name} is not compressed; remove .gz from its name.")


def _read_file(path: Path, name: str) -> sitk.Image:
    if path.suffix.lower() in PICTURE_SUFFIXES:
        # ITK knows more kinds of TIFF than Pillow does.
        with suppress(UnidentifiedImageError), warnings.catch_warnings(action="ignore"), Image.open(path) as picture:
            return _read_picture(path, picture, name)
    if NIBABEL_ENDINGS.search(path.name) or is_nifti_2(path) or _is_minc_1(path):
        return read_with_nibabel(path, name)
    try:
        return _read_with_itk(path, name)
    except RuntimeError as error:
        if path.suffix.lower() not in (".mhd", ".nhdr") or "allocate memory" in str(error):
            raise
        raise InputError(f"{name} is damaged, or its voxel file is missing or incomplete; copy both again.") from error


def _read_picture(path: Path, picture: Image.Image, name: str) -> sitk.Image:
    check_size(picture.size, len(picture.getbands()), name)
    kind = "JPEG" if picture.format == "MPO" else picture.format or ""  # downloads often have the wrong ending
    if kind not in _PICTURE_READERS:
        return sitk.GetImageFromArray(np.asarray(picture.convert("L")))
    if picture.mode in ("L", "LA", "I;16") and picture.has_transparency_data:  # ITK cannot read gray with alpha
        return sitk.GetImageFromArray(np.asarray(picture.split()[0]))
    if isinstance(picture, PngImageFile) and picture.tile[0].args == "LA;16B":  # of which Pillow would keep 8 bits
        picture.tile = [picture.tile[0]._replace(args="RGBA")]  # the same four bytes a pixel, left as they are
        return sitk.GetImageFromArray(np.asarray(picture).view(">u2")[..., 0].astype(np.uint16))
    if kind in ("BMP", "JPEG"):  # ITK makes up the rest of a cut one; Pillow raises
        picture.draft(None, (1, 1))
        picture.load()
    return _read_with_itk(path, name, kind)


def _read_with_itk(path: Path, name: str, kind: str = "") -> sitk.Image:
    reader, opened = sitk.ImageFileReader(), str(itk_path(path))
    kind = kind or reader.GetImageIOFromFileName(opened).removesuffix("ImageIO")
    if not kind:
        raise OSError("unknown format")
    if kind not in _TRUSTED_READERS:
        raise InputError(f"{name} is in the {kind.upper()} format, which is not supported; save it as NRRD.")
    reader.SetFileName(opened)
    reader.SetImageIO(f"{kind}ImageIO")
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        if kind == "Nifti" and "orthonormal" in str(error):
            return read_with_nibabel(path, name)
        raise
    if kind == "Nifti" and has_sheared_sform(reader):
        return read_with_nibabel(path, name)
    check_size(reader.GetSize(), reader.GetNumberOfComponents(), name)
    if kind == "TIFF" and math.prod(reader.GetSize()[2:]) > 1:
        raise InputError(f"{name} is a stack of pictures without a slice spacing; save it as NRRD, with its spacing.")
    if kind == "Nifti":
        return read_whole_nifti(path, reader, name)
    return from_ras(reader.Execute()) if kind == "MINC" else reader.Execute()


def _is_minc_1(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() == ".mnc" and file.read(3) == b"CDF"
