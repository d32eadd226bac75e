"""Finding the registered images among DICOM files, and refusing files that show anything else."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from cascadewarp.errors import InputError
from cascadewarp.export.objects import Series
from cascadewarp.files.choice import split_choice
from cascadewarp.files.dicom.series import Contents, read_stack
from cascadewarp.files.formats import explaining_faults, is_dicom, squeezed
from cascadewarp.files.header import copy_header, read_header
from cascadewarp.files.identity import image_digests
from cascadewarp.files.intensity import sample_array
from cascadewarp.files.segmentation import corners_mm
from cascadewarp.options import Side
from cascadewarp.results.deformation import Deformation

type FilePath = str | os.PathLike[str]
type DicomFiles = FilePath | Sequence[FilePath]

_NEEDED = "SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID"
_NEEDED_IN_3D = "FrameOfReferenceUID", "ImagePositionPatient", "ImageOrientationPatient"


def find_series(files: DicomFiles, side: Side, is_registered: Callable[[sitk.Image], bool]) -> Series:
    """The volume or picture among `files` for which `is_registered` holds."""
    name, number = f"The {side} series", None
    if isinstance(files, str | os.PathLike):
        name, (path, number) = f"{name} {os.fspath(files)}", split_choice(Path(files))
    with explaining_faults(name):
        if not isinstance(files, str | os.PathLike):
            contents = Contents.of_files(map(Path, files), name)
        elif is_dicom(path, name):
            contents = Contents.of_path(path, name)
        else:
            raise InputError(f"{name} is not DICOM; register the DICOM series themselves, and name them here.")
        for stack in contents.choices if number is None else [contents.choose(number)]:
            stored = read_stack(stack, name)
            if is_registered(image := copy_header(stored, squeezed(stored, 2))):
                needed = _NEEDED + _NEEDED_IN_3D * (image.GetDimension() == 3)
                if absent := [keyword for keyword in needed if stack.frames[0].get(keyword) is None]:
                    raise InputError(f"{name} has no {absent[0]} to refer to; export it again with its UIDs.")
                return Series(stack.frames, image)
    raise InputError(f"{name} is not the {side} image that was registered; name that one, or register this one.")


def has_digest(image: sitk.Image, digests: dict[str, Any]) -> bool:
    found = image_digests(image)
    return found["content"] == digests["content"] and digests["frame_of_reference"] in (
        None,
        found["frame_of_reference"],
    )


def shows(image: sitk.Image, registered: sitk.Image) -> bool:
    """Whether two readings of a scan have the same values at the same places, in whatever order their voxels are."""
    if image.GetDimension() != registered.GetDimension():
        return False
    if image.GetDimension() == 2:  # readers differ in where they put a film
        return image.GetSize() == registered.GetSize() and _agree(_sparse(image), _sparse(registered), 0.02)
    sparse = _sparse(image)
    others = sitk.Resample(registered, sparse, sitk.Transform(), sitk.sitkLinear, np.nan, sitk.sitkFloat32)
    # Two programs interpolate a tilted or uneven series differently.
    return _agree(sparse, others, 0.1 if read_header(image).notes else 0.02)


def has_grid(image: sitk.Image, grid: sitk.Image) -> bool:
    return image.GetSize() == grid.GetSize() and np.allclose(corners_mm(image), corners_mm(grid), atol=0.05)


def gives_warped(moving: sitk.Image, warped: sitk.Image, deformation: Deformation) -> bool:
    """For a result without digests: whether `moving` reproduces its warped image."""
    sparse = _sparse(warped)
    again = sitk.Resample(moving, sparse, deformation.transform, sitk.sitkLinear, np.nan, sitk.sitkFloat32)
    return _agree(sparse, again, 0.03, least_overlap=0)


def gives_subtraction(fixed: sitk.Image, warped: sitk.Image, subtraction: sitk.Image) -> bool:
    """For a result without digests: whether `fixed` minus the subtraction is some tone curve of the warped image."""
    values, tones, differences = (
        sample_array(sitk.GetArrayViewFromImage(each)) for each in (fixed, warped, subtraction)
    )
    seen = (differences != 0) & (values > np.median(values))  # padding is clipped before it is subtracted
    if seen.sum() < 1000:
        return True
    curve = (values - differences)[seen][np.argsort(tones[seen])]
    return bool(np.abs(np.diff(curve)).mean() < 0.3 * np.abs(differences[seen]).mean() + 0.002 * np.ptp(values))


def _sparse(image: sitk.Image) -> sitk.Image:
    return image[tuple(slice(None, None, max(1, side // 48)) for side in image.GetSize())]


def _agree(image: sitk.Image, other: sitk.Image, tolerance: float, least_overlap: float = 0.5) -> bool:
    """Whether they differ by less than `tolerance` times their contrast, where `other` is not NaN."""
    values, others = (sitk.GetArrayFromImage(each).astype(np.float32) for each in (image, other))
    seen = np.isfinite(others) & np.isfinite(values)
    if seen.mean() <= least_overlap:
        return False
    return bool(np.abs(others[seen] - values[seen]).mean() <= tolerance * values[seen].std() / 2)
