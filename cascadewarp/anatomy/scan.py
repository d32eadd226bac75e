"""One image as the stages of the pipeline see it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from cascadewarp.tensors.arrays import to_tensor
from cascadewarp.tensors.fields import inside, sample
from cascadewarp.tensors.mapping import Mapping
from cascadewarp.tensors.overlap import encode_organs
from cascadewarp.tensors.raster import Raster

SURROUNDINGS_FROM_MM = 15
_SMALL_ORGAN_ML = 20


@dataclass(frozen=True)
class Scan:
    """Its rasters share one cube, each at its own resolution."""

    intensity: Raster  # in [0, 1]
    working_to_lps_mm: np.ndarray  # the identity, but for radiographs and for small specimens
    is_ct: bool = False
    anatomy: Raster | None = None  # the probability of each organ
    organ_sizes: tuple[float, ...] = ()  # in milliliters, or square centimeters of the working frame
    aspect: float = 1  # the width over the height that a film had, before it was stretched to a square
    inverted: bool = False  # a film that was stored as a negative
    quarter_turns: int = 0  # that a film needed to stand upright
    whole: "Scan | None" = None  # as it was before it was cropped to its organs
    mask: Raster | None = None  # where the image should steer the registration

    @property
    def cube_to_lps_mm(self) -> np.ndarray:
        return self.working_to_lps_mm @ self.intensity.cube_to_lps_mm

    @cached_property
    def all_organs(self) -> Raster:
        """The probability of any organ, in one channel."""
        assert self.anatomy is not None
        return self.anatomy.with_values(self.anatomy.values.sum(1, keepdim=True))

    @cached_property
    def near_organs(self) -> Tensor:
        """1 in and just round the organs, falling to 0 away from them."""
        organs = self.all_organs.no_finer_than(SURROUNDINGS_FROM_MM / 3)
        return (3 * organs.blurred(SURROUNDINGS_FROM_MM).values).clamp(max=1)


@dataclass(frozen=True)
class ScanPair:
    fixed: Scan
    moving: Scan
    same_contrast: bool | None = True  # whether what is bright in one is bright in the other; None: not yet known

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

    def overlaid(self, mapping: Mapping, spacing_mm: float) -> tuple[Raster, Tensor, Tensor]:
        """The fixed intensities at `spacing_mm`, the moving ones warped onto them, and 1 where the two overlap."""
        fixed = self.fixed.intensity.at_spacing(spacing_mm)
        points = mapping.points(fixed.shape)
        return fixed, sample(self.moving.intensity.no_finer_than(spacing_mm).values, points), inside(points)
