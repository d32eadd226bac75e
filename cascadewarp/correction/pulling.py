"""One guide point pulls the tissue round it: each place takes the share of its move that the images bear out.

A move by ``share(x) * move`` changes volumes by ``1 + move · gradient(share)``. So the share must change slowly along
the move, and may jump across it, which lets the liver follow a point while the body wall beside it stays.
"""

import numpy as np
import torch
from torch import Tensor

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.correction.draft import Draft, Patch
from cascadewarp.correction.guides import PointPairs
from cascadewarp.correction.points import bump
from cascadewarp.optimization.agreement import structure_correlation
from cascadewarp.tensors.arrays import to_tensor
from cascadewarp.tensors.correlation import LocalNCC
from cascadewarp.tensors.fields import apply_affine, identity_points, inside, sample, squared_norm
from cascadewarp.tensors.filters import blur, resize
from cascadewarp.tensors.raster import Raster

# Lengths are working millimeters.
_SPACING = {2: 1.5, 3: 3}
_MOST_VOXELS = 100_000
_FARTHEST = 55  # so that nothing moves beyond 60, where the field is linear between its nodes
_LEAST_MOVE = 1.0  # the images cannot judge a smaller one
_MOST_PULLED = 20  # points, those that are farthest off
_CORE, _LEAST_RIM = 5, 7  # all follows within the first, and beyond a rim round it nothing has to
_RIM_PER_SQUARED_MOVE = 0.035  # a long move shears more than the cells of a field can hold
_BLUR_SHARE = 0.1  # of the move
_BLIND_REACH = 70  # of the bump that the shares follow where the images say nothing
_SHARES = 0, 0.2, 0.4, 0.6, 0.8, 1
_SHARPNESS = 100  # the log odds that a unit of correlation is worth
_SHARE_SIGMA = 0.3
_USUAL_STRAIN, _JUMP = 0.15, 2  # a place whose motion differs from the point's by more lies across a sliding surface
_SQUEEZE = 0.6, 0.9  # the share of its volume that tissue ahead of the point may lose: as a rule, and at most
_STRETCH = 1.5  # the same, that tissue behind it may gain


def pull_points(draft: Draft, pairs: PointPairs, scans: ScanPair) -> Draft:
    """One after the other, each holding still those that are in place. `follow_points` takes up what this leaves."""
    misses = draft.misses_mm(pairs) / draft.unit_mm
    in_place = misses <= _LEAST_MOVE
    if in_place.all():
        return draft
    spacing = _SPACING[scans.dimension]
    fixed, moving = (Raster(scan.intensity.no_finer_than(spacing).values, scan.cube_to_lps_mm) for scan in scans.scans)
    for index in np.argsort(-misses)[: min(_MOST_PULLED, (~in_place).sum())]:
        for least in (_LEAST_MOVE, 2 * _LEAST_MOVE):  # again, if a coarse or a crushed field has not followed
            ends_mm = np.vstack([pairs.fixed_mm[index], draft.deformation.carry_points(pairs.moving_mm[[index]])])
            if (length := float(np.linalg.norm(ends_mm[1] - ends_mm[0])) / draft.unit_mm) <= least:
                break
            pull = _Pull(draft.patch_round(ends_mm[:1], _reach(length) + 3 * _BLUR_SHARE * length), ends_mm, spacing)
            shares = pull.borne_out(draft, fixed, moving, scans.same_contrast)
            shares = pull.without_folds(shares * pull.sparing(pairs.fixed_mm[in_place]))
            draft = draft.preceded_by(pull.patch, shares * pull.move)
        in_place[index] = True
    return draft


def _reach(length: float) -> float:
    """Before the shares are blurred. What lies ahead of a point needs room."""
    return max(_FARTHEST - _BLUR_SHARE * length, length / _SQUEEZE[1])


