"""Any two pictures that are not chest films. There is no network for them."""

from dataclasses import replace
from functools import partial

from cascadewarp.anatomy.task import Task
from cascadewarp.optimization.agreement import share_contrast
from cascadewarp.optimization.terms import LocalCorrelation, by_contrast
from cascadewarp.recipes.job import Criterion, Fit, Job, Recipe, Situation
from cascadewarp.recipes.stages import Alignment, Schedule, align, choose_and_refine, gaussian_level, least_motion

TASK = Task(name="general", dimension=2, finest_spacing_mm=0.75, network_spacing_mm=3)

_TERMS = [by_contrast(partial(LocalCorrelation, window_sigma_voxels=3))]
_ALIGNMENT = Alignment(spacings_mm=(12, 6), terms=_TERMS)
_SCHEDULE = Schedule(
    standard=(
        gaussian_level(_TERMS, spacing_mm=6, control_spacing_mm=12, iterations=16, sigmas_cells=(2, 0.7)),
        gaussian_level(_TERMS, spacing_mm=3, control_spacing_mm=6, iterations=16, sigmas_cells=(3, 1)),
        gaussian_level(_TERMS, spacing_mm=1.5, control_spacing_mm=3, iterations=8, sigmas_cells=(4.5, 1.2)),
    ),
    best=(
        gaussian_level(_TERMS, spacing_mm=6, control_spacing_mm=12, iterations=24, sigmas_cells=(2, 0.7)),
        gaussian_level(_TERMS, spacing_mm=3, control_spacing_mm=6, iterations=24, sigmas_cells=(3, 1)),
        gaussian_level(_TERMS, spacing_mm=1.5, control_spacing_mm=3, iterations=16, sigmas_cells=(4.5, 1.2)),
        gaussian_level(_TERMS, spacing_mm=0.75, control_spacing_mm=1.5, iterations=6, sigmas_cells=(9, 2)),
    ),
)


def register(job: Job, situation: Situation) -> Fit:
    pair = replace(job.masked(job.scans(TASK)), same_contrast=False)
    starts = align(job, pair, _ALIGNMENT)
    pair = replace(pair, same_contrast=share_contrast(pair, *starts.values()))
    name, mapping = choose_and_refine(job, pair, starts, _SCHEDULE.levels(job))
    linear = replace(_ALIGNMENT, spacings_mm=(1.5,))
    mapping = least_motion(job, pair, mapping, linear, within_mm=1.5, least_gain=0.02)
    criterion = Criterion(pair=pair, spacing_mm=6, check_below=0.6, failed_below=0.35)
    return Fit(pair=pair, mapping=mapping, start=name, criteria=(criterion,))


RECIPE = Recipe(task=TASK, suits=lambda job, situation: True, run=register)
