"""The registration itself, as every stage hands it to the next."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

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
