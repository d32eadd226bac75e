"""Reading the transform that the user wants a registration to go on from."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from cascadewarp.errors import InputError
from cascadewarp.files.conversion import cube_to_lps_mm, to_image
from cascadewarp.files.paths import itk_path
from cascadewarp.optimization.linear import nearest_rigid
from cascadewarp.results.itk_transform import field_raster
from cascadewarp.tensors.raster import Raster

_CELLS = 250_000
_LINEAR_WITHIN_MM = 1e-3


def read_start(start: Path | sitk.Transform, fixed: sitk.Image) -> tuple[np.ndarray, Raster | None]:
    """Any ITK transform from fixed points to moving ones, as an affine and the field, if any, that precedes it."""
    path = start if isinstance(start, Path) else "transform"
    try:
        transform = sitk.ReadTransform(str(itk_path(start))) if isinstance(start, Path) else start
    except RuntimeError as error:
        raise InputError(
            f"The start {path} is no ITK transform; give a .h5 or .tfm file, auto or as-placed."
        ) from error
    n = fixed.GetDimension()
    if transform.GetDimension() != n:
        raise InputError(f"The start {path} is a {transform.GetDimension()}D transform, and the images are {n}D.")
    extent = Raster(torch.empty(1, 0, *fixed.GetSize()[::-1]), cube_to_lps_mm(fixed))
    grid = to_image(extent.with_values(torch.zeros(1, 1, *extent.shape_at(0, most_voxels=_CELLS))))
    geometry = grid.GetSize(), grid.GetOrigin(), grid.GetSpacing(), grid.GetDirection()
    sources = sitk.GetArrayFromImage(sitk.PhysicalPointSource(sitk.sitkVectorFloat64, *geometry))
    targets = sources + sitk.GetArrayFromImage(
        sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat64, *geometry)
    )
    homogeneous = np.column_stack([sources.reshape(-1, n), np.ones(sources.size // n)])
    affine_mm = np.eye(n + 1)
    if np.isfinite(targets).all():
        affine_mm[:n] = np.linalg.lstsq(homogeneous, targets.reshape(-1, n), rcond=None)[0].T
    if not np.isfinite(targets).all() or np.linalg.det(affine_mm) < 1e-6:
        raise InputError(f"The start {path} mirrors or collapses the image; pick another transform.")
    if np.abs(homogeneous @ affine_mm[:n].T - targets.reshape(-1, n)).max() < _LINEAR_WITHIN_MM:
        return affine_mm, None
    if n == 3:  # any change of size belongs to the field, where the regularizers see it
        affine_mm = nearest_rigid(affine_mm, extent.cube_to_lps_mm[:n, n])
    vectors_mm = sitk.GetImageFromArray(
        (targets - affine_mm[:n, n]) @ np.linalg.inv(affine_mm[:n, :n]).T - sources, True
    )
    vectors_mm.CopyInformation(grid)
    return affine_mm, field_raster(vectors_mm)
