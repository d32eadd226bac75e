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
_SLAB_VOXELS = 4_200_000  # one thread's share at a time, and one piece on a GPU
_PIECE_VOXELS = 270_000  # what stays in a CPU's cache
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
    voxels = min(_SLAB_VOXELS, max(_PIECE_VOXELS, math.prod(shape) // _MOST_THREADS))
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

    def planes(self, rows: slice, device: torch.device) -> tuple[Tensor, np.ndarray]:
        """A few full-size planes, ``(channel, plane, [y,] x)``, and the fractional index among them of each row."""
        if not self._indices:
            first, *others = (to_tensor(each).to(device) for each in (self._centers[0][rows], *self._centers[1:]))
            points = torch.stack(torch.meshgrid(first, *others, indexing="ij")[::-1])[None]
            points = apply_affine(to_tensor(self._grid_to_raster)[None].to(device), points)
            return sample(self._values.to(device), points)[0], np.arange(len(first))
        if device not in self._filters:
            self._filters[device] = [
                AxisFilter(interpolation_matrix(to_tensor(indices, np.float64), size), device)
                for indices, size in zip(self._indices[1:], self._values.shape[3:])
            ]
        indices = self._indices[0][rows]
        used = slice(math.floor(indices.min()), math.ceil(indices.max()) + 1)
        planes = filter_axes(self._values[:, :, used].to(device), [None, *self._filters[device]])
        return planes[0], indices - used.start

    def pieces(self, rows: slice, device: torch.device) -> Iterator[tuple[slice, Tensor]]:
        """Runs of `rows`, each with its values, ``(1, channel, row, [y,] x)``."""
        return _blended(*self.planes(rows, device), rows)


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

    def pieces(self, rows: slice, device: torch.device) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Runs of `rows`, each with the values that the pixel type can hold, and with 1 where the image reaches."""
        device = CPU if self._exact is np.float64 else device  # not every GPU has doubles
        planes, indices = self._places.planes(rows, device)
        # Only the slices that the slab reaches, which the sampler reads faster and more exactly.
        size = len(self._source)
        low, high = ((float(end) + 1) / 2 * size for end in planes[-1].aminmax())
        start = int(np.clip(low - 1, 0, max(size - 2, 0)))
        count = int(np.clip(high + 2, start + 2, size)) - start
        planes[-1].mul_(size / count).add_((size - 2 * start) / count - 1)
        source = to_tensor(self._source[start : start + count], self._exact)[None, None].to(device)
        background = source.new_full((), self._background)
        for piece, points in _blended(planes, indices, rows):
            values = sample(source, points.to(source.dtype), self._mode)[0, 0]
            reached = points[0].abs_().amax(0).le_(1).to(source.dtype)  # `inside` without its copy, a tenth of the time
            if self.dtype.kind != "f":
                yield piece, torch.lerp(background, values.round_(), reached), reached
                continue
            if self._fills_gaps:
                reached *= values.isfinite()
            yield piece, values.where(reached > 0, background), reached

    def values(self) -> np.ndarray:
        """All of the result, made on the CPU."""
        values = np.empty(self._grid.GetSize()[::-1], self.dtype)

        def fill(rows: slice, device: torch.device) -> None:
            for piece, slab, _ in self.pieces(rows, device):
                values[piece] = to_array(slab)

        run_tasks(slab_tasks(fill, self._grid, CPU))
        return values


def warped_values(image: sitk.Image, deformation: Deformation) -> np.ndarray:
    """`image` at the voxels of the fixed grid, in floating point; NaN where it does not reach."""
    if "float" not in image.GetPixelIDTypeAsString():
        image = sitk.Cast(image, sitk.sitkFloat32)
    return Warp(image, deformation, outside=np.nan).values()


def upsampled(raster: Raster, grid: sitk.Image, device: torch.device = CPU) -> sitk.Image:
    """A raster of one channel, interpolated linearly at the voxels of `grid`."""
    values, upsampler = np.empty(grid.GetSize()[::-1], np.float32), Upsampler(raster, grid)

    def fill(rows: slice, device: torch.device) -> None:
        for piece, slab in upsampler.pieces(rows, device):
            values[piece] = to_array(slab)[0, 0]

    run_tasks(slab_tasks(fill, grid, device))
    return image_like(values, grid)


def _runs(shape: tuple[int, ...], voxels: int) -> list[slice]:
    thickness = max(1, voxels // math.prod(shape[1:]))
    return [slice(start, min(start + thickness, shape[0])) for start in range(0, shape[0], thickness)]


def _blended(planes: Tensor, indices: np.ndarray, rows: slice) -> Iterator[tuple[slice, Tensor]]:
    """Interpolates between `planes` at the rising `indices`, in one operation for all rows between the same two."""
    channels, count, *sides = planes.shape
    fractions = to_tensor(indices % 1).to(planes.device).view(-1, *[1] * len(sides))
    for piece in _runs((len(indices), *sides), _PIECE_VOXELS if planes.is_cpu else _SLAB_VOXELS):
        values = planes.new_empty(channels, piece.stop - piece.start, *sides)
        for below, start, length in zip(*np.unique(indices[piece].astype(int), return_index=True, return_counts=True)):
            ends = planes[:, below, None], planes[:, min(below + 1, count - 1), None]
            between = slice(start, start + length)
            torch.lerp(*ends, fractions[piece][between], out=values[:, between])
        yield slice(rows.start + piece.start, rows.start + piece.stop), values[None]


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
