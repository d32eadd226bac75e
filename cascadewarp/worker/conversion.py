"""Between the arrays of a message and SimpleITK's images and transforms."""

from collections.abc import Iterable

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.segments import Segment
from cascadewarp.results.itk_transform import field_raster, split_transform
from cascadewarp.tensors.raster import Raster
from cascadewarp.worker.messages import Message


def take_image(arrays: dict[str, np.ndarray], name: str) -> sitk.Image:
    """Moves the image `name` out of a message's arrays."""
    pixels, index_to_physical = arrays.pop(name), arrays.pop(f"{name}.grid")
    return place(sitk.GetImageFromArray(pixels, isVector=pixels.ndim >= len(index_to_physical)), index_to_physical)


def place(image: sitk.Image, index_to_physical: np.ndarray) -> sitk.Image:
    axes, origin = index_to_physical[:-1, :-1], index_to_physical[:-1, -1]
    spacing = np.linalg.norm(axes, axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((axes / spacing).ravel().tolist())
    image.SetOrigin(origin.tolist())
    return image


def take_field(arrays: dict[str, np.ndarray]) -> Raster | None:
    """The one that `transform_arrays` put there."""
    return field_raster(take_image(arrays, "field")) if "field" in arrays else None


def take_layers(arrays: dict[str, np.ndarray], name: str) -> list[sitk.Image]:
    """The images `name.0`, `name.1`, ..."""
    layers: list[sitk.Image] = []
    while (key := f"{name}.{len(layers)}") in arrays:
        layers.append(take_image(arrays, key))
    return layers


def take_segments(request: Message, name: str) -> list[Segment]:
    """They come as layers, and as a list of [layer, value, title, color] under `name`."""
    layers = take_layers(request.arrays, name)
    listed = request.values.get(name, [])
    return [Segment(layers[layer], value, title, color and tuple(color)) for layer, value, title, color in listed]


def image_arrays(name: str, image: sitk.Image, copy: bool = True) -> dict[str, np.ndarray]:
    """The reverse of `take_image`. Without `copy`, the arrays are valid only while `image` lives."""
    n = image.GetDimension()
    index_to_physical = np.eye(n + 1)
    index_to_physical[:-1, :-1] = np.reshape(image.GetDirection(), (n, n)) * image.GetSpacing()
    index_to_physical[:-1, -1] = image.GetOrigin()
    pixels = sitk.GetArrayFromImage(image) if copy else sitk.GetArrayViewFromImage(image)
    return {name: pixels, f"{name}.grid": index_to_physical}


def outline_arrays(outlines: Iterable[sitk.Image | None]) -> dict[str, np.ndarray]:
    """As the images `outline.0`, `outline.1`, ..., without those that are None."""
    parts = (image_arrays(f"outline.{index}", each) for index, each in enumerate(outlines) if each is not None)
    return {name: array for part in parts for name, array in part.items()}


def transform_arrays(transform: sitk.Transform) -> dict[str, np.ndarray]:
    """`affine`, a homogeneous matrix, and if there is one the displacement `field` that is applied before it."""
    affine_mm, vectors_mm = split_transform(transform)
    return {"affine": affine_mm} | ({} if vectors_mm is None else image_arrays("field", vectors_mm))
