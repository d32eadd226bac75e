"""The images on the fixed grid, in memory or straight into their files, which spares a clinical CT two gigabytes."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

from cascadewarp.files.nrrd import RawNrrd, compressed_nrrd
from cascadewarp.results.resampling import Upsampler, Warp, run_tasks, slab_tasks
from cascadewarp.results.subtraction import Subtraction
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.raster import Raster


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
    values, warped_file = sitk.GetArrayViewFromImage(fixed), RawNrrd(folder / "warped.nrrd", fixed, warp.dtype)
    if subtraction:
        whole = not subtraction.tone_curve and "f" not in (values.dtype.kind, warp.dtype.kind)
        difference_file = RawNrrd(folder / "subtraction.nrrd", fixed, np.dtype(np.int16 if whole else np.float32))

    def write(rows: slice, device: torch.device) -> None:
        for piece, warped, reached in warp.pieces(rows, device):
            warped_file[piece] = to_array(warped)
            if subtraction:
                difference_file[piece] = to_array(
                    subtraction(to_tensor(values[piece]).to(warped.device), warped, reached)
                )

    return slab_tasks(write, fixed, device)


def write_smooth_map(path: Path, raster: Raster, bits: int, grid: sitk.Image, device: torch.device) -> None:
    """`raster` on `grid`, compressed, after rounding to so many of a float's 23 bits."""
    upsampler, step = Upsampler(raster, grid), 2 ** (23 - bits)
    with compressed_nrrd(path, grid, np.dtype(np.float32)) as stream:

        def append(rows: slice, device: torch.device) -> None:
            for _, values in upsampler.pieces(rows, device):  # one on a GPU, so a slab that it gives up leaves nothing
                stream.write(to_array(values.view(torch.int32).add_(step // 2).bitwise_and_(-step)).data)

        for task in slab_tasks(append, grid, device):
            task()
