"""Chest CT. The lungs are fitted alone, because they slide along the ribs; then the body is, round them."""

from dataclasses import replace
from functools import partial

from cascadewarp.anatomy.lungs import with_lungs
from cascadewarp.anatomy.region import LEAST_LUNG_ML
from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.anatomy.task import Task
from cascadewarp.optimization.evidence import holds_up
from cascadewarp.optimization.terms import LocalCorrelation, organ_overlap
from cascadewarp.recipes import general, one_patient
from cascadewarp.recipes.chest_wall import with_body
from cascadewarp.recipes.job import Criterion, Fit, Job, Recipe, Situation
from cascadewarp.recipes.outlines import outline_doubts
from cascadewarp.recipes.rigid import Pose, find_rigid_pose, fine_rigid
from cascadewarp.recipes.stages import (
    Alignment,
    Schedule,
    choose_and_refine,
    distance_mm,
    gaussian_level,
    polish,
    with_network,
)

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


def suits(job: Job, situation: Situation) -> bool:
    is_plausible = situation.region == "chest" or job.options.chooses_task
    return is_plausible and all(sum(scan.organ_sizes) >= LEAST_LUNG_ML for scan in _lungs(job).scans)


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
    whole = with_body(job, pose, lungs, mapping)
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


RECIPE = Recipe(task=TASK, suits=suits, run=register)
