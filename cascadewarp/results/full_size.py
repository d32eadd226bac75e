"""The images on the fixed grid, in memory or straight into their files, which spares a clinical CT two gigabytes."""

import sys
from collections.abc import Callable
from pathlib import Path
from threading import Lock

import numpy as np
import SimpleITK as sitk
import torch

from cascadewarp.hardware.memory import release_freed_memory
from cascadewarp.results.patch import index_to_lps_mm
from cascadewarp.results.resampling import Upsampler, Warp, run_tasks, slab_tasks
from cascadewarp.results.subtraction import Subtraction
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.raster import Raster

_FASTEST_COMPRESSION = 1
_LARGE_VOXELS = 30_000_000
_NRRD_TYPES = {"float32": "float", "float64": "double"}  # the whole types go by NumPy's names
_KEPT_BITS = np.uint32(0xFFFF8000)  # 8 of a float's 23: within 0.2 %, and a fifth of the size once compressed
_HALF_STEP = np.uint32(0x4000)


class NrrdFile:
    """A scalar image on `grid`, written a run of slices at a time and in any order, which ITK cannot do."""

    def __init__(self, path: Path, grid: sitk.Image, dtype: np.dtype) -> None:
        n, size = grid.GetDimension(), grid.GetSize()
        *axes, origin = (f"({','.join(map(repr, column))})" for column in index_to_lps_mm(grid)[:n].T.tolist())
        fields = [
            "NRRD0004",
            f"type: {_NRRD_TYPES.get(dtype.name, dtype.name)}",
            f"dimension: {n}",
            "space: left-posterior-superior" if n == 3 else f"space dimension: {n}",
            f"sizes: {' '.join(map(str, size))}",
            f"space directions: {' '.join(axes[::-1])}",
            f"kinds:{' domain' * n}",
            f"endian: {sys.byteorder}",
            "encoding: raw",
            f"space origin: {origin}",
        ]
        self._path, self._dtype = path, dtype
        self._start = path.write_bytes("\n".join([*fields, "", ""]).encode())

    def __setitem__(self, rows: slice, values: np.ndarray) -> None:
        if self._dtype.kind == "i":
            values = values.clip(np.iinfo(self._dtype).min, np.iinfo(self._dtype).max)
        values = values.astype(self._dtype, copy=False)
        with self._path.open("r+b") as file:
            file.seek(self._start + rows.start * values[0].nbytes)
            file.write(values.data)


def warp_in_memory(warp: Warp, fixed: sitk.Image, device: torch.device) -> tuple[np.ndarray, np.ndarray]:
    """The warped image's values, and where the moving image reaches."""
    warped, overlap = np.empty(fixed.GetSize()[::-1], warp.dtype), np.empty(fixed.GetSize()[::-1], bool)

    def fill(rows: slice, device: torch.device) -> None:
        for piece, values, reached in warp.pieces(rows, device):
            warped[piece], overlap[piece] = to_array(values), to_array(reached)

    run_tasks(slab_tasks(fill, fixed, device))
    return warped, overlap


def subtract_in_memory(
    subtraction: Subtraction, fixed: sitk.Image, warped: np.ndarray, overlap: np.ndarray, device: torch.device
) -> np.ndarray:
    difference, values = np.empty(warped.shape, np.float32), sitk.GetArrayViewFromImage(fixed)

    def fill(rows: slice, device: torch.device) -> None:
        slabs = (to_tensor(each[rows]).to(device) for each in (values, warped, overlap))
        difference[rows] = to_array(subtraction(*slabs))

    run_tasks(slab_tasks(fill, fixed, device))
    return difference


def warp_file_tasks(
    warp: Warp, fixed: sitk.Image, subtraction: Subtraction | None, folder: Path, device: torch.device
) -> list[Callable[[], None]]:
    """What writes warped.nrrd and, given a `subtraction`, subtraction.nrrd. Noise is not worth compressing."""
    values, warped_file = sitk.GetArrayViewFromImage(fixed), NrrdFile(folder / "warped.nrrd", fixed, warp.dtype)
    if subtraction:
        whole = not subtraction.tone_curve and "f" not in (values.dtype.kind, warp.dtype.kind)
        difference_file = NrrdFile(folder / "subtraction.nrrd", fixed, np.dtype(np.int16 if whole else np.float32))

    def write(rows: slice, device: torch.device) -> None:
        for piece, warped, reached in warp.pieces(rows, device):
            warped_file[piece] = to_array(warped)
            if subtraction:
                difference_file[piece] = to_array(
                    subtraction(to_tensor(values[piece]).to(warped.device), warped, reached)
                )

    return slab_tasks(write, fixed, device)


class SmoothFiles:
    """Writes smooth maps, such as the Jacobian, rounded and compressed. One at a time, as each is whole in memory."""

    def __init__(self, grid: sitk.Image, device: torch.device) -> None:
        self._grid, self._device, self._turn = grid, device, Lock()

    def write(self, raster: Raster, path: Path) -> None:
        with self._turn:
            if self._grid.GetNumberOfPixels() > _LARGE_VOXELS:
                release_freed_memory()
            image, upsampler = sitk.Image(self._grid.GetSize(), sitk.sitkFloat32), Upsampler(raster, self._grid)
            image.CopyInformation(self._grid)

            def paste(rows: slice, device: torch.device) -> None:
                for piece, values in upsampler.pieces(rows, device):
                    rounded = (to_array(values)[0, 0].view(np.uint32) + _HALF_STEP) & _KEPT_BITS
                    image[..., piece] = sitk.GetImageFromArray(rounded.view(np.float32), isVector=False)

            for task in slab_tasks(paste, self._grid, self._device):
                task()
            sitk.WriteImage(image, str(path), True, _FASTEST_COMPRESSION)
