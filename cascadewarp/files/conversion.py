"""SimpleITK images to rasters and back: the one place that converts geometry and axis order."""

import numpy as np
import SimpleITK as sitk

from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.raster import Raster


def cube_to_lps_mm(image: sitk.Image) -> np.ndarray:
    n, size = image.GetDimension(), np.array(image.GetSize())
    matrix = np.eye(n + 1)
    matrix[:n, :n] = np.reshape(image.GetDirection(), (n, n)) * image.GetSpacing() * size / 2
    matrix[:n, n] = image.TransformContinuousIndexToPhysicalPoint((size - 1) / 2)
    return matrix


def to_raster(image: sitk.Image) -> Raster:
    """A float32 copy of a scalar image."""
    return Raster(to_tensor(sitk.GetArrayViewFromImage(image))[None, None], cube_to_lps_mm(image))


def to_image(raster: Raster) -> sitk.Image:
    """Several channels give a vector image."""
    is_vector = raster.values.shape[1] > 1
    values = raster.values[0].movedim(0, -1) if is_vector else raster.values[0, 0]
    image = sitk.GetImageFromArray(to_array(values), is_vector)
    size, extent_mm = np.array(raster.shape[::-1]), raster.extent_mm[::-1]
    image.SetSpacing((extent_mm / size).tolist())
    image.SetDirection((2 * raster.cube_to_lps_mm[:-1, :-1] / extent_mm).ravel().tolist())
    image.SetOrigin((raster.cube_to_lps_mm @ [*(1 / size - 1), 1])[:-1].tolist())
    return image
