"""One patient, any part of the body: rigid first, and then only as much deformation as the images bear out."""

import numpy as np

from cascadewarp.anatomy.counterparts import without_gas
from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.anatomy.task import GENERAL
from cascadewarp.optimization.agreement import agreement
from cascadewarp.optimization.deformable import refine
from cascadewarp.optimization.evidence import gain, holds_up
from cascadewarp.optimization.terms import by_contrast
from cascadewarp.recipes.job import Criterion, Fit, Job, Situation
from cascadewarp.recipes.rigid import Pose, find_rigid_pose, fine_rigid, resting_start
from cascadewarp.recipes.sliding import sliding_levels, smoothing_levels
from cascadewarp.recipes.stages import (
    Alignment,
    best_after,
    choose_and_refine,
    distance_mm,
    placement,
    polish,
    refining,
    with_network,
)
from cascadewarp.tensors.arrays import to_array
from cascadewarp.tensors.mapping import Mapping

_LARGE_MOTION_MM = 7
_ALIKE_FROM = 0.33  # in agreement under a rigid fit
_AFFINE = Alignment(spacings_mm=(8, 4), terms=[by_contrast()])


def register(job: Job, situation: Situation) -> Fit:
    pose, options = job.once(find_rigid_pose), job.options
    # Uptake has few edges, and they are not those of the anatomy.
    if not options.deforms or ("PET" in situation.modalities and not pose.pair.same_contrast):
        return undeformed_fit(job, pose, fine_rigid(job, pose))
    pair, is_best = without_gas(pose.pair), options.quality == "best"
    rest_name, rest = resting_start(job, pose)
    # The stiffness follows the evidence: it rises if the scans are unalike, as a cone beam is, or if little has moved.
    stiffness = _stiffening((_ALIKE_FROM / max(0.01, agreement(pair, pose.mapping, 4))) ** 2)
    starts = {rest_name: rest}
    if stiffness == 1 or options.weights:  # our network has learned from scans that are alike
        starts = with_network(job, pair, GENERAL, starts, smoothing_mm=4)
    coarsest = sliding_levels(pair, stiffness=stiffness)[0]
    if options.quality == "fast" and options.weights:  # to be scored; ours alone falls short of a deep breath
        name, mapping = choose_and_refine(job, pair, starts, [coarsest])
        return Fit(pair=pair, mapping=mapping, start=name, criteria=criteria(pose.pair))
    name, mapping = best_after(job, pair, starts, coarsest)
    stiffness = max(stiffness, _stiffening(_LARGE_MOTION_MM / _largest_motion_mm(pair, mapping)))
    levels = sliding_levels(pair, stiffness=stiffness, best=is_best)[1:]
    if options.quality == "fast":
        levels = levels[:1]
    elif stiffness < 1.5 and pair.same_contrast and not pair.fixed.is_ct:
        levels = [*levels[:2], *smoothing_levels(pair, best=is_best)]
    _, mapping = refine(pair, {name: mapping}, levels, options.smoothness, refining(job))
    is_near_pose = distance_mm(pair, pose.mapping, mapping) < 3
    simpler = pose.mapping if is_near_pose else rest
    found = gain(pair, simpler, mapping, 3)
    if is_near_pose and not found.exceeds(0.04):  # so little may be no more than the pose's own roughness
        simpler = fine_rigid(job, pose)
        found = gain(pair, simpler, mapping, 3)
    if options.weights or found.exceeds(0.01):
        return Fit(pair=pair, mapping=mapping, start=name, criteria=criteria(pose.pair))
    return undeformed_fit(job, pose, simpler)


def undeformed_fit(job: Job, pose: Pose, rigid: Mapping) -> Fit:
    """Where no deformation holds up: `rigid`, or the affine that was asked for, or the start if that does as well."""
    pair = pose.pair
    if job.options.affine_only:
        affine = polish(job, pair, rigid.affine, _AFFINE)
        return Fit(pair=pair, mapping=affine, start="alignment", criteria=criteria(pair))
    start = pair.from_patient(*job.start) if job.start else placement(pair)
    may_stay = job.options.deforms and distance_mm(pair, start, rigid) < 15
    if may_stay and not holds_up(pair, start, rigid, 3, least_gain=0.003):
        remark = "No motion made the images agree better, so the result is the start."
        return Fit(pair=pair, mapping=start, start=job.start_name, criteria=criteria(pair), remarks=(remark,))
    return Fit(pair=pair, mapping=rigid, start=job.aligned_name, criteria=criteria(pair))


def criteria(pair: ScanPair) -> tuple[Criterion, ...]:
    return (Criterion(pair=pair, spacing_mm=4, check_below=0.4, failed_below=0.15),)


def _stiffening(factor: float) -> float:
    return float(np.clip(factor, 1, 4))


def _largest_motion_mm(pair: ScanPair, mapping: Mapping) -> float:
    """That of the hundredth of the scan that moves furthest."""
    if mapping.displacement is None:
        return _LARGE_MOTION_MM
    vectors_mm = np.moveaxis(to_array(mapping.displacement)[0], 0, -1) * pair.fixed.intensity.extent_mm[::-1] / 2
    return max(1e-3, float(np.percentile(np.linalg.norm(vectors_mm, axis=-1), 99)))
