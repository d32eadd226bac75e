"""From a mapping between cubes to the one ITK transform that the user gets, and back."""

import math

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.conversion import cube_to_lps_mm, to_image
from cascadewarp.tensors.arrays import to_tensor
from cascadewarp.tensors.fields import voxel_size
from cascadewarp.tensors.jacobian import unfold
from cascadewarp.tensors.raster import Raster

_MARGIN_CELLS = 3
_MAX_CELLS = 4_000_000


def covering_field(field: Raster, fixed: sitk.Image) -> Raster:
    """The displacement, free of folds, continued over all of `fixed`: where an ITK field ends, it jumps to zero."""
    image_to_field = np.linalg.solve(field.cube_to_lps_mm, cube_to_lps_mm(fixed))[:-1]
    # The box round the image in the field's cube, in the order of `shape`.
    center, reach = image_to_field[::-1, -1], np.abs(image_to_field[::-1, :-1]).sum(1)
    coarsening = max(1, (math.prod(reach * field.shape) / _MAX_CELLS) ** (1 / field.dimension))
    field = field.resized([math.ceil(size / coarsening) for size in field.shape])
    low, high = ((center + sign * reach + 1) / 2 * field.shape for sign in (-1, 1))
    box = [slice(round(a) - _MARGIN_CELLS, round(b) + _MARGIN_CELLS) for a, b in zip(low, high)]
    device = field.values.device
    # Cropping changes the cube, and so the unit of the vectors, but not the size of a cell.
    in_cells = field.with_values(field.values / voxel_size(field.shape, device)).cropped(box)
    return in_cells.with_values(unfold(in_cells.values * voxel_size(in_cells.shape, device)).cpu())


def to_transform(affine_mm: np.ndarray, field: Raster | None) -> sitk.Transform:
    """Fixed points to moving points: first by `field`, then by the affine."""
    affine = sitk.AffineTransform(affine_mm[:-1, :-1].ravel().tolist(), affine_mm[:-1, -1].tolist())
    if field is None:
        return affine
    # The product already has ITK's order in memory, with the components last.
    vectors = field.values[0].flatten(1).T @ to_tensor(field.cube_to_lps_mm[:-1, :-1].T)
    vectors_mm = field.with_values(vectors.double().view(1, *field.shape, -1).movedim(-1, 1))
    return sitk.CompositeTransform([affine, sitk.DisplacementFieldTransform(to_image(vectors_mm))])


def split_transform(transform: sitk.Transform) -> tuple[np.ndarray, sitk.Image | None]:
    """The homogeneous matrix and the displacement vectors, in LPS millimeters, of what `to_transform` made."""
    vectors_mm, n = None, transform.GetDimension()
    if isinstance(transform, sitk.CompositeTransform):
        vectors_mm = sitk.DisplacementFieldTransform(transform.GetNthTransform(1)).GetDisplacementField()
        transform = transform.GetNthTransform(0)
    affine_mm = np.eye(n + 1)
    affine_mm[:-1, :-1] = np.reshape(sitk.AffineTransform(transform).GetMatrix(), (n, n))
    affine_mm[:-1, -1] = transform.TransformPoint([0.0] * n)
    return affine_mm, vectors_mm


def field_raster(vectors_mm: sitk.Image) -> Raster:
    """The field of a `Deformation`, from the form in which ITK stores it."""
    cube = cube_to_lps_mm(vectors_mm)
    vectors = sitk.GetArrayViewFromImage(vectors_mm) @ np.linalg.inv(cube[:-1, :-1]).T
    return Raster(to_tensor(np.moveaxis(vectors, -1, 0))[None], cube)
