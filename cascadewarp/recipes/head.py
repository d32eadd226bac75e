"""One patient's head. It is rigid, so a lesion that has grown or gone bends nothing; only distortion all over does."""

from cascadewarp.optimization.evidence import gain
from cascadewarp.recipes.job import Fit, Job
from cascadewarp.recipes.one_patient import criteria, rigid_fit, sliding_level
from cascadewarp.recipes.rigid import find_rigid_pose, fine_rigid, rigid_starts
from cascadewarp.recipes.stages import Schedule, deform

_PROBE = sliding_level(spacing_mm=5, control_spacing_mm=10, iterations=6, stiffness=0.2)
_STANDARD = (
    sliding_level(spacing_mm=3.5, control_spacing_mm=7, iterations=6, stiffness=0.2),
    sliding_level(spacing_mm=2.5, control_spacing_mm=5, iterations=6, stiffness=0.2),
)
_SCHEDULE = Schedule(
    standard=_STANDARD,
    best=(*_STANDARD, sliding_level(spacing_mm=1.5, control_spacing_mm=3, iterations=8, stiffness=0.2)),
)
_DISTORTED_ABOVE = 0.04


def register(job: Job) -> Fit:
    pose = job.once(find_rigid_pose)
    pair, rigid = pose.pair, fine_rigid(job, pose, 1.5 if job.options.quality == "best" else 2.2)
    if job.options.deforms and job.options.quality != "fast":
        name, probed = deform(job, pair, {[*rigid_starts(job, pose)][-1]: rigid}, [_PROBE])
        if gain(pair, rigid, probed, 3).overall > _DISTORTED_ABOVE:
            _, mapping = deform(job, pair, {name: probed}, _SCHEDULE.levels(job))
            return Fit(pair=pair, mapping=mapping, start=name, criteria=criteria(pair))
    return rigid_fit(job, pose, rigid)
