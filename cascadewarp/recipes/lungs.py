"""Chest CT. The lungs are fitted alone, because they slide along the ribs; then the body is, round them."""

from dataclasses import replace
from functools import partial

from cascadewarp.anatomy.counterparts import without_gas
from cascadewarp.anatomy.lungs import with_lungs
from cascadewarp.anatomy.region import LEAST_LUNG_ML
from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.anatomy.task import Task
from cascadewarp.optimization.deformable import refine
from cascadewarp.optimization.evidence import holds_up
from cascadewarp.optimization.terms import LocalCorrelation, organ_overlap
from cascadewarp.recipes import general, one_patient
from cascadewarp.recipes.job import Criterion, Fit, Job, Recipe, Situation
from cascadewarp.recipes.outlines import outline_doubts
from cascadewarp.recipes.rigid import Pose, find_rigid_pose, fine_rigid
from cascadewarp.recipes.sliding import sliding_levels
from cascadewarp.recipes.stages import (
    Alignment,
    Schedule,
    choose_and_refine,
    distance_mm,
    gaussian_level,
    polish,
    with_network,
)
from cascadewarp.tensors.mapping import Mapping

TASK = Task(
    name="lung-ct", dimension=3, finest_spacing_mm=1.5, network_spacing_mm=3, ct_window_hu=(-1000, 300), lungs_only=True
)

_FINER_TASK = replace(TASK, network_spacing_mm=2.5)  # for a network whose result nothing refines
_TERMS = [partial(LocalCorrelation, window_sigma_voxels=1.2)]
_ALIGNMENT = Alignment(spacings_mm=(12, 6), terms=[*_TERMS, partial(organ_overlap, strength=3)])
_SCHEDULE = Schedule(
    standard=(
        gaussian_level(_TERMS, spacing_mm=6, control_spacing_mm=12, iterations=8, sigmas_cells=(1.2, 0.4)),
        gaussian_level(_TERMS, spacing_mm=4, control_spacing_mm=8, iterations=10, sigmas_cells=(2, 0.5)),
        gaussian_level(_TERMS, spacing_mm=2, control_spacing_mm=4, iterations=5, sigmas_cells=(2, 0.6)),
    ),
    best=(
        gaussian_level(_TERMS, spacing_mm=6, control_spacing_mm=12, iterations=16, sigmas_cells=(1.2, 0.4)),
        gaussian_level(_TERMS, spacing_mm=4, control_spacing_mm=8, iterations=14, sigmas_cells=(2, 0.5)),
        gaussian_level(_TERMS, spacing_mm=2, control_spacing_mm=4, iterations=12, sigmas_cells=(2, 0.5)),
        gaussian_level(_TERMS, spacing_mm=1.5, control_spacing_mm=3, iterations=6, sigmas_cells=(2.5, 0.6)),
    ),
)
_ABDOMEN_FROM_MM = 100
_SEAM_MM = 4  # the width over which the lungs' motion gives way to the body's
_DRAG_MM = 25  # how far from the lungs their motion is a fair first guess of the body's


def suits(job: Job, situation: Situation) -> bool:
    is_plausible = situation.region == "chest" or job.options.task != "auto" or job.options.weights
    return bool(is_plausible) and all(sum(scan.organ_sizes) >= LEAST_LUNG_ML for scan in _lungs(job).scans)


def register(job: Job, situation: Situation) -> Fit:
    pose, lungs = job.once(find_rigid_pose), _lungs(job)
    if not job.options.deforms or not _lungs_lead(job, pose, lungs):
        return general.register(job.with_shipped_weights(), situation)
    lungs = job.masked(lungs)
    start = lungs.from_patient(*pose.pair.to_patient(pose.mapping))
    starts = {job.aligned_name: start}
    if not job.keeps_start:
        starts = {name: polish(job, lungs, start.affine, _ALIGNMENT) for name in starts}
    has_last_word = job.options.quality == "fast" and not job.options.weights
    starts = with_network(job, lungs, _FINER_TASK if has_last_word else TASK, starts, smoothing_mm=20)
    name, mapping = choose_and_refine(job, lungs, starts, _SCHEDULE.levels(job))
    if distance_mm(lungs, start, mapping) < 3 and not job.options.weights:
        rigid = fine_rigid(job, pose)
        if not holds_up(lungs, lungs.from_patient(*pose.pair.to_patient(rigid)), mapping, 3):
            return one_patient.undeformed_fit(job, pose, rigid)
    criteria = (
        Criterion(pair=lungs, spacing_mm=6, check_below=0.7, failed_below=0.4),
        Criterion(pair=pose.pair, spacing_mm=6, check_below=0.4, failed_below=0.2),
    )
    whole = _with_body(job, pose, lungs, mapping)
    return Fit(pair=pose.pair, mapping=whole, start=name, criteria=criteria, doubts=outline_doubts(job, lungs, mapping))


def _lungs(job: Job) -> ScanPair:
    return job.scans(TASK, lambda scan, _: with_lungs(scan))


def _lungs_lead(job: Job, pose: Pose, lungs: ScanPair) -> bool:
    """Not in a cone beam's small field, nor if the user's mask lies mostly outside them."""
    for scan, whole in zip(lungs.scans, pose.pair.scans):
        assert scan.anatomy is not None
        if whole.has_small_field and not job.options.weights:
            return False
        if whole.mask:
            in_lungs = (scan.anatomy.sampled_on(whole.mask).values * whole.mask.values).sum()
            if in_lungs < 0.5 * min(whole.mask.values.sum(), scan.anatomy.sampled_on(whole.mask).values.sum()):
                return False
    return True


def _with_body(job: Job, pose: Pose, lungs: ScanPair, mapping: Mapping) -> Mapping:
    """A mapping of the whole scans: `mapping` in the lungs, and beyond them a fit of its own from the rigid pose."""
    pair, outline = pose.pair, lungs.fixed.anatomy
    assert outline is not None
    rigid = lungs.from_patient(pair.to_patient(pose.mapping)[0]).affine
    shape = lungs.fixed.intensity.shape_at(4) if mapping.displacement is None else mapping.displacement.shape[2:]
    inner = pair.from_patient(*lungs.to_patient(mapping.after(rigid, shape)))
    assert inner.displacement is not None
    grid = pair.fixed.intensity.with_values(inner.displacement)
    in_lungs = outline.sampled_on(grid)
    free = (1 - 4 * in_lungs.blurred(_SEAM_MM).values).clamp_(min=0)
    coarse = grid.at_spacing(10)
    drag = (6 * in_lungs.resized(coarse.shape).blurred(_DRAG_MM).values).clamp_(max=1)
    body = Mapping(inner.affine, pose.mapping.displacement_on(coarse.shape).lerp(coarse.values, drag))
    if job.options.quality != "fast":
        # A chest wall needs little detail; an abdomen below it needs all.
        is_chest_alone = pair.fixed.intensity.extent_mm[0] < lungs.fixed.intensity.extent_mm[0] + _ABDOMEN_FROM_MM
        _, body = refine(
            without_gas(replace(pair, fixed=pair.fixed.weighted(free))),
            {"lungs": body},
            sliding_levels(pair, best=job.options.quality == "best")[: 2 if is_chest_alone else None],
            job.options.smoothness,
            lambda _: job.progress(0.93, "Fitting the chest wall"),
        )
    return Mapping(inner.affine, inner.displacement.lerp(body.displacement_on(grid.shape), free))


RECIPE = Recipe(task=TASK, suits=suits, run=register)
