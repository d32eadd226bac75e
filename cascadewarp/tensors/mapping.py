"""The registration itself, as every stage hands it to the next."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cascadewarp.tensors.fields import apply_affine, identity_points
from cascadewarp.tensors.filters import resize


@dataclass(frozen=True)
class Mapping:
    """Takes a point x of the fixed cube to ``affine(x + displacement(x))`` in the moving cube."""

    affine: Tensor  # (batch, dimension + 1, dimension + 1)
    displacement: Tensor | None = None  # (batch, dimension, ...), at any resolution

    @property
    def cube_ratio(self) -> float:
        """By how much the affine of a single mapping enlarges a volume, in cube units."""
        return abs(float(self.affine.cpu().det()))

    def displacement_on(self, shape: Sequence[int]) -> Tensor:
        if self.displacement is None:
            return self.affine.new_zeros(len(self.affine), len(shape), *shape)
        return resize(self.displacement, shape, extrapolate=True)

    def points(self, shape: Sequence[int]) -> Tensor:
        """Where the voxels of a fixed grid of `shape` land in the moving cube."""
        if self.displacement is None:
            return apply_affine(self.affine, identity_points(shape, self.affine.device))
        own_points = identity_points(self.displacement.shape[2:], self.affine.device) + self.displacement
        return resize(apply_affine(self.affine, own_points), shape, extrapolate=True)

    def nearest_affine(self) -> "Mapping":
        """The affine closest to a single mapping, by least squares over the middle of the fixed cube."""
        n = self.affine.shape[-1] - 1
        middle = functional.pad(self.points([12] * n), [-2, -2] * n)
        sources, targets = identity_points([8] * n, middle.device)[0].flatten(1) * 8 / 12, middle[0].flatten(1)
        affine = torch.eye(n + 1, device=self.affine.device)
        affine[:n, :n], affine[:n, n] = targets @ sources.T / sources.square().sum(1), targets.mean(1)
        return Mapping(affine[None])

    def after(self, affine: Tensor, shape: Sequence[int]) -> "Mapping":
        """The same mapping with another `affine`; a displacement of `shape` makes up the difference."""
        points = apply_affine(affine.inverse(), self.points(shape))
        return Mapping(affine, points - identity_points(shape, affine.device))
