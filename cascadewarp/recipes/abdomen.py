"""The upper abdomen, where the outlines of liver, spleen and kidneys lead: between two people, or from CT to MR."""

import math
from dataclasses import replace
from functools import partial

from torch import Tensor

from cascadewarp.anatomy.coverage import covers_organs_unequally
from cascadewarp.anatomy.organs import with_shared_organs
from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.anatomy.task import Task
from cascadewarp.optimization.agreement import agreement, outline_agreement
from cascadewarp.optimization.linear import Rigid
from cascadewarp.optimization.terms import TermFactory, by_contrast, organ_overlap
from cascadewarp.recipes import one_patient
from cascadewarp.recipes.job import Criterion, Fit, Job, Recipe, Situation
from cascadewarp.recipes.outlines import outline, outline_doubts
from cascadewarp.recipes.rigid import find_rigid_pose
from cascadewarp.recipes.stages import (
    Alignment,
    Schedule,
    align,
    choose_and_refine,
    find_pose,
    gaussian_level,
    with_network,
)
from cascadewarp.tensors.mapping import Mapping

TASK = Task(name="abdomen-ct-mr", dimension=3, finest_spacing_mm=2.5, network_spacing_mm=5, ct_window_hu=(-125, 275))

_LEAST_WIDTH_MM = 220
_MISSING_BELOW = 0.2  # an organ with this share of its volume in the other scan is missing, and is not matched


def _terms(outline_strength: float) -> list[TermFactory]:
    return [by_contrast(), partial(organ_overlap, strength=outline_strength)]


_ALIGNMENT = Alignment(spacings_mm=(14, 8), terms=_terms(outline_strength=30))
_level = partial(gaussian_level, momentum=0.7)
_SCHEDULE = Schedule(
    standard=(
        _level(_terms(50), spacing_mm=10, control_spacing_mm=12, iterations=8, sigmas_cells=(2, 0.7)),
        _level(_terms(30), spacing_mm=5, control_spacing_mm=10, iterations=6, sigmas_cells=(2.5, 0.8)),
    ),
    best=(
        _level(_terms(50), spacing_mm=8, control_spacing_mm=12, iterations=24, sigmas_cells=(1.5, 0.6)),
        _level(_terms(30), spacing_mm=5, control_spacing_mm=10, iterations=20, sigmas_cells=(2, 0.7)),
        _level(_terms(20), spacing_mm=3, control_spacing_mm=6, iterations=10, sigmas_cells=(2.5, 0.7)),
    ),
)


def is_shown(job: Job) -> bool:
    is_wide = all(scan.intensity.extent_mm[-1] > _LEAST_WIDTH_MM for scan in job.scans(TASK).scans)
    return is_wide and _outlined(job.with_shipped_weights()) is not None


def suits(job: Job, situation: Situation) -> bool:
    return _outlined(job) is not None if job.options.chooses_task else situation.region == "abdomen" and is_shown(job)


def register(job: Job, situation: Situation) -> Fit:
    pair = _outlined(job)
    assert pair is not None
    across = pair.fixed.is_ct != pair.moving.is_ct
    # Where texture matches, it is more exact than outlines.
    if situation.same_patient and not job.options.weights and (not across or _textures_match(job)):
        return one_patient.register(job, situation)
    pair = job.once(_comparable)
    alignment = replace(_ALIGNMENT, model=Rigid()) if situation.same_patient and job.options.deforms else _ALIGNMENT
    starts = with_network(job, pair, TASK, align(job, pair, alignment, _pose_of_organs))
    name, mapping = choose_and_refine(job, pair, starts, _SCHEDULE.levels(job))
    doubts = outline_doubts(job, pair, mapping)
    if covers_organs_unequally(pair, mapping):
        doubts += ("One scan shows much less of the organs than the other.",)
    criterion = Criterion(pair=pair, spacing_mm=8, check_below=0.38, failed_below=0.25)
    return Fit(pair=pair, mapping=mapping, start=name, criteria=(criterion,), doubts=doubts)


def shows_one_patient(job: Job) -> bool:
    """One patient's organs keep their volumes; and where the outlines are too rough for that, a rigid fit matches."""
    job = job.with_shipped_weights()
    pair = _outlined(job)
    assert pair is not None
    sizes_ml = zip(pair.fixed.organ_sizes, pair.moving.organ_sizes)
    liver, *others = (abs(math.log((fixed + 1) / (moving + 1))) for fixed, moving in sizes_ml)
    if liver < 0.12 and max(others) < 0.2:
        return True
    if pair.fixed.is_ct == pair.moving.is_ct:
        return _textures_match(job)
    # Most such pairs are of two people, so the outlines' quicker pose will do.
    pair, pose = job.once(_comparable), Mapping(job.once(_pose_of_organs))
    return outline_agreement(pair, pose) > 0.92 or agreement(pair, pose, 6) > 0.42


def _comparable(job: Job) -> ScanPair:
    """With the organs that both scans have, their masks, and their contrast settled."""
    pair = _outlined(job)
    assert pair is not None
    fixed, moving = with_shared_organs(*pair.scans, 0 if job.options.weights else _MISSING_BELOW)
    same_contrast = fixed.is_ct == moving.is_ct and (fixed.is_ct or job.once(find_rigid_pose).pair.same_contrast)
    return job.masked(replace(pair, fixed=fixed, moving=moving, same_contrast=same_contrast))


def _pose_of_organs(job: Job) -> Tensor:
    return find_pose(job.once(_comparable), _ALIGNMENT)


def _textures_match(job: Job) -> bool:
    pose = job.once(find_rigid_pose)
    return agreement(replace(pose.pair, same_contrast=False), pose.mapping, 3) > 0.36  # two people reach 0.33


def _outlined(job: Job) -> ScanPair | None:
    return outline(job, TASK, least_ml=400, least_confidence=0.65 if job.options.task == "auto" else 0.55)


RECIPE = Recipe(task=TASK, suits=suits, run=register)
