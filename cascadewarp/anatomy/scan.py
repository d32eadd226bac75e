"""One image, and a pair of them, as the stages of a recipe see them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.fields import apply_affine, inside, sample
from cascadewarp.tensors.filters import blur, resize
from cascadewarp.tensors.mapping import Mapping
from cascadewarp.tensors.overlap import encode_organs
from cascadewarp.tensors.raster import Raster

NEAR_ORGANS_MM = 15
_SMALL_ORGAN_ML = 20


@dataclass(frozen=True)
class Scan:
    """Its rasters and tensors share one cube, each at its own resolution."""

    intensity: Raster  # in [0, 1]
    working_to_lps_mm: np.ndarray  # the identity, but for radiographs and for small specimens
    ct_window_hu: tuple[float, float] | None = None  # what 0 and 1 stand for, in a CT
    padding: Tensor | None = None  # 1 where the image holds only its background value
    has_small_field: bool = False  # its padding hides tissue that the other scan of its pair shows
    anatomy: Raster | None = None  # the probability of each organ
    organ_sizes: tuple[float, ...] = ()  # in milliliters, or square centimeters of the working frame
    aspect: float = 1  # the width over the height that a film had, before it was stretched to a square
    inverted: bool = False  # a film that was stored as a negative
    quarter_turns: int = 0  # that a film needed to stand upright
    mask: Raster | None = None  # the user's: where the image should steer the registration
    weight: Tensor | None = None  # how much each place counts in the similarity, the mask included

    @property
    def is_ct(self) -> bool:
        return self.ct_window_hu is not None

    @property
    def cube_to_lps_mm(self) -> np.ndarray:
        return self.working_to_lps_mm @ self.intensity.cube_to_lps_mm

    @property
    def weight_or_one(self) -> Tensor:
        ones = self.intensity.values.new_ones(1, 1, *[1] * self.intensity.dimension)
        return ones if self.weight is None else self.weight

    def weighted(self, weight: Tensor) -> "Scan":
        """With `weight` as a further factor."""
        if self.weight is None:
            return replace(self, weight=weight)
        shape = tuple(map(max, weight.shape[2:], self.weight.shape[2:]))
        return replace(self, weight=resize(weight, shape) * resize(self.weight, shape))

    def intensity_of(self, hounsfield: float) -> float:
        assert self.ct_window_hu is not None
        return float(np.interp(hounsfield, self.ct_window_hu, [0, 1]))

    @cached_property
    def bone(self) -> Tensor | None:
        """From 0 in soft tissue to 1 in bone; None unless it is a CT."""
        if not self.is_ct:
            return None
        soft, hard = self.intensity_of(150), self.intensity_of(300)
        cortex = ((self.intensity.no_finer_than(3).values - soft) / max(hard - soft, 1e-3)).clamp_(0, 1)
        return (2 * blur(cortex, 1)).clamp_(max=1)  # with the marrow just within it

    @cached_property
    def all_organs(self) -> Raster:
        """The probability of any organ, in one channel."""
        assert self.anatomy is not None
        return self.anatomy.with_values(self.anatomy.values.sum(1, keepdim=True))

    @cached_property
    def near_organs(self) -> Tensor:
        """1 in and just round the organs, falling to 0 away from them."""
        organs = self.all_organs.no_finer_than(NEAR_ORGANS_MM / 3)
        return (3 * organs.blurred(NEAR_ORGANS_MM).values).clamp(max=1)


@dataclass(frozen=True)
class ScanPair:
    fixed: Scan
    moving: Scan
    same_contrast: bool = True  # whether what is bright in one is known to be bright in the other
    organ_spacing_mm: float = 0  # outlines are matched no finer than this

    @property
    def dimension(self) -> int:
        return self.fixed.intensity.dimension

    @property
    def scans(self) -> tuple[Scan, Scan]:
        return self.fixed, self.moving

    @property
    def has_mask(self) -> bool:
        return bool(self.fixed.mask or self.moving.mask)

    @cached_property
    def organ_features(self) -> tuple[Raster, Raster] | None:
        """The anatomy of both scans, ready to match. Small organs are amplified, or large ones would drown them."""
        fixed, moving = self.fixed.anatomy, self.moving.anatomy
        if not (fixed and moving):
            return None
        sizes = np.add(self.fixed.organ_sizes, self.moving.organ_sizes) / 2
        gains = to_tensor(np.clip(sizes / _SMALL_ORGAN_ML, 0.05, 1) ** -0.35).to(fixed.values.device)
        fixed, moving = (organs.with_values(encode_organs(organs.values, gains)) for organs in (fixed, moving))
        return fixed, moving

    def overlaid(self, mapping: Mapping, spacing_mm: float, *, cubic: bool = False) -> tuple[Raster, Tensor, Tensor]:
        """The fixed intensities at `spacing_mm`, the moving ones warped onto them, and how much each voxel counts.

        Thicker slices are divided only if the voxels are to be `cubic`.
        """
        scan = self.fixed.intensity
        fixed = scan.at_spacing(spacing_mm) if cubic else scan.no_finer_than(spacing_mm)
        points = mapping.points(fixed.shape)
        overlap = inside(points).mul_(resize(self.fixed.weight_or_one, fixed.shape))
        if self.moving.weight is not None:
            overlap *= sample(self.moving.weight, points)
        return fixed, sample(self.moving.intensity.no_finer_than(spacing_mm).values, points), overlap

    def to_patient(self, mapping: Mapping) -> tuple[np.ndarray, Raster | None]:
        """The affine in LPS millimeters, and the displacement that precedes it, in the units of its own cube."""
        affine_mm = self.moving.cube_to_lps_mm @ to_array(mapping.affine[0]) @ np.linalg.inv(self.fixed.cube_to_lps_mm)
        field = None if mapping.displacement is None else Raster(mapping.displacement, self.fixed.cube_to_lps_mm)
        return affine_mm, field

    def from_patient(self, affine_mm: np.ndarray, field: Raster | None = None) -> Mapping:
        """The reverse of `to_patient`, also for what another preparation of the same two images gave."""
        device = self.fixed.intensity.values.device
        affine = np.linalg.solve(self.moving.cube_to_lps_mm, affine_mm @ self.fixed.cube_to_lps_mm)
        if field is None:
            return Mapping(to_tensor(affine)[None].to(device))
        own_grid = Raster(self.fixed.intensity.values, self.fixed.cube_to_lps_mm)
        grid = own_grid.with_values(torch.empty(1, 0, *own_grid.shape_like(field), device=device))
        vectors_to_cube = field.cube_to_cube(grid).to(device)
        vectors_to_cube[:, :-1, -1] = 0
        displacement = apply_affine(vectors_to_cube, field.sampled_on(grid, outside="border").values)
        return Mapping(to_tensor(affine)[None].to(device), displacement)
