"""One patient, any part of the body: rigid first, and then only as much deformation as the images bear out."""

from functools import partial

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.anatomy.task import GENERAL
from cascadewarp.optimization.deformable import Level
from cascadewarp.optimization.evidence import holds_up
from cascadewarp.optimization.terms import LocalCorrelation, Mind, by_contrast
from cascadewarp.optimization.variation import TotalVariation
from cascadewarp.recipes.job import Criterion, Fit, Job, Situation
from cascadewarp.recipes.rigid import Pose, find_rigid_pose, fine_rigid, rigid_starts
from cascadewarp.recipes.stages import Alignment, Schedule, deform, polish, with_network
from cascadewarp.tensors.mapping import Mapping

_MOST_VOXELS = 1_200_000  # of the finest level at standard quality; a larger overlap is matched more coarsely


def sliding_level(*, spacing_mm: float, control_spacing_mm: float, iterations: int, stiffness: float) -> Level:
    correlation = partial(LocalCorrelation, robust=True, keeps_slices=True, noise=0.015)
    return Level(
        spacing_mm=spacing_mm,
        control_spacing_mm=control_spacing_mm,
        iterations=iterations,
        terms=[by_contrast(correlation, Mind)],
        regularizer=TotalVariation(weight=stiffness),
    )


_STANDARD = (
    sliding_level(spacing_mm=8, control_spacing_mm=12, iterations=8, stiffness=0.1),
    sliding_level(spacing_mm=5, control_spacing_mm=8, iterations=8, stiffness=0.15),
    sliding_level(spacing_mm=3, control_spacing_mm=6, iterations=8, stiffness=0.2),
    sliding_level(spacing_mm=2, control_spacing_mm=4, iterations=6, stiffness=0.2),
)
SCHEDULE = Schedule(
    standard=_STANDARD,
    best=(*_STANDARD, sliding_level(spacing_mm=1.5, control_spacing_mm=3, iterations=10, stiffness=0.2)),
)
_AFFINE = Alignment(spacings_mm=(8, 4), terms=[by_contrast()])


def register(job: Job, situation: Situation) -> Fit:
    pose = job.once(find_rigid_pose)
    pair, starts = pose.pair, rigid_starts(job, pose)
    # Uptake has few edges, and they are not those of the anatomy.
    if job.options.deforms and (pair.same_contrast or "PET" not in situation.modalities):
        starts = with_network(job, pair, GENERAL, starts, smoothing_mm=4)
        name, mapping = deform(job, pair, starts, affordable(job, pair, SCHEDULE))
        if job.options.weights or holds_up(pair, pose.mapping, mapping, 3):
            return Fit(pair=pair, mapping=mapping, start=name, criteria=criteria(pair))
    return rigid_fit(job, pose, fine_rigid(job, pose, 2.5))


def rigid_fit(job: Job, pose: Pose, rigid: Mapping) -> Fit:
    """The result where no deformation holds up: `rigid`, or the start if that agrees as well."""
    pair, (name, start) = pose.pair, next(iter(rigid_starts(job, pose).items()))
    if job.options.affine_only:
        return Fit(pair=pair, mapping=polish(job, pair, rigid.affine, _AFFINE), start=name, criteria=criteria(pair))
    if start is rigid or (name == "as-placed" and not job.start and not holds_up(pair, start, rigid, 3)):
        remark = "No motion made the images agree better, so the result is the start."
        return Fit(pair=pair, mapping=start, start=name, criteria=criteria(pair), remarks=(remark,))
    return Fit(pair=pair, mapping=rigid, start=name if job.start else "alignment", criteria=criteria(pair))


def affordable(job: Job, pair: ScanPair, schedule: Schedule) -> list[Level]:
    finest_mm = 0 if job.options.quality == "best" else min(3, pair.fixed.intensity.spacing_for(_MOST_VOXELS))
    return [level for level in schedule.levels(job) if level.spacing_mm >= finest_mm]


def criteria(pair: ScanPair) -> tuple[Criterion, ...]:
    return (Criterion(pair=pair, spacing_mm=3, check_below=0.5, failed_below=0.27),)
