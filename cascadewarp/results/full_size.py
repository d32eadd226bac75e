"""The images on the fixed grid, in memory or straight into their files, which spares a clinical CT two gigabytes."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from cascadewarp.files.voxels import index_to_lps_mm
from cascadewarp.hardware.memory import release_freed_memory
from cascadewarp.results.resampling import Upsampler, Warp, run_tasks, slab_tasks
from cascadewarp.results.subtraction import Subtraction
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.raster import Raster

_FASTEST_COMPRESSION = 1
_LARGE_VOXELS = 30_000_000
_NRRD_TYPES = {"float32": "float", "float64": "double"}  # the whole types go by NumPy's names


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


def write_smooth_maps(maps: Mapping[Path, tuple[Raster, int]], grid: sitk.Image, device: torch.device) -> None:
    """Each raster on `grid`, compressed, after rounding to so many of a float's 23 bits. One at a time is in memory."""
    if grid.GetNumberOfPixels() > _LARGE_VOXELS:
        release_freed_memory()
    image = sitk.Image(grid.GetSize(), sitk.sitkFloat32)
    image.CopyInformation(grid)

    def paste(upsampler: Upsampler, step: np.uint32, rows: slice, device: torch.device) -> None:
        for piece, values in upsampler.pieces(rows, device):
            rounded = (to_array(values)[0, 0].view(np.uint32) + step // 2) & ~(step - 1)
            image[..., piece] = sitk.GetImageFromArray(rounded.view(np.float32), isVector=False)

    for path, (raster, bits) in maps.items():
        for task in slab_tasks(partial(paste, Upsampler(raster, grid), np.uint32(2 ** (23 - bits))), grid, device):
            task()
        sitk.WriteImage(image, str(path), True, _FASTEST_COMPRESSION)
