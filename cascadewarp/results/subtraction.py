"""Temporal subtraction: the fixed image minus the warped one, brought to the fixed image's tone curve."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import SimpleITK as sitk
from torch import Tensor

from cascadewarp.files.intensity import AIR_HU, hounsfield_offset
from cascadewarp.results.metrics import lattice
from cascadewarp.tensors.arrays import to_tensor

_QUANTILES = np.linspace(0.002, 0.998, 65)
_TABLE_SIZE = 65536
_CHANGED_SHARE = 0.04  # so much of the overlap may be a finding without bending the curve


@dataclass(frozen=True)
class ToneCurve:
    """A rising or falling curve from the values of one image to those of another. It goes straight on at its ends."""

    first: float
    last: float
    table: Tensor
    slope: float

    @classmethod
    def fit(cls, source: np.ndarray, target: np.ndarray, sign: int) -> Self:
        """The curve that gives `source` the histogram of `target`, where both are finite and have not changed."""
        samples = np.stack([sign * source.ravel(), target.ravel()]).astype(float)
        samples = samples[:, np.isfinite(samples).all(0)]
        if samples.size:  # a frame or a collimator, at either end of the scale, belongs to one image only
            between = (samples > samples.min(1, keepdims=True)) & (samples < samples.max(1, keepdims=True))
            samples = samples[:, between.all(0)]
        if not samples.size:
            return cls(0, 1, to_tensor([0, 1]), 1)
        # Matched with the rest, a lesion that has grown would be given its old share of the histogram.
        levels, matched = _matching_quantiles(samples)
        change = np.abs(np.interp(samples[0], levels, matched) - samples[1])
        levels, matched = _matching_quantiles(samples[:, change <= np.quantile(change, 1 - _CHANGED_SHARE)])
        span = max(levels[-1] - levels[0], 1e-12)
        table = np.interp(np.linspace(levels[0], levels[-1], _TABLE_SIZE), levels, matched)
        slope = (matched[-1] - matched[0]) / span
        return cls(float(sign * levels[0]), float(sign * (levels[0] + span)), to_tensor(table), float(sign * slope))

    def __call__(self, values: Tensor) -> Tensor:
        """`values` are finite."""
        bounded = values.clamp(*sorted((self.first, self.last)))
        steps = len(self.table) - 1
        index = (bounded - self.first).mul_(steps / (self.last - self.first or 1)).round_().clamp_(0, steps)
        return self.table.to(values.device).take(index.long()).add_(values - bounded, alpha=self.slope)


@dataclass(frozen=True)
class Subtraction:
    """Takes values of the fixed and of the warped image to their difference, in the fixed image's units."""

    tone_curve: ToneCurve | None  # None for two CTs: Hounsfield units already agree, and a change in them is a finding
    fixed_air: float = 0
    moving_air: float = 0

    @classmethod
    def between(cls, fixed: sitk.Image, moving: sitk.Image, transform: sitk.Transform, opposite_polarity: bool) -> Self:
        fixed_offset, moving_offset = hounsfield_offset(fixed), hounsfield_offset(moving)
        if fixed_offset is not None and moving_offset is not None:
            return cls(None, AIR_HU - fixed_offset, AIR_HU - moving_offset)
        grid = lattice(fixed)
        warped = sitk.Resample(moving, grid, transform, sitk.sitkLinear, np.nan, sitk.sitkFloat32)
        source, target = sitk.GetArrayViewFromImage(warped), sitk.GetArrayViewFromImage(grid)
        return cls(ToneCurve.fit(source, target, -1 if opposite_polarity else 1))

    def matched(self, warped: Tensor) -> Tensor:
        """Values of the moving image, as the fixed image would show them. A CT's padding counts as air."""
        if self.tone_curve:
            return self.tone_curve(warped)
        return warped.clamp(min=self.moving_air).add_(self.fixed_air - self.moving_air)

    def __call__(self, fixed: Tensor, warped: Tensor, overlap: Tensor) -> Tensor:
        """0 where `overlap` is."""
        fixed = fixed if self.tone_curve else fixed.clamp(min=self.fixed_air)
        return (fixed - self.matched(warped.float())).mul_(overlap.float()).nan_to_num_(0, 0, 0)


def _matching_quantiles(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    old, new = np.quantile(samples, _QUANTILES, axis=1).T
    levels, group = np.unique(old, return_inverse=True)  # a flat background spans many quantiles
    return levels, np.bincount(group, new) / np.bincount(group)
