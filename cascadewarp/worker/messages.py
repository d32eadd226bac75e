"""What a host and the worker send each other: a JSON header, then the raw bytes of the arrays that it lists.

An image `name` travels as two arrays: `name`, indexed [(z,) y, x(, channel)], and `name.grid`, the homogeneous matrix
from (x, y(, z)) indices to physical points. The host imports this file for the format, so its top imports only NumPy.
"""

import json
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import SimpleITK as sitk

GREETING = b"cascadewarp worker "  # then the process id and a newline
_HEADER_LENGTH = struct.Struct("<I")


@dataclass(frozen=True)
class Message:
    kind: str
    values: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def write(self, stream: IO[bytes]) -> None:
        layout = {name: [array.dtype.str, array.shape] for name, array in self.arrays.items()}
        header = json.dumps([self.kind, self.values, layout]).encode()
        _write_all(stream, memoryview(_HEADER_LENGTH.pack(len(header)) + header))
        for array in self.arrays.values():
            _write_all(stream, np.ascontiguousarray(array).data.cast("B"))

    @classmethod
    def read(cls, stream: IO[bytes]) -> "Message":
        """The next message. Raises EOFError if the stream ends before it is complete."""
        (length,) = _HEADER_LENGTH.unpack(_read_array(stream, "u1", [_HEADER_LENGTH.size]).tobytes())
        kind, values, layout = json.loads(_read_array(stream, "u1", [length]).tobytes())
        return cls(kind, values, {name: _read_array(stream, *entry) for name, entry in layout.items()})


def _write_all(stream: IO[bytes], remaining: memoryview) -> None:
    while remaining:
        remaining = remaining[stream.write(remaining) :]


def _read_array(stream: Any, dtype: str, shape: list[int]) -> np.ndarray:
    array = np.empty(shape, dtype)
    remaining = array.data.cast("B")
    while remaining:
        count = stream.readinto(remaining)
        if not count:
            raise EOFError
        remaining = remaining[count:]
    return array


def take_image(arrays: dict[str, np.ndarray], name: str) -> "sitk.Image":
    """Moves the image `name` out of a message's arrays."""
    import SimpleITK as sitk

    pixels, index_to_physical = arrays.pop(name), arrays.pop(f"{name}.grid")
    axes, origin = index_to_physical[:-1, :-1], index_to_physical[:-1, -1]
    spacing = np.linalg.norm(axes, axis=0)
    image = sitk.GetImageFromArray(pixels, isVector=pixels.ndim > len(axes))
    image.SetSpacing(spacing.tolist())
    image.SetDirection((axes / spacing).ravel().tolist())
    image.SetOrigin(origin.tolist())
    return image


def transform_arrays(transform: "sitk.Transform") -> dict[str, np.ndarray]:
    """`affine`, a homogeneous matrix, and if there is one the displacement `field` that is applied before it."""
    import SimpleITK as sitk

    parts = [transform]
    if isinstance(transform, sitk.CompositeTransform):
        parts = [transform.GetNthTransform(index) for index in range(transform.GetNumberOfTransforms())]
    dimension = transform.GetDimension()
    arrays = {"affine": _matrix_of(parts[0].TransformPoint, dimension)}
    if len(parts) > 1:
        displacements = sitk.DisplacementFieldTransform(parts[1]).GetDisplacementField()
        arrays["field"] = sitk.GetArrayFromImage(displacements)
        arrays["field.grid"] = _matrix_of(displacements.TransformContinuousIndexToPhysicalPoint, dimension)
    return arrays


def _matrix_of(affine_map: Callable[[list[float]], tuple[float, ...]], dimension: int) -> np.ndarray:
    matrix = np.eye(dimension + 1)
    matrix[:-1, -1] = affine_map([0.0] * dimension)
    matrix[:-1, :-1] = np.transpose([affine_map(unit) - matrix[:-1, -1] for unit in np.eye(dimension).tolist()])
    return matrix
