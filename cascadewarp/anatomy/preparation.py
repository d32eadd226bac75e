"""The prepare stage: any image becomes an upright, cropped scan of bounded size with intensities in [0, 1]."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from cascadewarp.anatomy.scan import Scan
from cascadewarp.errors import InputError
from cascadewarp.files.conversion import to_raster
from cascadewarp.files.intensity import is_ct
from cascadewarp.tasks import Task
from cascadewarp.tensors.arrays import to_array
from cascadewarp.tensors.filters import blur
from cascadewarp.tensors.raster import Raster

_CPU = torch.device("cpu")
_MOST_PREPARED_VOXELS = 12_000_000  # before the empty space is cropped
_MOST_GPU_VOXELS = 200_000_000  # a larger image shrinks on the CPU first
_LEAST_HUMAN_SIZE_MM = 70  # the side of a cube as large as the volume
_ZOOMED_SIZE_MM = 220
_LONGEST_ZOOMED_SIDE_MM = 400  # so that a thin slab through a person stays near its size
_FLAT_BORDER = 0.02  # of the intensity range
_FRAME_NOISE = 0.04  # likewise


def working_zoom(fixed: sitk.Image, moving: sitk.Image) -> float:
    """Working millimeters per header millimeter: 1 for people, whom the schedules suit, but not for a mouse."""
    if fixed.GetDimension() == 2:
        return 1
    sides_mm = np.array([np.multiply(image.GetSize(), image.GetSpacing()) for image in (fixed, moving)])
    larger_mm = float(np.cbrt(sides_mm.prod(1).max()))
    if larger_mm >= _LEAST_HUMAN_SIZE_MM:
        return 1
    return max(1, min(_ZOOMED_SIZE_MM / larger_mm, _LONGEST_ZOOMED_SIDE_MM / float(sides_mm.max())))


def prepare(image: sitk.Image, task: Task, role: str, zoom: float = 1, device: torch.device = _CPU) -> Scan:
    raster = to_raster(image)
    if "float" in image.GetPixelIDTypeAsString():
        raster = raster.with_values(_fill_gaps(raster.values))
    if raster.values.numel() <= _MOST_GPU_VOXELS:
        raster = raster.with_values(raster.values.to(device))
    window_hu = task.ct_window_hu if is_ct(image) else None
    if window_hu:
        raster.values.clamp_(*window_hu)  # first, or padding of -3024 would bleed inwards
    if raster.values.amin() == raster.values.amax():
        raise InputError(f"The {role} is blank (one value everywhere); pick an image that shows anatomy.")
    aspect = 1.0
    if task.nominal_side_mm:
        raster = _without_marked_frame(_without_flat_border(raster)).upright()
        aspect = _aspect(raster)
        frame = np.diag([task.nominal_side_mm / 2] * raster.dimension + [1])
        working = Raster(raster.values, frame)
        working = working.at_spacing(task.finest_spacing_mm)
    else:
        shape = raster.shape_at(task.finest_spacing_mm / zoom, most_voxels=_MOST_PREPARED_VOXELS)
        # Never finer than the original: later stages resample along each axis only as far as they need.
        raster = raster.resized(np.minimum(raster.shape, shape).tolist()).upright()
        working = Raster(raster.values, np.diag([zoom, zoom, zoom, 1]) @ raster.cube_to_lps_mm)
    low, high = window_hu or _intensity_range(working.values)
    intensity = working.with_values((working.values.to(device) - low).div_(high - low).clamp_(0, 1))
    if not task.nominal_side_mm:
        intensity = _without_empty_space(intensity)
    working_to_lps_mm = raster.cube_to_lps_mm @ np.linalg.inv(working.cube_to_lps_mm)
    return Scan(intensity, working_to_lps_mm, is_ct=bool(window_hu), aspect=aspect)


def place_overlay(overlay: sitk.Image, scan: Scan) -> Raster:
    """A mask or label map, at its own resolution, in the working frame of `scan`."""
    raster = to_raster(overlay)
    return Raster(
        raster.values.to(scan.intensity.values.device), np.linalg.solve(scan.working_to_lps_mm, raster.cube_to_lps_mm)
    )


def with_mask(scan: Scan, mask: sitk.Image | None, role: str) -> Scan:
    if mask is None:
        return scan
    region = place_overlay(mask != 0, scan).sampled_on(scan.intensity)
    if not region.values.any():
        raise InputError(f"The {role} is empty or lies outside the anatomy in its image; pick another, or none.")
    return replace(scan, mask=region)


def _fill_gaps(values: Tensor) -> Tensor:
    """NaN and infinity take the mean of their neighbors, or the lowest value where there are none."""
    if values.sum().isfinite():
        return values
    known = values.isfinite()
    if not known.any():
        return torch.zeros_like(values)
    lowest = values[known].min()
    above = torch.where(known, values - lowest, 0)
    return torch.where(known, values, lowest + blur(above, 0.7) / blur(known.float(), 0.7).clamp(min=1e-3))


def _aspect(film: Raster) -> float:
    """Width over height, by the pixels or by the header, whichever is nearer a square: spacings are often wrong."""
    ratios = (float(width / height) for height, width in (film.shape, film.extent_mm))
    return min(ratios, key=lambda ratio: max(ratio, 1 / ratio))


def _without_flat_border(raster: Raster) -> Raster:
    """Drop the black or white frame that screenshots and collimators leave round a film."""
    inner = raster.cropped(_varied_box(raster))
    # Once the sides are gone, a frame of another shade may show at the top.
    return raster if inner.shape == raster.shape else inner.cropped(_varied_box(inner))


def _varied_box(raster: Raster) -> list[slice]:
    box = []
    for axis, size in enumerate(raster.shape):
        spread = np.ptp(_lines(raster, axis), axis=1)
        varied = np.flatnonzero(spread > _FLAT_BORDER * spread.max())
        box.append(slice(int(varied[0]), int(varied[-1]) + 1) if len(varied) > size // 8 else slice(0, size))
    return box


def _without_marked_frame(raster: Raster) -> Raster:
    """Drop a frame that is not flat, because it is noisy or bears a viewer's lettering."""
    low, high = _intensity_range(raster.values)
    noise, box = _FRAME_NOISE * (high - low), []
    for axis, size in enumerate(raster.shape):
        lines = _lines(raster, axis)
        before, after = (_frame_width(side[: size // 3], noise) for side in (lines, lines[::-1]))
        box.append(slice(before, size - after))
    return raster.cropped(box)


def _lines(raster: Raster, axis: int) -> np.ndarray:
    """The rows (axis 0) or columns of a picture, each thinned to a few hundred pixels."""
    lines = raster.values[0, 0].movedim(axis, 0)
    return to_array(lines[:, :: max(1, lines.shape[1] // 256)])


def _frame_width(lines: np.ndarray, noise: float) -> int:
    """How many lines are mostly of one shade up to a straight edge. Air beside the body ends gradually."""
    filled = (np.abs(lines - np.median(lines[0])) > noise).mean(1)
    edge = int(np.argmax(filled > 0.3))
    return edge if edge > len(lines) // 10 and filled[edge] - filled[edge - 1] > 0.25 else 0


def _without_empty_space(volume: Raster) -> Raster:
    tissue = volume.at_spacing(4).values > 0.12
    return volume.cropped(volume.box_around(tissue, margin_mm=6)) if tissue.any() else volume


def _intensity_range(values: Tensor) -> tuple[float, float]:
    """Percentiles, so that markers and hot voxels do not set the scale, nor an empty background the top."""
    sparse = to_array(values.flatten()[:: values.numel() // 30_000 | 1])
    low = float(np.percentile(sparse, 0.5))
    tissue = sparse[sparse > max(low, sparse.mean() / 2 + low / 2)]
    return (low, float(np.percentile(tissue, 99.5))) if tissue.size else (float(values.min()), float(values.max()))
