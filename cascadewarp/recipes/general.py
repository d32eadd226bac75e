"""Any two volumes for which there is no organ model."""

from cascadewarp.anatomy.task import GENERAL
from cascadewarp.optimization.linear import Affine
from cascadewarp.optimization.terms import by_contrast
from cascadewarp.recipes import head, one_patient
from cascadewarp.recipes.job import Criterion, Fit, Job, Recipe, Situation
from cascadewarp.recipes.rigid import find_rigid_pose
from cascadewarp.recipes.stages import Alignment, Schedule, choose_and_refine, gaussian_level, polish, with_network

_TERMS = [by_contrast()]
_SCHEDULE = Schedule(
    standard=(
        gaussian_level(_TERMS, spacing_mm=8, control_spacing_mm=16, iterations=12, sigmas_cells=(1.5, 0.6)),
        gaussian_level(_TERMS, spacing_mm=4, control_spacing_mm=8, iterations=12, sigmas_cells=(3, 1)),
        gaussian_level(_TERMS, spacing_mm=2.5, control_spacing_mm=5, iterations=6, sigmas_cells=(4, 1.2)),
    ),
    best=(
        gaussian_level(_TERMS, spacing_mm=8, control_spacing_mm=16, iterations=24, sigmas_cells=(1.5, 0.6)),
        gaussian_level(_TERMS, spacing_mm=4, control_spacing_mm=8, iterations=20, sigmas_cells=(3, 1)),
        gaussian_level(_TERMS, spacing_mm=2.5, control_spacing_mm=5, iterations=12, sigmas_cells=(4, 1.2)),
        gaussian_level(_TERMS, spacing_mm=1.5, control_spacing_mm=3, iterations=6, sigmas_cells=(5, 1.2)),
    ),
)


def register(job: Job, situation: Situation) -> Fit:
    if not situation.same_patient:
        return register_two_people(job)
    if situation.region == "head" and not job.options.weights:
        return head.register(job, situation)
    return one_patient.register(job, situation)


def register_two_people(job: Job) -> Fit:
    pose = job.once(find_rigid_pose)
    pair, starts = pose.pair, {job.start_name: pose.mapping}
    if not job.keeps_start:
        # Across contrasts, structure alone cannot tell how long a limb is.
        model = Affine(stretch_spring=0 if pair.same_contrast else 30)
        settings = Alignment(spacings_mm=(12, 6), terms=_TERMS, model=model)
        starts = {"alignment": polish(job, pair, pose.mapping.affine, settings)}
    starts = with_network(job, pair, GENERAL, starts, smoothing_mm=12)
    name, mapping = choose_and_refine(job, pair, starts, _SCHEDULE.levels(job))
    # At 6 mm, a brain can be bent to resemble a liver.
    criterion = Criterion(pair=pair, spacing_mm=3, check_below=0.5, failed_below=0.27)
    return Fit(pair=pair, mapping=mapping, start=name, criteria=(criterion,))


RECIPE = Recipe(task=GENERAL, suits=lambda job, situation: True, run=register)
