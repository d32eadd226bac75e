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
        for band, values, reached in warp.bands(rows, device):
            warped[rows, band], overlap[rows, band] = to_array(values), to_array(reached)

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
    is_whole = subtraction and not subtraction.tone_curve and "f" not in (values.dtype.kind, warp.dtype.kind)
    difference_type = np.dtype(np.int16 if is_whole else np.float32)
    if subtraction:
        difference_file = RawNrrd(folder / "subtraction.nrrd", fixed, difference_type)

    def write(rows: slice, device: torch.device) -> None:
        fixed_slab = values[rows]
        warped = np.empty_like(fixed_slab, warp.dtype)
        difference = np.empty_like(fixed_slab, difference_type)
        for band, found, reached in warp.bands(rows, device):
            warped[:, band] = to_array(found)
            if subtraction:
                change = subtraction(to_tensor(fixed_slab[:, band]).to(found.device), found, reached)
                difference[:, band] = to_array(change.clamp_(-(2**15), 2**15 - 1) if is_whole else change)
        warped_file[rows] = warped
        if subtraction:
            difference_file[rows] = difference

    return slab_tasks(write, fixed, device)


def write_smooth_map(path: Path, raster: Raster, bits: int, grid: sitk.Image, device: torch.device) -> None:
    """`raster` on `grid`, compressed, after rounding to so many of a float's 23 bits."""
    upsampler, step = Upsampler(raster, grid), 2 ** (23 - bits)
    with compressed_nrrd(path, grid, np.dtype(np.float32)) as stream:

        def append(rows: slice, device: torch.device) -> None:
            values = upsampler.slab(rows, device).view(torch.int32)
            stream.write(to_array(values.add_(step // 2).bitwise_and_(-step)).data)

        for task in slab_tasks(append, grid, device):
            task()
