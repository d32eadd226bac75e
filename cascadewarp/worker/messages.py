"""What a host and the worker send each other: a JSON header, then the raw bytes of the arrays that it lists.

An image `name` travels as two arrays: `name`, indexed [(z,) y, x(, channel)], and `name.grid`, the homogeneous matrix
from (x, y(, z)) indices to physical points. The host imports this file for the format, so it imports only NumPy.
"""

import json
import struct
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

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
