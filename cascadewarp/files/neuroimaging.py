"""Formats that ITK cannot read or would misplace, through nibabel. Their coordinates are RAS."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from cascadewarp.errors import InputError
from cascadewarp.files.header import add_note
from cascadewarp.files.intensity import are_labels
from cascadewarp.files.limits import check_size
from cascadewarp.files.stacks import is_sheared, regular_volume

RAS_TO_LPS = np.diag([-1.0, -1, 1])
NIBABEL_ENDINGS = re.compile(r"\.(mgz|mgh|par|rec|head|brik|brik\.gz|mnc\.gz)$", re.IGNORECASE)
_MM_PER_UNIT = {"meter": 1000, "micron": 0.001}


def read_with_nibabel(path: Path, name: str) -> sitk.Image:
    """A volume, or a 4D image of several. A sheared one is resampled square."""
    voxels, to_lps_mm = _load(path, name)
    steps_mm = to_lps_mm[:, :2].T
    corners_mm = to_lps_mm[:, 3] + np.arange(voxels.shape[1])[:, None] * to_lps_mm[:, 2]
    sheared = is_sheared(voxels.shape, steps_mm, corners_mm)
    labels = sheared and are_labels(voxels[0])
    volumes = [regular_volume(planes, steps_mm, corners_mm, labels, name) for planes in voxels]
    image = volumes[0] if len(volumes) == 1 else sitk.JoinSeries(volumes)
    if sheared:
        add_note(image, "has a sheared grid, as from a tilted gantry, and was resampled square.")
    return image


def has_sheared_sform(header: sitk.ImageFileReader) -> bool:
    """ITK passes over such a matrix for the qform, which cannot hold a shear."""
    if not header.HasMetaDataKey("sform_code") or header.GetMetaData("sform_code") == "0" or header.GetDimension() < 3:
        return False
    matrix = np.array([header.GetMetaData(f"srow_{axis}").split()[:3] for axis in "xyz"], float)
    products = matrix.T @ matrix
    lengths = np.sqrt(np.diag(products))
    return bool((np.abs(np.triu(products, 1)) > 1e-4 * np.outer(lengths, lengths)).any())


def from_ras(image: sitk.Image) -> sitk.Image:
    """ITK hands on the RAS coordinates of a MINC file as if they were LPS."""
    n = image.GetDimension()
    flip = np.diag([-1.0, -1, *[1] * (n - 2)])
    image.SetOrigin((flip @ image.GetOrigin()).tolist())
    image.SetDirection((flip @ np.reshape(image.GetDirection(), (n, n))).ravel().tolist())
    return image


def _load(path: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The voxels as ``(volumes, slices, rows, columns)``, and the ``(3, 4)`` matrix from column, row, slice to LPS."""
    import nibabel  # Slicer lacks it, and reads such files itself

    try:
        with warnings.catch_warnings(action="ignore"):
            options = {"strict_sort": True} if path.suffix.lower() in (".par", ".rec") else {}
            file: Any = nibabel.load(path, **options)
            check_size(file.shape, 1, name)
            voxels, matrix = np.asanyarray(file.dataobj), RAS_TO_LPS @ file.affine[:3]
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:  # each of nibabel's readers has errors of its own
        raise OSError("unreadable") from error
    if voxels.dtype.kind not in "iuf" or not np.isfinite(matrix).all() or np.linalg.det(matrix[:, :3]) == 0:
        raise OSError("unreadable")
    if isinstance(file, nibabel.Nifti1Pair):
        matrix *= _MM_PER_UNIT.get(file.header.get_xyzt_units()[0], 1)
    if isinstance(file, nibabel.Minc1Image) and voxels.ndim == 4:  # time comes first
        voxels = np.moveaxis(voxels, 0, -1)
    voxels = voxels.reshape(*(*voxels.shape, 1)[:3], -1).T
    dtype = np.float32 if voxels.dtype.kind == "f" else voxels.dtype.newbyteorder("=")
    return np.ascontiguousarray(voxels, dtype), matrix
