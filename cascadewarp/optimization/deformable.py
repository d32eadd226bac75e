"""Coarse-to-fine deformable refinement by Gauss-Newton steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.hardware.replay import replayed
from cascadewarp.optimization.objective import Objective, Starts
from cascadewarp.optimization.regularizers import Regularizer
from cascadewarp.optimization.terms import TermFactory
from cascadewarp.tensors.jacobian import jacobian_determinant, relax
from cascadewarp.tensors.mapping import Mapping

_STIFFENING_RANGE = 3  # smoothness 1 smooths this many times wider than 0 does
_FINEST_SHARE_OF_VOXEL = 0.65  # below this share of an image's own voxel, a level would fit only interpolation


@dataclass(frozen=True, kw_only=True)
class Level:
    """One resolution of a schedule."""

    spacing_mm: float  # of the images
    control_spacing_mm: float  # of the displacement field
    iterations: int
    terms: Sequence[TermFactory]
    regularizer: Regularizer
    least_volume_ratio: float = 0.2  # what is squeezed further is eased


def refine(
    pair: ScanPair, starts: Starts, levels: Sequence[Level], smoothness: float, on_step: Callable[[float], None]
) -> tuple[str, Mapping]:
    """Refine every start at the first level, and the one that then fits best at the others. Returns its name too."""
    voxel_mm = max(scan.intensity.voxel_mm for scan in (pair.fixed, pair.moving))
    levels = [levels[0], *(level for level in levels[1:] if level.spacing_mm >= _FINEST_SHARE_OF_VOXEL * voxel_mm)]
    costs = [level.iterations / level.spacing_mm**pair.dimension for level in levels]
    total, done = sum(costs) + costs[0] * (len(starts) - 1), 0.0
    stiffening = _STIFFENING_RANGE ** (smoothness - 0.5)
    for level, cost in zip(levels, costs):
        objective = Objective(pair, level.spacing_mm, level.terms)
        for name, start in starts.items():
            for mapping in _descend(objective, start, level, stiffening):
                starts = starts | {name: mapping}
                done += cost / level.iterations
                on_step(min(1, done / total))
        starts = dict([objective.choose(starts)])
        del objective  # or two levels would be in memory at once
    return starts.popitem()


def _descend(objective: Objective, start: Mapping, level: Level, stiffening: float) -> Iterator[Mapping]:
    cells = tuple(map(min, objective.pair.fixed.intensity.shape_at(level.control_spacing_mm), objective.shape))
    displacement, update = level.regularizer.begin(objective, start, cells, stiffening)
    step = replayed(lambda so_far: update(objective.residuals(Mapping(start.affine, so_far)), so_far))
    for number in range(1, level.iterations + 1):
        displacement = step(displacement)
        if number % 3 == 0:  # easing a squeeze early costs less accuracy than undoing a fold at the end
            squeezed = jacobian_determinant(displacement) < level.least_volume_ratio
            displacement = relax(displacement, squeezed.float(), sigma_voxels=0.7)
        yield Mapping(start.affine, displacement)
