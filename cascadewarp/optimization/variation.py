"""The total-variation regularizer, which lets organs slide along each other and holds all else still."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cascadewarp.optimization.agreement import local_agreement
from cascadewarp.optimization.objective import Objective
from cascadewarp.optimization.regularizers import Update
from cascadewarp.optimization.terms import Residuals
from cascadewarp.tensors.arrays import constant
from cascadewarp.tensors.fields import sample, squared_norm
from cascadewarp.tensors.filters import blur, resize
from cascadewarp.tensors.mapping import Mapping

_MOST_GAIN = 3.0
_CLEAR_LEAD = 0.05  # in local correlation


@dataclass(frozen=True, kw_only=True)
class TotalVariation:
    """Penalizes the norm of the whole displacement's gradient (Vishnevskiy et al., 2017), by reweighted least squares.

    A jump costs no more than a ramp of the same height, and what the images do not ask for is taken back.
    """

    weight: float  # beside one minus the correlation
    smooth_below: float = 0.05  # the strain under which the penalty is quadratic
    bone_stiffness: float = 4  # how many times more it costs to bend what CT shows as bone
    retracts: bool = False  # first, wherever the start's displacement matches no better than none, it is taken back
    solver_iterations: int = 10

    def begin(
        self, objective: Objective, start: Mapping, cells: tuple[int, ...], stiffening: float
    ) -> tuple[Tensor, Update]:
        fixed, moving = objective.pair.scans
        extent_mm, base = fixed.intensity.extent_mm, start.displacement_on(cells)
        cell_mm, n = (extent_mm / cells).tolist(), len(cells)
        if self.retracts and start.displacement is not None:
            base = base * _share_borne_out(objective, start, cells)
        cube_to_mm = _per_channel(extent_mm[::-1] / 2, base)
        longest_step_mm = float(np.min(extent_mm / objective.shape))
        stiffness = base.new_tensor(self.weight * stiffening**2)
        if fixed.bone is not None:
            stiffness = stiffness * (1 + self.bone_stiffness * resize(fixed.bone, cells))
        elif moving.bone is not None:
            stiffness = stiffness * (1 + self.bone_stiffness * sample(moving.bone, start.points(cells)))

        # Far from a match the terms overstate their curvature, and near one they do not.
        gain, last_step_mm = torch.full_like(base[:, :1], _MOST_GAIN), torch.zeros_like(base)

        def update(terms: Sequence[Residuals], displacement: Tensor) -> Tensor:
            pooled = torch.stack([_pooled_per_mm(term, extent_mm, cells) for term in terms]).sum(0)
            force, curvature = pooled[:, :n], pooled[:, n:] / gain
            now_mm = displacement * cube_to_mm
            springs = _springs(now_mm, cell_mm, stiffness, self.smooth_below)
            step_mm = _solve(curvature, springs, _tension(now_mm, springs, force), self.solver_iterations)
            step_mm *= squared_norm(step_mm).div_(longest_step_mm**2).add_(1).rsqrt_()
            turned_back = (step_mm * last_step_mm).sum(1, keepdim=True) < 0
            gain.mul_(1.25 - 0.75 * turned_back).clamp_(1.2, _MOST_GAIN)
            last_step_mm.copy_(step_mm)
            return now_mm.add_(step_mm).div_(cube_to_mm)

        return base, update


def _share_borne_out(objective: Objective, mapping: Mapping, cells: Sequence[int]) -> Tensor:
    """A coarse level drags a body wall along with the liver, and too far for a finer one to bring it back by steps."""
    spacing_mm = float(np.min(objective.pair.fixed.intensity.extent_mm / objective.shape))
    (moved, weight), (still, _) = (
        local_agreement(objective.pair, each, round(spacing_mm)) for each in (mapping, Mapping(mapping.affine))
    )
    lead = blur(resize((moved - still) * (weight > 0), cells), 1) / _CLEAR_LEAD
    return (lead + 1 - 2 * blur(resize(still, cells), 1).clamp(0, 0.5)).clamp_(0, 1)


def _per_channel(values: np.ndarray, like: Tensor) -> Tensor:
    return constant(tuple(values), like.device).view(1, -1, *[1] * (like.ndim - 2))


def _pooled_per_mm(term: Residuals, extent_mm: np.ndarray, cells: Sequence[int]) -> Tensor:
    """The force and the structure tensor of each cell, for steps in millimeters."""
    per_mm = (term.weight.shape[2:] / extent_mm)[::-1]
    scales = np.concatenate([per_mm, np.outer(per_mm, per_mm)[np.triu_indices(len(cells))]])
    return resize(term.force_and(term.slopes.structure_tensor), cells) * _per_channel(scales, term.weight)


def _springs(field_mm: Tensor, cell_mm: Sequence[float], stiffness: Tensor, smooth_below: float) -> list[Tensor]:
    """Per axis, the spring between each two neighboring cells. It weakens as the strain around it grows."""
    squared_strain = torch.full_like(field_mm[:, :1], smooth_below**2)
    for axis, size_mm in enumerate(cell_mm, 2):
        squares = squared_norm(field_mm.diff(dim=axis))
        for side in _sides(squared_strain, axis):
            side.add_(squares, alpha=0.5 / size_mm**2)
    per_cell = squared_strain.rsqrt_().mul_(stiffness)
    return [torch.minimum(*_sides(per_cell, axis)) / size_mm**2 for axis, size_mm in enumerate(cell_mm, 2)]


def _sides(values: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Views of the cell before and the cell after each link along `axis`."""
    links = values.shape[axis] - 1
    return values.narrow(axis, 0, links), values.narrow(axis, 1, links)


