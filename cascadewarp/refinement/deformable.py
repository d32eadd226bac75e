"""Coarse-to-fine deformable refinement by smoothed, damped Gauss-Newton steps."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from cascadewarp.geometry.fields import compose, squared_norm, voxel_size
from cascadewarp.geometry.filters import blur, resize
from cascadewarp.geometry.mapping import Mapping
from cascadewarp.refinement.matching import Matcher, Residuals
from cascadewarp.scan import ScanPair
from cascadewarp.tasks import Level, Task

from cascadewarp.refinement.knobs import P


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


def _descend(matcher: Matcher, start: Mapping, level: Level, stiffening: float) -> Iterator[Mapping]:
    """Only the change from `start` is smoothed, so that what the start knows survives where the images say nothing."""
    cells = [max(4, round(size / level.voxels_per_cell)) for size in matcher.shape]
    shape = cells if start.displacement is None else list(map(max, cells, start.displacement.shape[2:]))
    field_sigma = level.field_sigma_cells * stiffening * shape[0] / cells[0]
    displacement = base = start.displacement_on(shape)
    mapping, voxel = start, voxel_size(matcher.shape, base.device)
    velocity = base.new_zeros(1, len(cells), *cells)
    for _ in range(level.steps):
        step = _step_voxels(matcher.residuals(mapping), cells, level.step_sigma_cells * stiffening)
        velocity.mul_(P["mom"]).addcmul_(step, voxel)
        displacement = blur(compose(displacement, resize(velocity, shape)).sub_(base), field_sigma).add_(base)
        mapping = Mapping(start.affine, displacement)
        yield mapping


def _step_voxels(terms: Sequence[Residuals], cells: Sequence[int], sigma_cells: float) -> Tensor:
    """Force over stiffness, both averaged in a Gaussian window; weak structure is damped and long steps are cut."""
    pull = resize(terms[0].pull(), cells)
    for term in terms[1:]:
        pull += resize(term.pull(), cells)
    force, stiffness = blur(pull, sigma_cells).split([len(cells), 1], 1)
    typical = stiffness.square().sum() / stiffness.sum().clamp(min=1e-9)
    step = force * (P["gain"] * len(cells) / (stiffness + (P["damp"] * typical + 1e-9)))
    return step.mul_(squared_norm(step).div_(P["clip"] ** 2).add_(1).rsqrt_())
