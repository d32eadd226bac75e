"""Brain MR. Two people's T1 scans are matched by their structures; one patient's scans are a head's."""

from dataclasses import replace
from functools import partial

from cascadewarp.anatomy.organs import focused_on_organs
from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.anatomy.task import Task
from cascadewarp.optimization.agreement import agreement, tissue_correlation
from cascadewarp.optimization.deformable import refine
from cascadewarp.optimization.terms import LocalCorrelation, TermFactory, by_contrast, organ_overlap
from cascadewarp.recipes import general, head
from cascadewarp.recipes.job import Criterion, Fit, Job, Recipe, Situation
from cascadewarp.recipes.outlines import outline, outline_doubts
from cascadewarp.recipes.rigid import find_rigid_pose
from cascadewarp.recipes.stages import (
    Alignment,
    Schedule,
    align,
    choose_and_refine,
    gaussian_level,
    smoothed_away_from_organs,
    with_network,
)

TASK = Task(name="brain-mr", dimension=3, finest_spacing_mm=1, network_spacing_mm=1.6, ct_window_hu=(-20, 100))


def _terms(outline_strength: float) -> list[TermFactory]:
    correlation = partial(LocalCorrelation, window_sigma_voxels=2.6, noise=0.09)
    return [by_contrast(correlation), partial(organ_overlap, strength=outline_strength)]


_ALIGNMENT = Alignment(spacings_mm=(8, 4), terms=_terms(outline_strength=3))
_level = partial(gaussian_level, momentum=0.8)
_COARSE = (
    _level(_terms(10), spacing_mm=4, control_spacing_mm=4, iterations=6, sigmas_cells=(1.5, 0.5)),
    _level(_terms(5), spacing_mm=2.4, control_spacing_mm=2.4, iterations=8, sigmas_cells=(1.2, 0.45)),
)
_FINE = _level(_terms(2.5), spacing_mm=1.45, control_spacing_mm=1.45, iterations=7, sigmas_cells=(0.8, 0.33))
_FINEST = _level(_terms(2), spacing_mm=1, control_spacing_mm=1.2, iterations=10, sigmas_cells=(1.2, 0.4))
_SCHEDULE = Schedule(standard=(*_COARSE, _FINE), best=(*_COARSE, _FINE, _FINEST))
_STIFF = gaussian_level([LocalCorrelation], spacing_mm=4, control_spacing_mm=8, iterations=8, sigmas_cells=(1.5, 0.5))


def suits(job: Job, situation: Situation) -> bool:
    if job.zoom != 1:  # the segmenter knows only people
        return False
    if situation.region == "head" and situation.modalities == ("MR", "MR"):
        return True
    if not job.options.chooses_task:
        return False
    return situation.region not in ("chest", "abdomen") and _outlined(job) is not None


def register(job: Job, situation: Situation) -> Fit:
    if situation.same_patient and not job.options.weights:
        return head.register(job, situation)
    pair = _outlined(job)
    if pair is None:
        fit = general.register_two_people(job.with_shipped_weights())
        return replace(
            fit, doubts=("At least one image does not look like the task brain-mr, which needs T1 contrast.",)
        )
    pair = replace(pair, same_contrast=job.once(find_rigid_pose).pair.same_contrast)
    criterion = Criterion(pair=job.masked(pair), spacing_mm=4, check_below=0.55, failed_below=0.3)
    pair = focused_on_organs(criterion.pair, weight_elsewhere=0.05)
    starts = with_network(job, pair, TASK, align(job, pair, _ALIGNMENT))
    starts = {name: smoothed_away_from_organs(start, pair) for name, start in starts.items()}
    name, mapping = choose_and_refine(job, pair, starts, _SCHEDULE.levels(job))
    return Fit(pair=pair, mapping=mapping, start=name, criteria=(criterion,), doubts=outline_doubts(job, pair, mapping))


def shows_one_patient(job: Job) -> bool | None:
    """Two people's folds never agree under a stiff fit. None where the contrasts leave that open."""
    pose = job.once(find_rigid_pose)
    if agreement(replace(pose.pair, same_contrast=False), pose.mapping, 3) > 0.72:  # two people reach 0.65
        return True
    if not pose.pair.same_contrast:
        return None
    _, stiff = refine(pose.pair, {"pose": pose.mapping}, [_STIFF], smoothness=0.5, on_step=lambda _: None)
    return tissue_correlation(pose.pair, stiff, 2.5) > 0.8


def _outlined(job: Job) -> ScanPair | None:
    return outline(job, TASK, least_ml=200, least_confidence=0.7, symmetric=True, solid_mm=10)


RECIPE = Recipe(task=TASK, suits=suits, run=register)