def _tension(field: Tensor, springs: Sequence[Tensor], total: Tensor, sign: int = 1) -> Tensor:
    """Adds to `total` the force with which the springs pull on each cell of `field`."""
    for axis, spring in enumerate(springs, 2):
        stretch = field.diff(dim=axis)
        before, after = _sides(total, axis)
        before.addcmul_(stretch, spring, value=sign)
        after.addcmul_(stretch, spring, value=-sign)
    return total


def _solve(curvature: Tensor, springs: Sequence[Tensor], force: Tensor, iterations: int) -> Tensor:
    """The step at which the terms and the springs balance `force`."""
    n = force.shape[1]
    entries = np.zeros((n, n), int)
    entries[np.triu_indices(n)] = entries[np.triu_indices(n)[::-1]] = range(curvature.shape[1])
    channels = curvature.split(1, 1)
    columns = [torch.cat([channels[entry] for entry in column], 1) for column in entries]
    diagonal = torch.cat([channels[entry] for entry in entries.diagonal()], 1).add_(1e-12)
    for axis, spring in enumerate(springs, 2):
        for side in _sides(diagonal, axis):
            side.add_(spring)

    def resistance(step: Tensor) -> Tensor:
        total = columns[0] * step[:, :1]
        for axis in range(1, n):
            total.addcmul_(columns[axis], step[:, axis, None])
        return _tension(step, springs, total, sign=-1)

    return _conjugate_gradients(resistance, force, diagonal, iterations)


def _conjugate_gradients(multiply: Callable[[Tensor], Tensor], rest: Tensor, diagonal: Tensor, count: int) -> Tensor:
    """Preconditioned by the diagonal. It reads nothing back from a GPU, and overwrites `rest`, the right-hand side."""
    solution, direction = torch.zeros_like(rest), rest / diagonal
    size = rest.flatten() @ direction.flatten()
    for _ in range(count):
        product = multiply(direction)
        length = size / (direction.flatten() @ product.flatten() + 1e-30)
        solution.addcmul_(direction, length)
        scaled = rest.addcmul_(product, length, value=-1) / diagonal
        size, last_size = rest.flatten() @ scaled.flatten(), size
        direction = scaled.addcmul_(direction, size / (last_size + 1e-30))
    return solution
