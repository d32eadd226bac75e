"""The child process in which a host application runs registrations: `python -m cascadewarp.worker`.

It speaks over its standard input and output, and ends as soon as its input closes, so it never outlives the host.
After a greeting line, each message is a JSON header followed by the raw bytes of the arrays that the header lists.

    host -> worker   register {options}, cancel
    worker -> host   device {name}, progress {fraction, stage}, and last one of
                     result {report}, refused {text}, error {text, details}, cancelled

An image `name` travels as two arrays: `name`, indexed [(z,) y, x(, channel)], and `name.grid`, the homogeneous matrix
from (x, y(, z)) indices to physical points. The host imports this file for the format, so its top imports only NumPy.
"""

import json
import os
import queue
import struct
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any

import numpy as np

import cascadewarp

if TYPE_CHECKING:
    import SimpleITK as sitk

GREETING = b"cascadewarp worker "  # then the process id and a newline
_HEADER_LENGTH = struct.Struct("<I")
_INPUTS = ("fixed", "moving", "fixed_mask", "moving_mask")
_OUTPUTS = {"warped": "Warping the image", "jacobian": "Computing the Jacobian", "subtraction": "Subtracting"}
_REGISTRATION_SHARE = 0.75  # of the progress bar; the outputs take the rest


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


class _CancelledError(Exception):
    pass


def main() -> None:
    # OpenMP's threads otherwise spin while they wait, which makes a run many times slower on a busy computer.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    incoming, outgoing = _take_standard_streams()
    outgoing.write(b"\n%s%d\n" % (GREETING, os.getpid()))
    requests: queue.SimpleQueue[Message] = queue.SimpleQueue()
    cancelled = threading.Event()
    threading.Thread(target=_listen, args=(incoming, requests, cancelled), daemon=True).start()

    def send(message: Message) -> None:
        if cancelled.is_set():
            raise _CancelledError
        message.write(outgoing)

    while True:
        try:
            _register(requests.get(), send)
        except _CancelledError:
            Message("cancelled").write(outgoing)
        except cascadewarp.InputError as error:
            Message("refused", {"text": str(error)}).write(outgoing)
        except Exception as error:
            text = f"{type(error).__name__}: {error}"
            Message("error", {"text": text, "details": traceback.format_exc()}).write(outgoing)
        if "torch" in sys.modules:
            sys.modules["torch"].cuda.empty_cache()


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Private copies of the pipes: a stray print would corrupt a message, and on Windows a pending read of the
    standard input blocks the loading of libraries."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb", buffering=0), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return incoming, outgoing


def _listen(incoming: IO[bytes], requests: queue.SimpleQueue[Message], cancelled: threading.Event) -> None:
    try:
        while True:
            message = Message.read(incoming)
            if message.kind == "cancel":
                cancelled.set()
            else:
                cancelled.clear()
                requests.put(message)
            del message  # an idle worker holds no images
    except (EOFError, OSError):
        os._exit(0)
    except Exception:
        traceback.print_exc()
        os._exit(1)


def _register(request: Message, send: Callable[[Message], None]) -> None:
    def report(fraction: float, stage: str) -> None:
        send(Message("progress", {"fraction": float(fraction), "stage": stage}))

    from cascadewarp.devices import choose_device, describe_device

    options = request.values["options"]
    images: dict[str, Any] = {name: take_image(request.arrays, name) for name in _INPUTS if name in request.arrays}
    device = choose_device(options.get("device", "auto"), images["fixed"].GetDimension())
    send(Message("device", {"name": describe_device(device)}))
    result = cascadewarp.register(
        **images, **options, progress=lambda fraction, stage: report(_REGISTRATION_SHARE * fraction, stage)
    )

    import SimpleITK as sitk

    arrays = transform_arrays(result.transform)
    outputs = {}  # the arrays are views, valid while these images live
    for index, (name, stage) in enumerate(_OUTPUTS.items()):
        report(_REGISTRATION_SHARE + (1 - _REGISTRATION_SHARE) * index / len(_OUTPUTS), stage)
        outputs[name] = getattr(result, name)
        if outputs[name] is not None:
            arrays[name] = sitk.GetArrayViewFromImage(outputs[name])
    send(Message("result", {"report": result.report}, arrays))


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


if __name__ == "__main__":
    main()
