"""The body round a pair of fitted lungs. Heart and liver move with the lungs; spine and ribs slide past them."""

from dataclasses import replace

import torch
from torch import Tensor

from cascadewarp.anatomy.counterparts import without, without_gas
from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.optimization.deformable import refine
from cascadewarp.optimization.linear import Rigid, fit_linear
from cascadewarp.optimization.objective import Objective
from cascadewarp.optimization.terms import LocalCorrelation
from cascadewarp.recipes.job import Job
from cascadewarp.recipes.rigid import Pose
from cascadewarp.recipes.sliding import sliding_levels
from cascadewarp.recipes.stages import best_after, refining
from cascadewarp.tensors.filters import resize
from cascadewarp.tensors.mapping import Mapping
from cascadewarp.tensors.raster import Raster

_ABDOMEN_FROM_MM = 100
_SEAM_MM = 4  # the width over which the lungs' motion gives way to the body's
_DRAG_MM = 250  # how far below the lungs a breath moves the organs
_NEARBY_MM = 25  # how far round the lungs their motion is a fair guess, if nothing slides
_WALL_SPACING_MM = 5
_WALL_SHIFTS_MM = range(-30, 31, 5)  # from foot to head


def with_body(job: Job, pose: Pose, lungs: ScanPair, mapping: Mapping) -> Mapping:
    """A mapping of the whole scans: `mapping` in the lungs, and beyond them a fit of its own."""
    pair, outline = pose.pair, lungs.fixed.anatomy
    assert outline is not None
    rest = pose.mapping if job.keeps_start or job.options.quality == "fast" else _pose_of_wall(pose, lungs)
    rigid = lungs.from_patient(pair.to_patient(rest)[0]).affine
    shape = lungs.fixed.intensity.shape_at(4) if mapping.displacement is None else mapping.displacement.shape[2:]
    inner = pair.from_patient(*lungs.to_patient(mapping.after(rigid, shape)))
    assert inner.displacement is not None
    grid = pair.fixed.intensity.with_values(inner.displacement)
    in_lungs, coarse = 4 * outline.sampled_on(grid).blurred(_SEAM_MM).values, grid.at_spacing(10)
    viscera = _viscera(pair.fixed, outline, coarse)
    nearby = (6 * outline.sampled_on(coarse).blurred(_NEARBY_MM).values).clamp_(max=1).maximum(viscera)
    sliding, body = (
        Mapping(inner.affine, rest.displacement_on(coarse.shape).lerp(coarse.values, drag))
        for drag in (viscera, nearby)
    )
    if job.options.quality != "fast":
        # The lungs' surface counts: it is all that shows how a featureless heart or liver has moved.
        steering = without_gas(replace(pair, fixed=pair.fixed.weighted((4 - in_lungs).clamp_(0, 1))))
        # A chest wall needs little detail; an abdomen below it needs all.
        is_chest_alone = pair.fixed.intensity.extent_mm[0] < lungs.fixed.intensity.extent_mm[0] + _ABDOMEN_FROM_MM
        first, *finer = sliding_levels(pair, best=job.options.quality == "best")[: 2 if is_chest_alone else None]
        job.progress(0.93, "Fitting the chest wall")
        rough = best_after(job, steering, {"ribs rest": sliding, "ribs follow": body}, first)
        _, body = refine(steering, dict([rough]), finer, job.options.smoothness, refining(job))
    return Mapping(inner.affine, body.displacement_on(grid.shape).lerp(inner.displacement, in_lungs.clamp_(max=1)))


def _pose_of_wall(pose: Pose, lungs: ScanPair) -> Mapping:
    """The pose of a whole chest follows its lungs, and after a deep breath may put each rib on its neighbor."""

    def wall(scan: Scan, outline: Raster | None) -> Scan:
        assert outline is not None
        coarse = scan.intensity.no_finer_than(_WALL_SPACING_MM)
        return without(replace(scan, intensity=coarse), (_viscera(scan, outline, coarse) > 0.5).float())

    def shifted(shift_mm: float) -> Mapping:
        affine = pose.mapping.affine.clone()
        affine[0, 2, 3] += 2 * shift_mm / pose.pair.moving.intensity.extent_mm[0]
        return Mapping(affine)

    fixed, moving = (wall(scan, own.anatomy) for scan, own in zip(pose.pair.scans, lungs.scans))
    objective = Objective(replace(pose.pair, fixed=fixed, moving=moving), _WALL_SPACING_MM, [LocalCorrelation])
    start = max(map(shifted, _WALL_SHIFTS_MM), key=objective.fit)
    return Mapping(fit_linear(objective, start.affine, Rigid()))


def _viscera(scan: Scan, lungs: Raster, grid: Raster) -> Tensor:
    """On `grid`: 1 in and between the lungs, fading below them, and 0 in bone."""
    shadow = lungs.sampled_on(grid).values
    fading = grid.extent_mm[0] / grid.shape[0] / _DRAG_MM
    height = fading * torch.arange(grid.shape[0], device=shadow.device).view(-1, 1, 1)
    downwards = (shadow - height).flip(2).cummax(2).values.flip(2) + height
    between = downwards.cummax(4).values.minimum(downwards.flip(4).cummax(4).values.flip(4))
    return between if scan.bone is None else between * (1 - 2 * resize(scan.bone, grid.shape)).clamp_(min=0)
