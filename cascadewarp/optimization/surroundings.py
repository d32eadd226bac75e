"""Fitting the chest wall after the lungs, without disturbing them: the two slide past each other."""

from collections.abc import Callable
from dataclasses import replace

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.optimization.deformable import refine
from cascadewarp.tasks import Task
from cascadewarp.tensors.filters import resize
from cascadewarp.tensors.mapping import Mapping

_SEAM_MM = 4


def extend_to_body(
    pair: ScanPair, task: Task, mapping: Mapping, smoothness: float, on_step: Callable[[float], None]
) -> tuple[ScanPair, Mapping]:
    """For scans that were cropped to their organs, the whole scans and a mapping between those."""
    fixed, moving, organs = pair.fixed.whole, pair.moving.whole, pair.fixed.anatomy
    if not (fixed and moving and organs) or mapping.displacement is None or pair.fixed.mask or pair.moving.mask:
        return pair, mapping
    field = pair.fixed.intensity.with_values(mapping.displacement)
    to_whole = field.cube_to_cube(fixed.intensity)
    grid = fixed.intensity.at_spacing(field.voxel_mm)
    cube_scales = to_whole[0].diagonal()[:-1].view(1, -1, 1, 1, 1)  # a crop only scales and shifts the cube
    displacement = field.sampled_on(grid, outside="border").values * cube_scales
    affine = pair.moving.intensity.cube_to_cube(moving.intensity) @ mapping.affine @ to_whole.inverse()

    near_organs = 4 * organs.sampled_on(grid).blurred(_SEAM_MM).values
    free = (1 - near_organs).clamp_(min=0)
    start = resize(displacement, grid.shape_at(2 * task.body[0].spacing_mm), extrapolate=True)
    bodies = ScanPair(replace(fixed, mask=grid.with_values(free)), moving)
    _, fitted = refine(bodies, task, {"organs": Mapping(affine, start)}, task.body, smoothness, on_step)
    change = fitted.displacement_on(grid.shape) - resize(start, grid.shape, extrapolate=True)
    return ScanPair(fixed, moving), Mapping(affine, displacement.addcmul_(change, free))
