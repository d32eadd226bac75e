"""One patient's head. It is rigid, so a lesion that has grown or gone bends nothing; only distortion all over does."""

from cascadewarp.anatomy.counterparts import without_changes
from cascadewarp.optimization.evidence import gain
from cascadewarp.recipes import one_patient
from cascadewarp.recipes.job import Fit, Job, Situation
from cascadewarp.recipes.rigid import find_rigid_pose, fine_rigid
from cascadewarp.recipes.sliding import sliding_levels
from cascadewarp.recipes.stages import choose_and_refine

_DISTORTED_ABOVE = 0.008  # the gain all over; a lesion that has grown gives less


def register(job: Job, situation: Situation) -> Fit:
    options = job.options
    if job.keeps_start and options.quality == "fast":  # only the network is left to improve it
        return one_patient.register(job, situation)
    pose = job.once(find_rigid_pose)
    pair, rigid = pose.pair, fine_rigid(job, pose)
    if options.deforms and options.quality != "fast" and len(set(situation.modalities)) == 1:
        steering = without_changes(pair, rigid) if pair.same_contrast else pair
        _, probe, _ = sliding_levels(pair, stiffness=4 if pair.same_contrast else 1)
        name, probed = choose_and_refine(job, steering, {job.aligned_name: rigid}, [probe])
        if gain(pair, rigid, probed, 3).overall > _DISTORTED_ABOVE:
            _, _, *fine_levels = sliding_levels(pair, best=True, robust=True)
            _, mapping = choose_and_refine(job, steering, {name: probed}, fine_levels)
            return Fit(pair=pair, mapping=mapping, start=name, criteria=one_patient.criteria(pair))
    return one_patient.undeformed_fit(job, pose, rigid)
