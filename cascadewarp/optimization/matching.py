"""How well a mapping fits at one resolution, and in closed form which way would improve it."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.tasks import Task
from cascadewarp.tensors.correlation import LocalNCC, weighted_mean
from cascadewarp.tensors.fields import inside, sample, squared_norm
from cascadewarp.tensors.filters import gradient, resize, without_spots
from cascadewarp.tensors.mapping import Mapping
from cascadewarp.tensors.mind import mind_ssc

_LEAST_UNEXPLAINED = 0.2
_DETAIL_NOISE = 0.001
_DETAIL_FROM_CORRELATION, _DETAIL_FULL_CORRELATION = 0.6, 0.85
_NETWORK_LEAD = 1.04


@dataclass(frozen=True)
class Residuals:
    """A similarity near the current mapping, as the least squares of ``weight * (lacking - slopes · step)²``."""

    lacking: Tensor  # (1, channel, ...)
    slopes: Tensor  # (1, channel, dimension, ...), per voxel
    steepness: Tensor  # the sum of the squared slopes, (1, 1, ...)
    weight: Tensor  # (1, 1, ...)

    def pull(self) -> Tensor:
        """At each voxel, the force along each axis and, in a last channel, the stiffness against it."""
        pull = self.weight.new_empty(1, self.slopes.shape[2] + 1, *self.weight.shape[2:])
        force = torch.mul(self.lacking[:, :1], self.slopes[:, 0], out=pull[:, :-1])
        for channel in range(1, self.lacking.shape[1]):
            force.addcmul_(self.lacking[:, channel, None], self.slopes[:, channel])
        pull[:, -1:] = self.steepness
        return pull.mul_(self.weight)


class Correlation:
    """Local NCC of the intensities, for two images of one contrast."""

    def __init__(self, fixed: Tensor, moving: Tensor, task: Task, follows_detail: bool) -> None:
        self.moving, self.shape = moving, fixed.shape[2:]
        self.ncc = LocalNCC(fixed, task.window_sigma_voxels, _DETAIL_NOISE if follows_detail else task.noise)
        self.favors_matches, self.follows_detail = task.favors_matches, follows_detail

    def agreement(self, warped: Tensor, weight: Tensor) -> Tensor:
        return weighted_mean(self.ncc(warped), weight)

    def residuals(self, warped: Tensor, weight: Tensor) -> Residuals:
        lacking, confidence, correlation = self.ncc.residual(warped)
        if self.favors_matches:  # as local mutual information would: what has changed between the images pulls little
            correlation.clamp_(0, 1)
            confidence *= 2 * _LEAST_UNEXPLAINED * correlation / (1 + _LEAST_UNEXPLAINED - correlation.square())
        if self.follows_detail:  # elsewhere the field is held, or a rib would be drawn onto a new nodule
            excess = correlation - _DETAIL_FROM_CORRELATION
            lacking *= excess.div_(_DETAIL_FULL_CORRELATION - _DETAIL_FROM_CORRELATION).clamp_(0, 1)
        slopes = gradient(warped)
        return Residuals(lacking, slopes, squared_norm(slopes[:, 0]), confidence.mul_(weight))


class Difference:
    """Squared difference of features that mean the same in both images, such as organ probabilities."""

    def __init__(self, fixed: Tensor, moving: Tensor, strength: float) -> None:
        self.fixed, self.moving, self.strength, self.shape = fixed, moving, strength, fixed.shape[2:]
        self.fixed_slopes = gradient(fixed)  # near a match they equal the warped image's, and they never change
        self.steepness = squared_norm(self.fixed_slopes.flatten(1, 2))

    def agreement(self, warped: Tensor, weight: Tensor) -> Tensor:
        """Above 0 as far as the features match better than they would at random."""
        means = [(features * weight).flatten(2).sum(2) / weight.sum().clamp(min=1) for features in (self.fixed, warped)]
        products = weighted_mean(self.fixed * warped, weight) - (means[0] * means[1]).mean()
        return self.strength * warped.shape[1] * products

    def residuals(self, warped: Tensor, weight: Tensor) -> Residuals:
        return Residuals(self.fixed - warped, self.fixed_slopes, self.steepness, self.strength * weight)


class Structure(Difference):
    """MIND-SSC, for two contrasts. An edge that only one image shows must not pull, so magnitude is ignored."""

    def __init__(self, fixed: Tensor, moving: Tensor) -> None:
        super().__init__(mind_ssc(fixed), mind_ssc(moving), strength=1)
        self.inverse_energy = 1 / (squared_norm(self.fixed) + 1e-3)

    def residuals(self, warped: Tensor, weight: Tensor) -> Residuals:
        share = (self.fixed * warped).sum(1, keepdim=True).mul_(self.inverse_energy)
        lacking = (share * self.fixed).sub_(warped)
        return Residuals(lacking, self.fixed_slopes, self.steepness, weight * share.clamp(0, 1))


class Matcher:
    """The similarity terms of a pair at one spacing. The settings are those of a `Level`."""

    def __init__(
        self,
        pair: ScanPair,
        task: Task,
        spacing_mm: float,
        anatomy_strength: float,
        blind_mm: float = 0,
        follows_detail: bool = False,
    ) -> None:
        self.pair, self.shape = pair, pair.fixed.intensity.shape_at(spacing_mm)
        fixed = pair.fixed.intensity.resized(self.shape).values
        self.terms: list[Correlation | Difference] = []
        if pair.same_contrast:
            moving = pair.moving.intensity.no_finer_than(spacing_mm).values
            radius_voxels = round(blind_mm / 2 / spacing_mm)
            fixed, moving = without_spots(fixed, radius_voxels), without_spots(moving, radius_voxels)
            self.terms.append(Correlation(fixed, moving, task, follows_detail))
        else:
            moving = pair.moving.intensity.at_spacing(spacing_mm).values
            self.terms.append(Structure(fixed, moving))
        if anatomy_strength and pair.organ_features:
            organ_spacing_mm = max(spacing_mm, task.network_spacing_mm)
            fixed_organs, moving_organs = (organs.at_spacing(organ_spacing_mm).values for organs in pair.organ_features)
            self.terms.append(Difference(fixed_organs, moving_organs, anatomy_strength))
        region = _region(pair.fixed, task)
        self.regions = [resize(region, term.shape) for term in self.terms]

    def fit(self, mapping: Mapping) -> float:
        """Higher is better. What leaves the overlap counts as no match, so that fleeing it does not pay."""
        total = 0.0
        for (term, warped, weight), region in zip(self._views(mapping), self.regions):
            total += float(term.agreement(warped, weight) * weight.sum() / region.sum())
        return total

    def choose(self, starts: dict[str, Mapping]) -> tuple[str, Mapping]:
        """The start that fits best. The network knows more than the fit shows, so it keeps a close call."""
        if len(starts) == 1:
            return next(iter(starts.items()))
        best = max(starts, key=lambda name: self.fit(starts[name]) * (_NETWORK_LEAD if name == "network" else 1))
        return best, starts[best]

    def residuals(self, mapping: Mapping) -> list[Residuals]:
        return [term.residuals(warped, weight) for term, warped, weight in self._views(mapping)]

    def _views(self, mapping: Mapping) -> Iterator[tuple[Correlation | Difference, Tensor, Tensor]]:
        """Each term, its moving features on the fixed grid, and how much each voxel counts."""
        shape, mask = None, self.pair.moving.mask
        for term, region in zip(self.terms, self.regions):
            if term.shape != shape:
                shape, points = term.shape, mapping.points(term.shape)
                weight = inside(points).mul_(region)
                if mask:
                    weight *= sample(mask.values, points)
            yield term, sample(term.moving, points), weight


def _region(scan: Scan, task: Task) -> Tensor:
    """How much each part of the fixed scan counts, at any resolution."""
    if scan.mask:
        return scan.mask.values
    if scan.anatomy and task.surroundings_weight < 1:
        return scan.near_organs.clamp(min=task.surroundings_weight)
    return scan.intensity.values.new_ones(1, 1, *[1] * scan.intensity.dimension)
