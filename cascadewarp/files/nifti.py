"""Reading NIfTI and Analyze with ITK, which would fill a cut file with zeros or take another file's voxels."""

import hashlib
import math
import os
import re
import struct
from io import BufferedIOBase
from pathlib import Path

import SimpleITK as sitk

from cascadewarp.errors import InputError
from cascadewarp.files.compression import GzipFile, crc32


def is_nifti_2(path: Path) -> bool:
    if not re.search(r"\.(nii|hdr)(\.gz)?$", path.name, re.IGNORECASE):
        return False
    with _open(path) as file:
        return file.read(8)[4:] in (b"n+2\0", b"ni2\0")


def read_whole_nifti(path: Path, reader: sitk.ImageFileReader, name: str) -> sitk.Image:
    """`reader` has read the header of `path`. Raises `EOFError` or a decompression error for a damaged file."""
    if _has_other_twin(path):
        raise InputError(f"{name} would be read with the voxels of {path.stem}, which differs; rename one of the two.")
    path, start = _voxel_file(path), int(float(reader.GetMetaData("vox_offset")))
    sides = [int(reader.GetMetaData(f"dim[{axis}]")) for axis in range(1, 1 + int(reader.GetMetaData("dim[0]")))]
    end = start + math.prod(sides) * int(reader.GetMetaData("bitpix")) // 8
    checksum, length = _gzip_trailer(path)
    if length != end % 2**32:
        _check_reaches(path, end)
        return reader.Execute()
    image = reader.Execute()
    with _open(path) as file:
        # Unless ITK has rescaled the voxels, their checksum spares decompressing them a second time.
        if crc32(sitk.GetArrayViewFromImage(image).data, crc32(file.read(start))) != checksum:
            _check_reaches(path, end)
    return image


def _voxel_file(path: Path) -> Path:
    if not (stem := re.fullmatch(r"(.*)\.hdr(\.gz)?", path.name, re.IGNORECASE)):
        return path
    names = f"{stem[1]}.img".lower(), f"{stem[1]}.img.gz".lower()
    return next((file for file in path.parent.iterdir() if file.name.lower() in names), path)


def _gzip_trailer(path: Path) -> tuple[int | None, int | None]:
    """The checksum and the length of the content, as the last bytes of a gzip file give them."""
    if path.suffix.lower() != ".gz":
        return None, None
    with path.open("rb") as file:
        file.seek(-8, os.SEEK_END)
        return struct.unpack("<II", file.read())


def _check_reaches(path: Path, end: int) -> None:
    with _open(path) as file:
        file.seek(end - 1)
        if not file.read(2):  # reading past the end also makes gzip verify its checksum
            raise EOFError


def _has_other_twin(path: Path) -> bool:
    """Asked for scan.nii.gz, ITK takes the voxels of any scan.nii beside it."""
    twin = path.with_suffix("")
    if path.suffix.lower() != ".gz" or not twin.is_file():
        return False
    with _open(path) as packed, _open(twin) as plain:
        return hashlib.file_digest(packed, "sha256").digest() != hashlib.file_digest(plain, "sha256").digest()


def _open(path: Path) -> BufferedIOBase:
    return GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")
