"""Scalar NRRD files, written a run of slices at a time, which ITK cannot do."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.compression import GzipFile
from cascadewarp.files.voxels import index_to_lps_mm

_TYPES = {"float32": "float", "float64": "double"}  # the whole types go by NumPy's names


class RawNrrd:
    """An image on `grid`, whose slices may be assigned, in its pixel type, in any order and from any thread."""

    def __init__(self, path: Path, grid: sitk.Image, dtype: np.dtype) -> None:
        self._path = path
        self._start = path.write_bytes(_header(grid, dtype, "raw"))

    def __setitem__(self, rows: slice, values: np.ndarray) -> None:
        with self._path.open("r+b") as file:
            file.seek(self._start + rows.start * values[0].nbytes)
            file.write(values.data)


@contextmanager
def compressed_nrrd(path: Path, grid: sitk.Image, dtype: np.dtype) -> Iterator[BufferedIOBase]:
    """Yields a stream that takes the voxels of an image on `grid`, in order."""
    with path.open("wb") as file:
        file.write(_header(grid, dtype, "gzip"))
        with GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as stream:
            yield stream


def _header(grid: sitk.Image, dtype: np.dtype, encoding: str) -> bytes:
    n = grid.GetDimension()
    *axes, origin = (f"({','.join(map(repr, column))})" for column in index_to_lps_mm(grid)[:n].T.tolist())
    fields = [
        "NRRD0004",
        f"type: {_TYPES.get(dtype.name, dtype.name)}",
        f"dimension: {n}",
        "space: left-posterior-superior" if n == 3 else f"space dimension: {n}",
        f"sizes: {' '.join(map(str, grid.GetSize()))}",
        f"space directions: {' '.join(axes[::-1])}",
        f"kinds:{' domain' * n}",
        f"endian: {sys.byteorder}",
        f"encoding: {encoding}",
        f"space origin: {origin}",
    ]
    return "\n".join([*fields, "", ""]).encode()
