"""Parallel slices, wherever they lie, as one volume with even spacing and square axes."""

import numpy as np
import SimpleITK as sitk

from cascadewarp.files.intensity import sample_array
from cascadewarp.files.limits import check_size

# Headers round their numbers, and so small a departure is no reason to interpolate.
_SLICE_TOLERANCE = 0.1  # of the distance between slices
_PIXEL_TOLERANCE = 0.25


def regular_volume(
    planes: np.ndarray, steps_mm: np.ndarray, corners_mm: np.ndarray, labels: bool = False, name: str = "The image"
) -> sitk.Image:
    """A volume that holds all of `planes`, ``(slices, rows, columns)``. A regular stack keeps its values exactly.

    `steps_mm`, ``(2, 3)``, leads to the next column and to the next row. `corners_mm`, ``(slices, 3)``, is each slice's
    first pixel, in order along the stack. Both are in LPS. `labels` interpolates by nearest neighbor.
    """
    axes, in_plane_mm, offsets_mm = _stack_frame(steps_mm, corners_mm)
    spacing_mm, corner_mm = np.diag(in_plane_mm), np.zeros(2)
    if is_sheared(planes.shape, steps_mm, corners_mm):
        planes, corner_mm = _squared(planes, in_plane_mm, offsets_mm[:, :2], labels, name)
    if not is_even(offsets_mm[:, 2]):
        planes = _evened(planes, offsets_mm[:, 2], labels, name)
    image = sitk.GetImageFromArray(planes, isVector=False)
    image.SetSpacing([*spacing_mm, offsets_mm[-1, 2] / (len(planes) - 1) if len(planes) > 1 else 1.0])
    image.SetDirection(axes.ravel().tolist())
    image.SetOrigin((corners_mm[0] + axes[:, :2] @ corner_mm).tolist())
    return image


def is_even(places_mm: np.ndarray) -> bool:
    """Whether rising positions along a line are evenly spaced."""
    if len(places_mm) < 3:
        return True
    even_mm, step_mm = np.linspace(places_mm[0], places_mm[-1], len(places_mm), retstep=True)
    return bool(np.abs(places_mm - even_mm).max() <= _SLICE_TOLERANCE * step_mm)


def is_sheared(shape: tuple[int, ...], steps_mm: np.ndarray, corners_mm: np.ndarray) -> bool:
    """Whether square axes would misplace a pixel, as under a tilted gantry."""
    _, in_plane_mm, offsets_mm = _stack_frame(steps_mm, corners_mm)
    drift_mm = np.abs(offsets_mm[:, :2]).max(0) + np.array([abs(in_plane_mm[0, 1]) * (shape[-2] - 1), 0])
    return bool((drift_mm > _PIXEL_TOLERANCE * np.diag(in_plane_mm)).any())


def usual_gap_mm(places_mm: np.ndarray) -> float:
    """The finest distance between slices that is more than an exception."""
    return float(np.quantile(np.diff(places_mm), 0.1, method="higher"))


def _stack_frame(steps_mm: np.ndarray, corners_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Orthonormal axes as columns, and along them the two steps, ``(2, 2)``, and each corner's way from the first."""
    normal = np.cross(*steps_mm)
    if normal @ (corners_mm[-1] - corners_mm[0]) < 0:
        normal = -normal
    axes, lengths = np.linalg.qr(np.column_stack([*steps_mm, normal]))
    axes = axes * np.sign(np.diag(lengths)) + 0.0
    return axes, (axes.T @ steps_mm.T)[:2], (corners_mm - corners_mm[0]) @ axes


def _squared(
    planes: np.ndarray, in_plane_mm: np.ndarray, offsets_mm: np.ndarray, labels: bool, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """The planes, each resampled within itself onto one square grid, and the first pixel of that grid."""
    spacing_mm, (rows, columns) = np.diag(in_plane_mm), planes.shape[1:]
    box_mm = np.array([[0, 0], [columns - 1, 0], [0, rows - 1], [columns - 1, rows - 1]]) @ in_plane_mm.T
    low = np.round((offsets_mm.min(0) + box_mm.min(0)) / spacing_mm)
    size = (np.round((offsets_mm.max(0) + box_mm.max(0)) / spacing_mm) - low + 1).astype(int).tolist()
    check_size((*size, len(planes)), 1, name)
    method, outside = (sitk.sitkNearestNeighbor, 0) if labels else (sitk.sitkLinear, np.nanmin(sample_array(planes)))
    squared = np.empty((len(planes), size[1], size[0]), planes.dtype)
    for index, (plane, offset_mm) in enumerate(zip(planes, offsets_mm)):
        to_pixels = np.linalg.solve(in_plane_mm, np.column_stack([np.diag(spacing_mm), low * spacing_mm - offset_mm]))
        move = sitk.AffineTransform(to_pixels[:, :2].ravel().tolist(), to_pixels[:, 2].tolist())
        grid = sitk.Image(size, sitk.sitkUInt8)
        moved = sitk.Resample(sitk.GetImageFromArray(plane), grid, move, method, float(outside), sitk.sitkFloat64)
        squared[index] = _rounded_for(sitk.GetArrayViewFromImage(moved), planes.dtype)
    return squared, low * spacing_mm


def _evened(planes: np.ndarray, places_mm: np.ndarray, labels: bool, name: str) -> np.ndarray:
    count = round(places_mm[-1] / usual_gap_mm(places_mm)) + 1
    check_size((*planes.shape[:0:-1], count), 1, name)
    indices = np.interp(np.linspace(0, places_mm[-1], count), places_mm, np.arange(len(planes)))
    evened = np.empty((count, *planes.shape[1:]), planes.dtype)
    for target, index in enumerate(indices):
        if labels or abs(index - round(index)) < 0.01:
            evened[target] = planes[round(index)]
        else:
            below, weight = int(index), index % 1
            evened[target] = _rounded_for((1 - weight) * planes[below] + weight * planes[below + 1], planes.dtype)
    return evened


def _rounded_for(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return values if dtype.kind == "f" else values.round()
