"""Similarity terms. Each compares two scans at one resolution, and gives its least-squares form for the optimizer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.tensors.correlation import LocalNCC, weighted_mean
from cascadewarp.tensors.fields import squared_norm
from cascadewarp.tensors.filters import gradient, without_spots
from cascadewarp.tensors.information import pointwise_information
from cascadewarp.tensors.mind import mind_ssc

_LEAST_UNEXPLAINED = 0.2  # of a window's variance


class Slopes:
    """The gradient of an image's channels per voxel, and the products of it that the optimizers need."""

    def __init__(self, image: Tensor) -> None:
        self.values = gradient(image)  # (1, channel, axis, ...)

    @cached_property
    def squared_norm(self) -> Tensor:
        return squared_norm(self.values.flatten(1, 2))

    @cached_property
    def structure_tensor(self) -> Tensor:
        """Summed over the channels: the upper triangle of each voxel's matrix, row by row, ``(1, 3 or 6, ...)``."""
        first, *others = self.values.unbind(1)
        tensor = self.values.new_empty(1, first.shape[1] * (first.shape[1] + 1) // 2, *first.shape[2:])
        for axis, row in enumerate(tensor.split(list(range(first.shape[1], 0, -1)), 1)):
            torch.mul(first[:, axis, None], first[:, axis:], out=row)
            for channel in others:
                row.addcmul_(channel[:, axis, None], channel[:, axis:])
        return tensor


@dataclass(frozen=True)
class Residuals:
    """A similarity near the current mapping, as the least squares of ``weight * (residual - slopes · step)²``."""

    residual: Tensor  # (1, channel, ...)
    slopes: Slopes
    weight: Tensor  # (1, 1, ...)

    def force_and(self, curvature: Tensor) -> Tensor:
        """At each voxel, weighted: the force along each axis, and then the channels of `curvature`."""
        slopes = self.slopes.values
        n = slopes.shape[2]
        both = slopes.new_empty(1, n + curvature.shape[1], *slopes.shape[3:])
        force = torch.mul(self.residual[:, :1], slopes[:, 0], out=both[:, :n])
        for channel in range(1, self.residual.shape[1]):
            force.addcmul_(self.residual[:, channel, None], slopes[:, channel])
        force.mul_(self.weight)
        torch.mul(curvature, self.weight, out=both[:, n:])
        return both


class Term(Protocol):
    fixed: Tensor  # (1, channel, ...); the term is evaluated on this grid
    moving: Tensor  # what is warped onto that grid

    def agreement(self, warped: Tensor, weight: Tensor) -> Tensor:
        """One number: higher is better, and 0 is chance."""

    def residuals(self, warped: Tensor, weight: Tensor) -> Residuals: ...


# Takes the pair and a spacing in millimeters: a term's class, or a `functools.partial` of it with its settings.
# None is a term that does not apply to the pair.
type TermFactory = Callable[[ScanPair, float], Term | None]


class LocalCorrelation:
    """Local NCC of the intensities, for two images of one contrast."""

    def __init__(
        self,
        pair: ScanPair,
        spacing_mm: float,
        *,
        window_sigma_voxels: float = 1.3,
        noise: float = 0.01,  # contrast below this share of the intensity range counts as none
        robust: bool = False,  # windows that correlate well pull hardest, and those with no counterpart not at all
        trusted_between: tuple[float, float] | None = None,  # correlations over which a window's pull fades in
        hidden_spots_mm: float = 0,  # bright spots up to this size are not seen
        most_planes_per_slice: int = 100,  # the grid is isotropic unless it would divide thick slices more than this
    ) -> None:
        fixed = pair.fixed.intensity
        fixed = fixed.resized(
            [min(a, b * most_planes_per_slice) for a, b in zip(fixed.shape_at(spacing_mm), fixed.shape)]
        )
        radius_voxels = round(hidden_spots_mm / 2 / spacing_mm)
        self.fixed = without_spots(fixed.values, radius_voxels)
        self.moving = without_spots(pair.moving.intensity.no_finer_than(spacing_mm).values, radius_voxels)
        self.ncc = LocalNCC(self.fixed, window_sigma_voxels, noise)
        self.robust, self.trusted_between = robust, trusted_between

    def agreement(self, warped: Tensor, weight: Tensor) -> Tensor:
        return weighted_mean(self.ncc(warped), weight)

    def residuals(self, warped: Tensor, weight: Tensor) -> Residuals:
        residual, precision, correlation = self.ncc.residual(warped)
        if self.robust:  # the weights of local mutual information
            correlation.clamp_(0, 1)
            precision *= 2 * _LEAST_UNEXPLAINED * correlation / (1 + _LEAST_UNEXPLAINED - correlation.square())
        if self.trusted_between:
            low, high = self.trusted_between
            residual *= (correlation - low).div_(high - low).clamp_(0, 1)
        return Residuals(residual, Slopes(warped), precision.mul_(weight))


class FeatureDifference:
    """Squared difference of features that mean the same in both images."""

    def __init__(self, fixed: Tensor, moving: Tensor, strength: float) -> None:
        self.fixed, self.moving, self.strength = fixed, moving, strength

    @cached_property
    def slopes(self) -> Slopes:
        """The fixed image's: near a match they equal the warped image's, and they never change."""
        return Slopes(self.fixed)

    def agreement(self, warped: Tensor, weight: Tensor) -> Tensor:
        """How much more the features coincide than they would at random."""
        means = [(features * weight).flatten(2).sum(2) / weight.sum().clamp(min=1) for features in (self.fixed, warped)]
        products = weighted_mean(self.fixed * warped, weight) - (means[0] * means[1]).mean()
        return self.strength * warped.shape[1] * products

    def residuals(self, warped: Tensor, weight: Tensor) -> Residuals:
        return Residuals(self.fixed - warped, self.slopes, self.strength * weight)


def organ_overlap(pair: ScanPair, spacing_mm: float, *, strength: float) -> Term | None:
    """The difference of the organs' probabilities, if both scans have outlines."""
    if not pair.organ_features:
        return None
    fixed, moving = (organs.at_spacing(max(spacing_mm, pair.organ_spacing_mm)).values for organs in pair.organ_features)
    return FeatureDifference(fixed, moving, strength)


class Mind(FeatureDifference):
    """MIND-SSC, for two contrasts. An edge that only one image shows must not pull, so magnitude is ignored."""

    def __init__(self, pair: ScanPair, spacing_mm: float, *, strength: float = 1) -> None:
        fixed, moving = (mind_ssc(scan.intensity.at_spacing(spacing_mm).values) for scan in (pair.fixed, pair.moving))
        super().__init__(fixed, moving, strength)
        self.inverse_energy = 1 / (squared_norm(self.fixed) + 1e-6)

    def residuals(self, warped: Tensor, weight: Tensor) -> Residuals:
        share = (self.fixed * warped).sum(1, keepdim=True).mul_(self.inverse_energy)
        residual = (share * self.fixed).sub_(warped)
        return Residuals(residual, self.slopes, share.clamp_(0, 1).mul_(weight).mul_(self.strength))


class MutualInformation:
    """Over the whole overlap, for two contrasts that share few edges, such as PET and CT."""

    def __init__(self, pair: ScanPair, spacing_mm: float) -> None:
        self.fixed, self.moving = (s.intensity.no_finer_than(spacing_mm).values for s in (pair.fixed, pair.moving))

    def agreement(self, warped: Tensor, weight: Tensor) -> Tensor:
        return weighted_mean(pointwise_information(self.fixed, warped, weight)[0], weight)

    def residuals(self, warped: Tensor, weight: Tensor) -> Residuals:
        """By Fisher scoring: the mean square of the derivative stands in for the curvature."""
        _, derivative = pointwise_information(self.fixed, warped, weight)
        slopes = Slopes(warped)
        curvature = weighted_mean(derivative.square(), weight * slopes.squared_norm) + 1e-6
        return Residuals(derivative.div_(curvature), slopes, weight * curvature)


def by_contrast(same: TermFactory = LocalCorrelation, different: TermFactory = Mind) -> TermFactory:
    """The first term for scans that are known to share a contrast, else the second."""
    return lambda pair, spacing_mm: (same if pair.same_contrast else different)(pair, spacing_mm)
