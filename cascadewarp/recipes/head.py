"""One patient's head. It is rigid, so a lesion that has grown or gone bends nothing; only distortion all over does."""

from cascadewarp.anatomy.counterparts import without_changes
from cascadewarp.optimization.evidence import gain
from cascadewarp.recipes.job import Fit, Job
from cascadewarp.recipes.one_patient import criteria, rigid_fit
from cascadewarp.recipes.rigid import find_rigid_pose, fine_rigid
from cascadewarp.recipes.sliding import sliding_levels
from cascadewarp.recipes.stages import deform

_DISTORTED_ABOVE = 0.008  # the gain all over; a lesion that has grown gives less


def register(job: Job) -> Fit:
    pose = job.once(find_rigid_pose)
    pair, rigid = pose.pair, fine_rigid(job, pose)
    if job.options.deforms and job.options.quality != "fast" and pair.fixed.is_ct == pair.moving.is_ct:
        steering = without_changes(pair, rigid) if pair.same_contrast else pair
        stiff = sliding_levels(pair, stiffness=4 if pair.same_contrast else 1)
        name, probed = deform(job, steering, {job.start_name if job.start else "alignment": rigid}, stiff[1:2])
        if gain(pair, rigid, probed, 3).overall > _DISTORTED_ABOVE:
            _, mapping = deform(job, steering, {name: probed}, sliding_levels(pair, best=True, robust=True)[2:])
            return Fit(pair=pair, mapping=mapping, start=name, criteria=criteria(pair))
    return rigid_fit(job, pose, rigid)