class _Pull:
    """Of a point toward the place that already lands on its partner, on a grid over `patch`."""

    def __init__(self, patch: Patch, ends_mm: np.ndarray, spacing: float) -> None:
        self.patch, self.shape = patch, patch.shape_at(spacing, _MOST_VOXELS)
        self.start, end = patch.local(ends_mm)
        self.length = float(np.linalg.norm(end - self.start))
        self.move = self._vector(end - self.start) / patch.scale  # in cube units
        self.nodes = identity_points(self.shape, torch.device("cpu"))
        self.distances = self._distances_from(self.start)

    def borne_out(self, draft: Draft, fixed: Raster, moving: Raster, same_contrast: bool) -> Tensor:
        """The expected share, from how well each of `_SHARES` matches and what the neighbors take, in two rounds."""
        in_fixed = apply_affine(self.patch.field.cube_to_cube(fixed), self.nodes)
        target, choices = sample(fixed.values, in_fixed), to_tensor(_SHARES).view(-1, *[1] * (self.nodes.ndim - 1))
        pulled = draft.pulled(moving, self.patch, self.shape, "border")
        warped = torch.cat([self._ahead(pulled, share * self.length) for share in _SHARES])
        matches = LocalNCC(target, 1.0, 0.01)(warped) if same_contrast else structure_correlation(target, warped)
        evidence = blur(matches * inside(in_fixed), 1) * _SHARPNESS
        blind = bump(self.distances / _BLIND_REACH) * self._moving_alike()
        shares = blind
        for _ in range(2):
            usual = (blind + blur(shares, 1.5)) / 2
            prior = -0.5 * ((choices - usual) / _SHARE_SIGMA).square()
            # Only what the evidence changes counts: the prior's own mean is drawn inward by the ends of the range.
            gained = (prior + evidence).softmax(0) - prior.softmax(0)
            shares = (usual + (gained * choices).sum(0, keepdim=True)).clamp_(0, 1)
        for step in (3, 6):
            shares = (self._ahead(shares, step) + self._ahead(shares, -step)) / 2
        return blur(shares, 0.7) * (2 - 2 * self.distances / _FARTHEST).clamp_(0, 1)

    def sparing(self, points_mm: np.ndarray) -> Tensor:
        """0 at other points, rising to 1 on the way to this one."""
        free = torch.ones_like(self.distances)
        for place in self.patch.local(points_mm):
            if (apart := float(np.linalg.norm(place - self.start))) < _FARTHEST:
                free *= 1 - bump(self._distances_from(place) / max(apart, 1))
        return free

    def without_folds(self, shares: Tensor) -> Tensor:
        """1 at the point, 0 beyond its reach, and raised wherever it would fall too fast along the move."""
        reach = _reach(self.length)
        squeeze = float(np.clip(1.15 * self.length / reach, *_SQUEEZE))
        ahead = ((self.nodes * self.patch.scale - self._vector(self.start)) * self.move * self.patch.scale).sum(1, True)
        ahead /= self.length
        chord = (reach**2 - self.distances**2 + ahead**2).clamp_(min=0).sqrt_()
        most = (squeeze * (chord - ahead)).minimum(_STRETCH * (chord + ahead)).clamp_(min=0) / self.length
        core = (1 - (self.distances - _CORE) / max(_LEAST_RIM, _RIM_PER_SQUARED_MOVE * self.length**2)).clamp_(0, 1)
        shares = shares.maximum(core).minimum(most)
        for direction, slope in ((-1, squeeze), (1, _STRETCH)):
            step = 1.5
            while step * slope < self.length:
                shares = shares.maximum(self._ahead(shares, direction * step) - slope * step / self.length)
                step *= 2
        # A crease in the shares of a long move would fold the cells that it crosses.
        shares = blur(shares.minimum(most), round(_BLUR_SHARE * self.length / _SPACING[len(self.shape)], 1))
        return shares / sample(shares, self._vector(self.start) / self.patch.scale).clamp_(min=0.5)

    def _ahead(self, values: Tensor, distance: float) -> Tensor:
        """At each node, the value so far ahead of it along the move."""
        return sample(values, self.nodes + distance / self.length * self.move)

    def _moving_alike(self) -> Tensor:
        """1 where the result moves as it does at the point, and toward 0 across a surface on which it slides."""
        field = self.patch.field.values
        own = sample(field, self._vector(self.start) / self.patch.scale)
        apart = squared_norm((resize(field, self.shape) - own) * self.patch.scale).sqrt_()
        return 1 / (1 + ((apart - _USUAL_STRAIN * self.distances).clamp_(min=0) / _JUMP).square())

    def _distances_from(self, place: np.ndarray) -> Tensor:
        return squared_norm(self.nodes * self.patch.scale - self._vector(place)).sqrt_()

    def _vector(self, components: np.ndarray) -> Tensor:
        return to_tensor(components).view_as(self.patch.scale)
