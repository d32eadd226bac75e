"""Between the arrays of a message and SimpleITK's images and transforms."""

import numpy as np
import SimpleITK as sitk

from cascadewarp.results.itk_transform import split_transform


def take_image(arrays: dict[str, np.ndarray], name: str) -> sitk.Image:
    """Moves the image `name` out of a message's arrays."""
    pixels, index_to_physical = arrays.pop(name), arrays.pop(f"{name}.grid")
    axes, origin = index_to_physical[:-1, :-1], index_to_physical[:-1, -1]
    spacing = np.linalg.norm(axes, axis=0)
    image = sitk.GetImageFromArray(pixels, isVector=pixels.ndim > len(axes))
    image.SetSpacing(spacing.tolist())
    image.SetDirection((axes / spacing).ravel().tolist())
    image.SetOrigin(origin.tolist())
    return image


def transform_arrays(transform: sitk.Transform) -> dict[str, np.ndarray]:
    """`affine`, a homogeneous matrix, and if there is one the displacement `field` that is applied before it."""
    affine_mm, vectors_mm = split_transform(transform)
    if vectors_mm is None:
        return {"affine": affine_mm}
    n = vectors_mm.GetDimension()
    index_to_physical = np.eye(n + 1)
    index_to_physical[:-1, :-1] = np.reshape(vectors_mm.GetDirection(), (n, n)) * vectors_mm.GetSpacing()
    index_to_physical[:-1, -1] = vectors_mm.GetOrigin()
    return {"affine": affine_mm, "field": sitk.GetArrayFromImage(vectors_mm), "field.grid": index_to_physical}
