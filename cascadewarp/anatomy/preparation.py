"""The prepare stage: any image becomes an upright, cropped scan of bounded size with intensities in [0, 1]."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from cascadewarp.anatomy.borders import unpadded_box, without_frame
from cascadewarp.anatomy.scan import Scan
from cascadewarp.anatomy.study import Study
from cascadewarp.anatomy.task import GENERAL, Task
from cascadewarp.errors import InputError
from cascadewarp.files.conversion import cube_to_lps_mm, to_raster
from cascadewarp.files.intensity import AIR_HU
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.filters import blur, resize
from cascadewarp.tensors.raster import Raster

FILM_SIDE_MM = 384  # a picture's own spacing means nothing, so every one counts as this square
TISSUE_ABOVE = 0.12  # of the intensity range

_CPU = torch.device("cpu")
_SLAB_VOXELS = 2_000_000  # converted at a time, so that a large scan never exists in floating point
_DENSEST_HU = 1500  # metal would bleed into its surroundings
_LEAST_HUMAN_SIZE_MM = 70  # the side of a cube as large as the volume
_ZOOMED_SIZE_MM = 220
_LONGEST_ZOOMED_SIDE_MM = 400  # so that a thin slab through a person stays near its size


def working_zoom(fixed: sitk.Image, moving: sitk.Image) -> float:
    """Working millimeters per header millimeter: 1 for people, whom the schedules suit, but not for a mouse."""
    if fixed.GetDimension() == 2:
        return 1
    sides_mm = np.array([np.multiply(image.GetSize(), image.GetSpacing()) for image in (fixed, moving)])
    larger_mm = float(np.cbrt(sides_mm.prod(1).max()))
    if larger_mm >= _LEAST_HUMAN_SIZE_MM:
        return 1
    return max(1, min(_ZOOMED_SIZE_MM / larger_mm, _LONGEST_ZOOMED_SIDE_MM / float(sides_mm.max())))


def prepare(study: Study, task: Task, zoom: float = 1, device: torch.device = _CPU) -> Scan:
    """Made once for each study and task."""
    if task.dimension == 2:
        return study.prepared((task, device), lambda: _prepared_picture(study, task, device))
    return study.prepared((task, zoom, device), lambda: _prepared_volume(study, task, zoom, device))


def reduced(study: Study, spacing_mm: float, device: torch.device) -> Raster:
    """A volume in its own units (CT in HU), upright and unpadded, no finer than `spacing_mm` and never enlarged."""
    raster = study.prepared(("reduced", spacing_mm), lambda: _reduced(study, spacing_mm, device))
    return raster.with_values(raster.values.to(device))  # what a GPU has made also serves the error map on the CPU


def turned(scan: Scan, rotation: np.ndarray) -> Scan:
    """A prepared volume on new axes, which are the columns of `rotation` in its working frame."""
    assert scan.padding is not None
    new_to_old = np.eye(4)
    new_to_old[:3, :3] = rotation
    source = Raster(scan.intensity.values, new_to_old.T @ scan.intensity.cube_to_lps_mm)
    box = np.diag([*np.abs(source.cube_to_lps_mm[:3, :3]).sum(1), 1])
    box[:, 3] = source.cube_to_lps_mm[:, 3]
    empty = Raster(source.values.new_empty(1, 0, 1, 1, 1), box)
    fine, coarse = (
        empty.with_values(source.values.new_empty(1, 0, *empty.shape_at(mm))) for mm in (source.voxel_mm, 4)
    )
    padding = 1 - source.with_values(1 - scan.padding).sampled_on(coarse).values
    return Scan(source.sampled_on(fine), scan.working_to_lps_mm @ new_to_old, scan.ct_window_hu, padding)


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
    return replace(scan, mask=region).weighted(region.values)


def _prepared_picture(study: Study, task: Task, device: torch.device) -> Scan:
    raster = to_raster(study.image)
    raster = _unless_blank(raster.with_values(_fill_gaps(raster.values).to(device)), study)
    raster = without_frame(raster, float(np.ptp(_intensity_range(raster.values)))).upright()
    square = Raster(raster.values, np.diag([FILM_SIDE_MM / 2, FILM_SIDE_MM / 2, 1])).at_spacing(task.finest_spacing_mm)
    working_to_lps_mm = raster.cube_to_lps_mm @ np.linalg.inv(square.cube_to_lps_mm)
    return Scan(_windowed(square, *_intensity_range(square.values)), working_to_lps_mm, aspect=_aspect(raster))


def _prepared_volume(study: Study, task: Task, zoom: float, device: torch.device) -> Scan:
    spacing_mm = min(task.finest_spacing_mm, GENERAL.finest_spacing_mm) / zoom
    raster = reduced(study, spacing_mm, device)
    raster = Raster(raster.values, np.diag([zoom, zoom, zoom, 1]) @ raster.cube_to_lps_mm)
    window_hu = None if study.hounsfield_offset is None else task.ct_window_hu
    low, high = window_hu or _intensity_range(raster.values)
    clipped = raster.with_values(raster.values.clamp(low, high)).no_finer_than(task.finest_spacing_mm)
    tissue = clipped.at_spacing(4).values > low + TISSUE_ABOVE * (high - low)
    if tissue.any():
        clipped = clipped.cropped(clipped.box_around(tissue, margin_mm=6))
    intensity = _windowed(clipped, low, high)
    padding = study.prepared(("padding", spacing_mm, zoom, device), lambda: _padding(raster))
    padding = padding.sampled_on(intensity.no_finer_than(4), outside="border")
    return Scan(intensity, np.diag([1 / zoom, 1 / zoom, 1 / zoom, 1]), window_hu, padding.values)


def _padding(volume: Raster) -> Raster:
    """1 where it holds only its background value."""
    coarse = volume.no_finer_than(3)
    darkest = coarse.values.amin()
    return coarse.with_values((coarse.values <= darkest + 0.004 * (coarse.values.mean() - darkest)).float())


def _reduced(study: Study, spacing_mm: float, device: torch.device) -> Raster:
    values = sitk.GetArrayViewFromImage(study.image)
    box = unpadded_box(values)
    grid = Raster(torch.empty(1, 0, *values.shape), cube_to_lps_mm(study.image)).cropped(box)
    shape = np.minimum(grid.shape, grid.shape_at(spacing_mm)).tolist()
    narrow = torch.empty(1, 1, grid.shape[0], *shape[1:], device=device)
    thickness = max(1, _SLAB_VOXELS // values[0].size)
    for start in range(0, grid.shape[0], thickness):
        slab = to_tensor(values[box][start : start + thickness])[None, None].to(device)
        if values.dtype.kind == "f":
            slab = _fill_gaps(slab)
        if study.hounsfield_offset is not None:  # first, or padding of -3024 would bleed inwards
            slab.add_(study.hounsfield_offset).clamp_(AIR_HU, _DENSEST_HU)
        narrow[:, :, start : start + thickness] = resize(slab, [slab.shape[2], *shape[1:]])
    return _unless_blank(grid.with_values(resize(narrow, shape)).upright(), study)


def _unless_blank(raster: Raster, study: Study) -> Raster:
    low, high = raster.values.aminmax()
    if high - low <= 1e-5 * high.abs():
        raise InputError(f"The {study.role} is blank (one value everywhere); pick an image that shows anatomy.")
    return raster


def _windowed(raster: Raster, low: float, high: float) -> Raster:
    return raster.with_values((raster.values - low).div_(high - low).clamp_(0, 1))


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


def _intensity_range(values: Tensor) -> tuple[float, float]:
    """Percentiles, so that markers and hot voxels do not set the scale, nor an empty background the top."""
    sparse = to_array(values.flatten()[:: values.numel() // 30_000 | 1])
    low = float(np.percentile(sparse, 0.5))
    tissue = sparse[sparse > max(low, sparse.mean() / 2 + low / 2)]
    return (low, float(np.percentile(tissue, 99.5))) if tissue.size else (float(values.min()), float(values.max()))
