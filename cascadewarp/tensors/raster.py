"""A tensor that knows where it lies in the patient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations

import numpy as np
import torch
from torch import Tensor

from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.fields import apply_affine, identity_points, sample
from cascadewarp.tensors.filters import blur, resize

_MOST_VOXELS = 7_000_000  # matching two contrasts takes about 600 bytes for each


@dataclass(frozen=True)
class Raster:
    """Every method returns a raster in which the anatomy stays at its physical position."""

    values: Tensor  # (1, channel, [z,] y, x)
    cube_to_lps_mm: np.ndarray  # homogeneous, float64
    _resized: dict[tuple[int, ...], "Raster"] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape[2:])

    @property
    def dimension(self) -> int:
        return len(self.shape)

    @cached_property
    def extent_mm(self) -> np.ndarray:
        """Side lengths, in the order of `shape`."""
        return 2 * np.linalg.norm(self.cube_to_lps_mm[:-1, :-1], axis=0)[::-1]

    @property
    def voxel_mm(self) -> float:
        """The side of a cube as large as a voxel."""
        return self.spacing_for(math.prod(self.shape))

    def with_values(self, values: Tensor) -> "Raster":
        return Raster(values, self.cube_to_lps_mm)

    def resized(self, shape: Sequence[int]) -> "Raster":
        """Kept, as many stages ask for the same; so never write to its values."""
        shape = tuple(shape)
        if shape == self.shape:
            return self
        if shape not in self._resized:
            self._resized[shape] = self.with_values(resize(self.values, shape))
        return self._resized[shape]

    def blurred(self, sigma_mm: float) -> "Raster":
        """For nearly cubic voxels. The width is rounded, so that scans of similar size share their filters."""
        return self.with_values(blur(self.values, round(sigma_mm / self.voxel_mm, 1)))

    def at_spacing(self, spacing_mm: float) -> "Raster":
        return self.resized(self.shape_at(spacing_mm))

    def no_finer_than(self, spacing_mm: float) -> "Raster":
        return self.resized([min(sizes) for sizes in zip(self.shape, self.shape_at(spacing_mm))])

    def shape_at(self, spacing_mm: float, multiple: int = 1, most_voxels: int = _MOST_VOXELS) -> tuple[int, ...]:
        """The shape nearest to `spacing_mm`, or to `most_voxels` if that is coarser; `multiple` divides its sides."""
        spacing_mm, smallest = max(spacing_mm, self.spacing_for(most_voxels)), max(multiple, 4)
        counts = self.extent_mm / spacing_mm / multiple + 1e-6  # so that rounding errors decide no tie
        return tuple(max(smallest, multiple * round(count)) for count in counts.tolist())

    def shape_like(self, other: "Raster") -> tuple[int, ...]:
        """The shape at which this raster's voxels are as long as those of `other`, in each direction."""
        steps = np.linalg.solve(other.cube_to_lps_mm[:-1, :-1], self.cube_to_lps_mm[:-1, :-1]).T * other.shape[::-1]
        return tuple(max(2, round(size)) for size in np.linalg.norm(steps, axis=1)[::-1].tolist())

    def spacing_for(self, voxels: float) -> float:
        """In millimeters: that of a grid of so many cubic voxels."""
        return (math.prod(self.extent_mm.tolist()) / voxels) ** (1 / self.dimension)

    def upright(self) -> "Raster":
        """Axes swapped and flipped so that x, y and z run as nearly as they can to the left, the back and the head."""
        n = self.dimension
        direction = self.cube_to_lps_mm[:n, :n] / self.extent_mm[::-1]
        order = max(permutations(range(n)), key=lambda order: np.abs(direction[range(n), order]).sum())
        signs = np.where(direction[range(n), order] < 0, -1, 1)
        new_to_old = np.zeros((n + 1, n + 1))
        new_to_old[[*order, n], range(n + 1)] = [*signs, 1]
        values = self.values.permute(0, 1, *(n + 1 - axis for axis in reversed(order)))
        flipped = [n + 1 - axis for axis in range(n) if signs[axis] < 0]
        return Raster(values.flip(flipped) if flipped else values, self.cube_to_lps_mm @ new_to_old)

    def cropped(self, box: Sequence[slice]) -> "Raster":
        """The voxels in `box`; where it reaches past the raster, the edge values repeat."""
        values = self.values
        for axis, (side, size) in enumerate(zip(box, self.shape), 2):
            if side.start >= 0 and side.stop <= size:
                values = values.narrow(axis, side.start, side.stop - side.start)
            else:
                index = torch.arange(side.start, side.stop, device=values.device).clamp(0, size - 1)
                values = values.index_select(axis, index)
        low, high = (np.array([(side.start, side.stop) for side in box]).T / self.shape * 2 - 1)[:, ::-1]
        new_to_old = np.diag([*(high - low) / 2, 1.0])
        new_to_old[:-1, -1] = (high + low) / 2
        return Raster(values, self.cube_to_lps_mm @ new_to_old)

    def padded(self, margins: Sequence[int]) -> "Raster":
        """With so many voxels more at both ends of each axis, in which the edge values repeat."""
        return self.cropped([slice(-margin, size + margin) for size, margin in zip(self.shape, margins)])

    def cube_to_cube(self, other: "Raster") -> Tensor:
        """The affine, as a batch of one, that takes a point of this cube to the same place in the cube of `other`."""
        return to_tensor(np.linalg.solve(other.cube_to_lps_mm, self.cube_to_lps_mm))[None].to(self.values.device)

    def sampled_on(self, other: "Raster", mode: str = "bilinear", outside: str = "zeros") -> "Raster":
        points = apply_affine(other.cube_to_cube(self), identity_points(other.shape, other.values.device))
        return other.with_values(sample(self.values.to(points.device), points, mode, outside))

    def box_around(self, region: Tensor, margin_mm: float = 0) -> list[slice]:
        """The voxels of this raster that hold a non-empty boolean `region`, on the same cube at any resolution."""
        box = []
        for axis, (size, side_mm) in enumerate(zip(self.shape, self.extent_mm)):
            hits = np.flatnonzero(to_array(region[0, 0].movedim(axis, 0).flatten(1).any(1).byte()))
            scale, margin = size / region.shape[2 + axis], margin_mm / side_mm * size
            start, stop = np.floor(hits[0] * scale - margin), np.ceil((hits[-1] + 1) * scale + margin)
            box.append(slice(max(0, int(start)), min(size, int(stop))))
        return box
