"""One patient's head. It is rigid, so a lesion that has grown or gone bends nothing; only distortion all over does."""

from cascadewarp.optimization.evidence import gain
from cascadewarp.recipes.job import Fit, Job
from cascadewarp.recipes.one_patient import criteria, rigid_fit
from cascadewarp.recipes.rigid import find_rigid_pose, fine_rigid
from cascadewarp.recipes.sliding import sliding_levels
from cascadewarp.recipes.stages import deform

_DISTORTED_ABOVE = 0.012  # the gain all over; a lesion that has grown gives less


def register(job: Job) -> Fit:
    pose, is_best = job.once(find_rigid_pose), job.options.quality == "best"
    pair, rigid = pose.pair, fine_rigid(job, pose)
    if job.options.deforms and job.options.quality != "fast" and pair.fixed.is_ct == pair.moving.is_ct:
        _, probe, *finer = sliding_levels(pair, stiffness=4 if pair.same_contrast else 1, best=is_best)
        name, probed = deform(job, pair, {job.start_name if job.start else "alignment": rigid}, [probe])
        if gain(pair, rigid, probed, 3).overall > _DISTORTED_ABOVE:
            _, mapping = deform(job, pair, {name: probed}, finer)
            return Fit(pair=pair, mapping=mapping, start=name, criteria=criteria(pair))
    return rigid_fit(job, pose, rigid)
