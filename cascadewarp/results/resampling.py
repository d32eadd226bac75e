"""Rasters and the moving image at the fixed image's voxels, a slab at a time: ITK's values in a tenth of its time."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import permutations

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from cascadewarp.files.conversion import cube_to_lps_mm
from cascadewarp.files.intensity import background_value, sample_values
from cascadewarp.hardware.devices import gpu_shortcoming
from cascadewarp.results.deformation import Deformation
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.banded import AxisFilter, filter_axes
from cascadewarp.tensors.fields import apply_affine, identity_points, sample
from cascadewarp.tensors.filters import interpolation_matrix
from cascadewarp.tensors.raster import Raster

type SlabJob = Callable[[slice, torch.device], None]

CPU = torch.device("cpu")
_SLAB_VOXELS = 4_200_000  # one thread's share at a time, and one band on a GPU
_BAND_VOXELS = 250_000  # what stays in a CPU's cache, with the part of the moving image that it reaches
_MOST_THREADS = 8  # each holds about 100 MB


def image_like(values: np.ndarray, reference: sitk.Image) -> sitk.Image:
    image = sitk.GetImageFromArray(values, isVector=False)
    image.CopyInformation(reference)
    return image


def slab_tasks(job: SlabJob, grid: sitk.Image, device: torch.device) -> list[Callable[[], None]]:
    """`job` for each run of slices or rows of `grid`. The CPU takes over a slab on which a GPU gives up."""

    def run(rows: slice) -> None:
        try:
            job(rows, device)
        except RuntimeError as error:
            if not gpu_shortcoming(error):
                raise
            job(rows, CPU)

    shape = grid.GetSize()[::-1]
    voxels = min(_SLAB_VOXELS, max(_BAND_VOXELS, math.prod(shape) // _MOST_THREADS))
    return [partial(run, rows) for rows in _runs(shape, voxels)]


def run_tasks(tasks: list[Callable[[], None]]) -> None:
    """Side by side, each on one core. Threads that share each small operation would wait for one another."""
    threads = torch.get_num_threads()
    if min(threads, len(tasks)) == 1:
        for task in tasks:
            task()
        return
    pool = ThreadPoolExecutor(min(threads, _MOST_THREADS), initializer=torch.set_num_threads, initargs=(1,))
    try:
        list(pool.map(lambda task: task(), tasks))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # part of the setting is the whole process's


class Upsampler:
    """A raster, interpolated linearly at the voxels of a grid."""

    def __init__(self, raster: Raster, grid: sitk.Image) -> None:
        raster = Raster(raster.values, np.linalg.solve(cube_to_lps_mm(grid), raster.cube_to_lps_mm)).upright()
        self._values, self._grid_to_raster = raster.values, np.linalg.inv(raster.cube_to_lps_mm)
        self._centers = [(2 * np.arange(size) + 1) / size - 1 for size in grid.GetSize()[::-1]]
        scales, shifts = np.diag(self._grid_to_raster)[:-1], self._grid_to_raster[:-1, -1]
        self._indices: list[np.ndarray] = []  # with parallel axes, each can be interpolated on its own
        if np.allclose(self._grid_to_raster[:-1, :-1], np.diag(scales), atol=1e-6):
            for positions, scale, shift, size in zip(self._centers, scales[::-1], shifts[::-1], raster.shape):
                indices = (scale * positions + shift + 1) * size / 2 - 0.5
                self._indices.append(indices.clip(0, size - 1))
        self._filters: dict[torch.device, list[AxisFilter]] = {}

    def planes(self, rows: slice, device: torch.device) -> tuple[Tensor, AxisFilter]:
        """A few full-size planes, ``(1, channel, plane, [y,] x)``, and the filter that makes `rows` of them."""
        if not self._indices:
            first, *others = (to_tensor(each).to(device) for each in (self._centers[0][rows], *self._centers[1:]))
            points = torch.stack(torch.meshgrid(first, *others, indexing="ij")[::-1])[None]
            points = apply_affine(to_tensor(self._grid_to_raster)[None].to(device), points)
            return sample(self._values.to(device), points), AxisFilter(torch.eye(len(first)), device)
        if device not in self._filters:
            self._filters[device] = [
                _interpolator(indices, size, device) for indices, size in zip(self._indices[1:], self._values.shape[3:])
            ]
        indices = self._indices[0][rows]
        used = slice(math.floor(indices.min()), math.ceil(indices.max()) + 1)
        planes = filter_axes(self._values[:, :, used].to(device), [None, *self._filters[device]])
        return planes, _interpolator(indices - used.start, planes.shape[2], device)

    def slab(self, rows: slice, device: torch.device) -> Tensor:
        """Of the first channel."""
        planes, between = self.planes(rows, device)
        return between(planes, 2)[0, 0]


class Warp:
    """The moving image at the voxels of the fixed grid, by linear interpolation or from the `nearest` voxel.

    Beyond the image, and where it holds NaN, lies its background. Given `outside`, that lies beyond it and NaN stays.
    """

    def __init__(
        self, moving: sitk.Image, deformation: Deformation, nearest: bool = False, outside: float | None = None
    ) -> None:
        grid, field = deformation.fixed_grid, deformation.field
        self._grid, self._moving = grid, moving  # whose voxels are only viewed
        n, to_cube = grid.GetDimension(), np.linalg.solve(cube_to_lps_mm(moving), deformation.affine_mm)
        to_cube[:-1, -1] += _tie_break(moving, nearest)
        # The moving image's axes in the order of the fixed grid's, so that a slab reaches only a few of its slices.
        steps = np.abs((to_cube @ cube_to_lps_mm(grid))[:n, :n])
        order = max(permutations(range(n)), key=lambda order: steps[order, range(n)].sum())
        self._source = sitk.GetArrayViewFromImage(moving).T.transpose(order).T
        if field is None:  # two cells a side, whose centers are the corners of the grid
            field = Raster(torch.zeros(1, n, *[2] * n), cube_to_lps_mm(grid) @ np.diag([2.0] * n + [1]))
        places = identity_points(field.shape, field.values.device) + field.values
        places = apply_affine(to_tensor(to_cube[[*order, n]] @ field.cube_to_lps_mm)[None], places)
        self._places = Upsampler(field.with_values(places), grid)
        self._background, self.dtype = background_value(moving) if outside is None else outside, self._source.dtype
        self._mode, self._fills_gaps = "nearest" if nearest else "bilinear", outside is None
        is_wide = self.dtype.itemsize == 8 or (nearest and self.dtype in (np.int32, np.uint32))
        self._exact = np.float64 if is_wide else np.float32  # an atlas may number its labels by the hundred million

    def bands(self, rows: slice, device: torch.device) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Runs of the slab's second axis, each with values that the pixel type can hold, and 1 where the image is."""
        device = CPU if self._exact is np.float64 else device  # not every GPU has doubles
        planes, between = self._places.planes(rows, device)
        shape = (planes.shape[3], between.new_size, *planes.shape[4:])
        # In a turned scan, narrower bands than this would each convert much the same part of the moving image.
        low, high = planes[0, -2, :, shape[0] // 2].aminmax()
        least_voxels = int(float(high - low) / 2 * self._source.shape[1]) * math.prod(shape[1:])
        for band in _runs(shape, max(least_voxels, _BAND_VOXELS if planes.is_cpu else _SLAB_VOXELS)):
            places = planes[:, :, :, band].contiguous()
            source = to_tensor(self._source[self._narrow_to_reach(places)], self._exact)[None, None].to(device)
            points, background = between(places, 2), source.new_full((), self._background)
            values = sample(source, points.to(source.dtype), self._mode)[0, 0]
            reached = points[0].abs_().amax(0).le_(1).to(source.dtype)  # `inside` without its copy, a tenth of the time
            if self.dtype.kind != "f":
                yield band, torch.lerp(background, values.round_(), reached), reached
                continue
            if self._fills_gaps:
                reached *= values.isfinite()
            yield band, values.where(reached > 0, background), reached

    def values(self) -> np.ndarray:
        """All of the result, made on the CPU."""
        values = np.empty(self._grid.GetSize()[::-1], self.dtype)

        def fill(rows: slice, device: torch.device) -> None:
            for band, found, _ in self.bands(rows, device):
                values[rows, band] = to_array(found)

        run_tasks(slab_tasks(fill, self._grid, CPU))
        return values

    def _narrow_to_reach(self, places: Tensor) -> tuple[slice, ...]:
        """The box, along two axes, that `places` reach in the moving image. They are moved into its cube."""
        box = []
        for coordinates, size in zip((places[0, -1], places[0, -2]), self._source.shape):
            low, high = ((float(end) + 1) / 2 * size for end in coordinates.aminmax())
            start = int(min(max(low - 1, 0), max(size - 2, 0)))
            count = int(min(max(high + 2, start + 2), size)) - start
            coordinates.mul_(size / count).add_((size - 2 * start) / count - 1)
            box.append(slice(start, start + count))
        return tuple(box)


def warped_values(image: sitk.Image, deformation: Deformation) -> np.ndarray:
    """`image` at the voxels of the fixed grid, in floating point; NaN where it does not reach."""
    if "float" not in image.GetPixelIDTypeAsString():
        image = sitk.Cast(image, sitk.sitkFloat32)
    return Warp(image, deformation, outside=np.nan).values()


def upsampled(raster: Raster, grid: sitk.Image, device: torch.device = CPU) -> sitk.Image:
    """A raster of one channel, interpolated linearly at the voxels of `grid`."""
    values, upsampler = np.empty(grid.GetSize()[::-1], np.float32), Upsampler(raster, grid)

    def fill(rows: slice, device: torch.device) -> None:
        values[rows] = to_array(upsampler.slab(rows, device))

    run_tasks(slab_tasks(fill, grid, device))
    return image_like(values, grid)


def _runs(shape: tuple[int, ...], voxels: int) -> list[slice]:
    thickness = max(1, voxels // math.prod(shape[1:]))
    return [slice(start, min(start + thickness, shape[0])) for start in range(0, shape[0], thickness)]


def _interpolator(indices: np.ndarray, size: int, device: torch.device) -> AxisFilter:
    return AxisFilter(interpolation_matrix(to_tensor(indices, np.float64), size), device)


def _tie_break(image: sitk.Image, nearest: bool) -> np.ndarray:
    """A shift, in cube units, that changes no whole value by more than a few hundredths.

    Halfway between two voxels a mask is 0.5, and would be rounded the same way at both of its ends.
    """
    if nearest:  # just beyond single precision, and upwards as in ITK
        return 1e-3 / np.array(image.GetSize()) + 5e-7
    if sitk.GetArrayViewFromImage(image).dtype.kind == "f":
        return np.zeros(image.GetDimension())
    voxels = np.array([0.004, 0.007, 0.013])[: image.GetDimension()] / max(1, np.ptp(sample_values(image)))
    return 2 * voxels / image.GetSize()
