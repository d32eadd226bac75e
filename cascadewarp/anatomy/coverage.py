"""Noticing organs that an image cuts short. What is left of one gets stretched onto the whole, and matches it well."""

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.tensors.fields import inside, sample
from cascadewarp.tensors.jacobian import jacobian_determinant
from cascadewarp.tensors.mapping import Mapping

_LEAST_SIZE_RATIO = 0.5  # of all organs together; between two people it is seldom less
_LEAST_SHARE_IN_VIEW = 0.6


def covers_organs_unequally(pair: ScanPair, mapping: Mapping) -> bool:
    """Whether one scan holds far less of the organs, or much of them falls outside it."""
    if not (pair.fixed.anatomy and pair.moving.anatomy):
        return False
    shape = pair.fixed.intensity.shape_at(8)
    smaller, larger = sorted(sum(scan.organ_sizes) for scan in (pair.fixed, pair.moving))
    fixed, moving = pair.fixed.all_organs.resized(shape).values, pair.moving.all_organs.values
    points = mapping.points(shape)
    volumes = jacobian_determinant(mapping.displacement_on(shape)) * mapping.cube_ratio
    in_view = inside(points)
    return smaller < _LEAST_SIZE_RATIO * larger or any(
        (part * in_view).mean() < _LEAST_SHARE_IN_VIEW * whole.mean()
        for part, whole in [(fixed, fixed), (sample(moving, points) * volumes, moving)]
    )
