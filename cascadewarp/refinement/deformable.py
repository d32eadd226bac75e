"""Coarse-to-fine deformable refinement by smoothed, damped Gauss-Newton steps."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cascadewarp.geometry.fields import compose, voxel_size
from cascadewarp.geometry.filters import blur, resize
from cascadewarp.geometry.mapping import Mapping
from cascadewarp.refinement.matching import Matcher, Residuals
from cascadewarp.scan import ScanPair
from cascadewarp.tasks import Level, Task

import os
P=dict(mom=0.6,damp=0.5,gain=1.0,clip=0.5)
_VOXELS_PER_CELL = 2  # the field is this much coarser than the images


def refine(
    pair: ScanPair,
    task: Task,
    starts: dict[str, Mapping],
    levels: Sequence[Level],
    smoothness: float,
    on_step: Callable[[float], None],
) -> tuple[str, Mapping]:
    """Refine every start at the first level, and the one that then fits best at the others. Returns its name too."""
    costs = [level.steps / level.spacing_mm**task.dimension for level in levels]
    total, done = sum(costs) + costs[0] * (len(starts) - 1), 0.0
    for level, cost in zip(levels, costs):
        matcher = Matcher(pair, task, level.spacing_mm, level.anatomy_strength)
        for name, start in starts.items():
            for mapping in _descend(matcher, start, level, stiffening=3 ** (smoothness - 0.5)):
                starts = starts | {name: mapping}
                done += cost / level.steps
                on_step(done / total)
        if len(starts) > 1:
            starts = dict([max(starts.items(), key=lambda start: matcher.fit(start[1]))])
    return next(iter(starts.items()))


def _descend(matcher: Matcher, start: Mapping, level: Level, stiffening: float):
    """Only the correction is smoothed, so that what the start knows survives where the images say nothing."""
    shape = [max(4, size // _VOXELS_PER_CELL) for size in matcher.shape]
    base = start.displacement_on(shape if start.displacement is None else list(map(max, shape, start.displacement.shape[2:])))
    mapping, voxel = start, voxel_size(matcher.shape, base.device)
    correction = velocity = base.new_zeros(1, len(shape), *shape)
    for _ in range(level.steps):
        step = _step_voxels(matcher.residuals(mapping), shape, level.step_sigma_cells * stiffening)
        velocity = torch.add(step * voxel, velocity, alpha=P['mom'])
        correction = blur(compose(correction, velocity), level.field_sigma_cells * stiffening)
        mapping = Mapping(start.affine, compose(base, resize(correction, base.shape[2:])))
        yield mapping


def _step_voxels(terms: Sequence[Residuals], shape: Sequence[int], sigma_cells: float) -> Tensor:
    pulls = []
    for term in terms:
        force = _sum_channels((term.lacking * term.weight)[:, :, None] * term.slopes)
        stiffness = term.slopes.square().flatten(1, 2).sum(1, keepdim=True).mul_(term.weight)
        pulls.append(torch.cat([resize(force, shape), resize(stiffness, shape)], 1))
    force, stiffness = blur(sum(pulls[1:], pulls[0]), sigma_cells).split([len(shape), 1], 1)
    typical = stiffness.square().sum() / stiffness.sum().clamp(min=1e-9)
    step = P['gain'] * len(shape) * force / (stiffness + P['damp'] * typical + 1e-9)
    return step * (1 + step.square().sum(1, keepdim=True) / P['clip']**2).rsqrt()


def _sum_channels(values: Tensor) -> Tensor:
    return values[:, 0] if values.shape[1] == 1 else values.sum(1)
