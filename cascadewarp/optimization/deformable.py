"""Coarse-to-fine deformable refinement by smoothed, damped Gauss-Newton steps."""

from collections.abc import Callable, Iterator, Sequence

from torch import Tensor

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.optimization.matching import Matcher, Residuals
from cascadewarp.tasks import Level, Task
from cascadewarp.tensors.fields import compose, squared_norm, voxel_size
from cascadewarp.tensors.filters import blur, resize
from cascadewarp.tensors.jacobian import jacobian_determinant, relax
from cascadewarp.tensors.mapping import Mapping

_LONGEST_STEP_VOXELS = 0.5
_SQUEEZED = 0.2  # volume ratio
_STIFFENING_RANGE = 3  # smoothness 1 smooths this many times wider than 0 does
_FINEST_SHARE_OF_VOXEL = 0.65  # below this share of an image's own voxel, a level would fit only interpolation


def refine(
    pair: ScanPair,
    task: Task,
    starts: dict[str, Mapping],
    levels: Sequence[Level],
    smoothness: float,
    on_step: Callable[[float], None],
) -> tuple[str, Mapping]:
    """Refine every start at the first level, and the one that then fits best at the others. Returns its name too."""
    voxel_mm = max(scan.intensity.voxel_mm for scan in (pair.fixed, pair.moving))
    levels = [levels[0], *(level for level in levels[1:] if level.spacing_mm >= _FINEST_SHARE_OF_VOXEL * voxel_mm)]
    costs = [level.steps / level.spacing_mm**task.dimension for level in levels]
    total, done = sum(costs) + costs[0] * (len(starts) - 1), 0.0
    stiffening = _STIFFENING_RANGE ** (smoothness - 0.5)
    for level, cost in zip(levels, costs):
        matcher = Matcher(pair, task, level.spacing_mm, level.anatomy_strength, level.blind_mm, level.follows_detail)
        for name, start in starts.items():
            for mapping in _descend(matcher, start, level, task, stiffening):
                starts = starts | {name: mapping}
                done += cost / level.steps
                on_step(min(1, done / total))
        starts = dict([matcher.choose(starts)])
        del matcher  # or two levels would be in memory at once
    return starts.popitem()


def _descend(matcher: Matcher, start: Mapping, level: Level, task: Task, stiffening: float) -> Iterator[Mapping]:
    """Only the change from `start` is smoothed, so that what the start knows survives where the images say nothing."""
    cells = matcher.pair.fixed.intensity.shape_at(level.cell_mm)
    shape = cells if start.displacement is None else tuple(map(max, cells, start.displacement.shape[2:]))
    field_sigma = level.field_sigma_cells * stiffening * shape[0] / cells[0]
    displacement = base = start.displacement_on(shape)
    mapping, voxel = start, voxel_size(matcher.shape, base.device)
    velocity = base.new_zeros(1, len(cells), *cells)
    for number in range(1, level.steps + 1):
        step = _step_voxels(matcher.residuals(mapping), cells, level.step_sigma_cells * stiffening, task.damping)
        velocity.mul_(task.momentum).addcmul_(step, voxel)
        change = compose(displacement, resize(velocity, shape)).sub_(base)
        displacement = blur(change, field_sigma).add_(base)
        if number % 3 == 0:  # easing a squeeze early costs less accuracy than undoing a fold at the end
            squeezed = jacobian_determinant(displacement) < _SQUEEZED
            displacement = relax(displacement, squeezed.float(), sigma_voxels=0.7)
        mapping = Mapping(start.affine, displacement)
        yield mapping


def _step_voxels(terms: Sequence[Residuals], cells: Sequence[int], sigma_cells: float, damping: float) -> Tensor:
    """Force over stiffness, both averaged in a Gaussian window; weak structure is damped and long steps are cut."""
    pull = resize(terms[0].pull(), cells)
    for term in terms[1:]:
        pull += resize(term.pull(), cells)
    force, stiffness = blur(pull, sigma_cells).split([len(cells), 1], 1)
    typical = stiffness.square().sum() / stiffness.sum().clamp(min=1e-9)
    step = force * (len(cells) / (stiffness + (damping * typical + 1e-9)))
    return step.mul_(squared_norm(step).div_(_LONGEST_STEP_VOXELS**2).add_(1).rsqrt_())
