"""Regularizers. Each turns the residuals of the terms into the next displacement, by its own idea of what is smooth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from cascadewarp.optimization.objective import Objective
from cascadewarp.optimization.terms import Residuals
from cascadewarp.tensors.fields import compose, squared_norm, voxel_size
from cascadewarp.tensors.filters import blur, resize
from cascadewarp.tensors.mapping import Mapping

type Update = Callable[[Sequence[Residuals], Tensor], Tensor]  # takes the displacement so far, in cube units

_LONGEST_STEP_VOXELS = 0.5


class Regularizer(Protocol):
    def begin(
        self, objective: Objective, start: Mapping, cells: tuple[int, ...], stiffening: float
    ) -> tuple[Tensor, Update]:
        """The displacement of `start`, on the grid that this regularizer works on, and the function that improves it.

        `cells` is the shape of the control grid. `stiffening` is 1 by default, and more for a stiffer result.
        """


@dataclass(frozen=True, kw_only=True)
class GaussianSmoothing:
    """As in the demons algorithm: each step is smoothed, and then the sum of the steps.

    Only the change from the start is smoothed, so that what a network knows survives where the images say nothing.
    """

    step_sigma_cells: float
    field_sigma_cells: float
    momentum: float = 0.6
    damping: float = 0.5  # as a share of the curvature at a typical edge

    def begin(
        self, objective: Objective, start: Mapping, cells: tuple[int, ...], stiffening: float
    ) -> tuple[Tensor, Update]:
        shape = cells if start.displacement is None else tuple(map(max, cells, start.displacement.shape[2:]))
        field_sigma = self.field_sigma_cells * stiffening * shape[0] / cells[0]
        base = start.displacement_on(shape)
        voxel, velocity = voxel_size(objective.shape, base.device), base.new_zeros(1, len(cells), *cells)

        def update(terms: Sequence[Residuals], displacement: Tensor) -> Tensor:
            velocity.mul_(self.momentum).addcmul_(self._step_voxels(terms, cells, stiffening), voxel)
            change = compose(displacement, resize(velocity, shape)).sub_(base)
            return blur(change, field_sigma).add_(base)

        return base, update

    def _step_voxels(self, terms: Sequence[Residuals], cells: Sequence[int], stiffening: float) -> Tensor:
        """Force over curvature, both averaged in a Gaussian window; weak structure is damped and long steps are cut."""
        pooled, *others = (resize(term.force_and(term.slopes.squared_norm), cells) for term in terms)
        for other in others:
            pooled += other
        force, curvature = blur(pooled, self.step_sigma_cells * stiffening).split([len(cells), 1], 1)
        typical = curvature.square().sum() / curvature.sum().clamp(min=1e-9)
        step = force * (len(cells) / (curvature + (self.damping * typical + 1e-9)))
        return step.mul_(squared_norm(step).div_(_LONGEST_STEP_VOXELS**2).add_(1).rsqrt_())
