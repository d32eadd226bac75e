"""Rigid first: the pose of one volume in another, which recognition and every recipe for one patient start from."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor

from cascadewarp.anatomy.counterparts import interiors, within_fields_of_view
from cascadewarp.anatomy.preparation import turned
from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.anatomy.task import GENERAL
from cascadewarp.optimization.agreement import agreement, local_agreement, share_contrast
from cascadewarp.optimization.evidence import gain
from cascadewarp.optimization.linear import Rigid, fit_linear, nearest_rigid
from cascadewarp.optimization.objective import Objective
from cascadewarp.optimization.terms import LocalCorrelation, Mind, MutualInformation, TermFactory, by_contrast
from cascadewarp.recipes.job import Job
from cascadewarp.recipes.stages import Alignment, centered, distance_mm, find_pose, placement, polish
from cascadewarp.tensors.correlation import weighted_mean
from cascadewarp.tensors.mapping import Mapping

_COARSE_VOXELS = 12_000  # of the smaller scan
_MOST_TURN_FOR_MIND_DEG = 25
_POOR_BELOW = 0.6  # in agreement
_TURN_LEAD = 0.12  # in agreement, that a turn needs over the headers' direction
_PLAUSIBLE_PLACEMENT_MM = 25
_PLACEMENT_LEAD = 0.25  # a share of the overlap
# As a patient may lie without the header saying so: prone, on either side, or feet first.
_TURNS = (
    np.diag([-1, -1, 1]),
    np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]),
    np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]]),
    np.diag([-1, 1, -1]),
    np.diag([1, -1, -1]),
)
SAME_CONTRAST: TermFactory = partial(LocalCorrelation, robust=True, most_planes_per_slice=1)


@dataclass(frozen=True)
class Pose:
    pair: ScanPair  # with its masks, its contrast settled, and without what lies beyond either field of view
    mapping: Mapping  # rigid, or the user's start
    spacing_mm: float  # at which it was last fitted


def find_rigid_pose(job: Job) -> Pose:
    """A rough rigid fit, or the user's start if that is kept. Call it through `Job.once`."""
    pair = job.masked(job.scans(GENERAL))
    pair = replace(pair, same_contrast=pair.fixed.is_ct and pair.moving.is_ct)
    coarse_mm = float(np.clip(min(scan.intensity.spacing_for(_COARSE_VOXELS) for scan in pair.scans), 6, 12))
    job.progress(0.1, "Aligning")
    mapping = pair.from_patient(*job.start) if job.start else Mapping(_search(pair, coarse_mm))
    if not pair.same_contrast:
        pair, mapping = _on_like_axes(job, pair, mapping)
    pair = within_fields_of_view(pair, mapping)
    if not job.keeps_start:
        mapping = polish(job, pair, mapping.affine, _settings(by_contrast(), coarse_mm / 2))
    if not (pair.fixed.is_ct or pair.moving.is_ct):
        pair = replace(pair, same_contrast=share_contrast(pair, mapping))
    return Pose(pair, mapping, coarse_mm / 2)


def resting_start(job: Job, pose: Pose) -> tuple[str, Mapping]:
    """Where the parts that did not move lie: as placed, unless the rigid fit matches much more of the scan.

    An organ that moves drags a rigid fit along.
    """
    if job.start:
        return job.start_name, pose.mapping
    placed = placement(pose.pair)
    if distance_mm(pose.pair, placed, pose.mapping) < _PLAUSIBLE_PLACEMENT_MM:
        (before, weight), (after, other) = (local_agreement(pose.pair, m, 4) for m in (placed, pose.mapping))
        is_clear = ((after - before).abs() > 0.15) & (after.maximum(before) > 0.5)
        if weighted_mean((after - before).sign() * is_clear, weight * other) < _PLACEMENT_LEAD:
            return job.start_name, placed
    return "alignment", pose.mapping


def fine_rigid(job: Job, pose: Pose) -> Mapping:
    """Across contrasts, by MIND or by mutual information, whichever leaves the edges more nearly parallel."""
    pair = pose.pair
    if job.keeps_start:
        return pose.mapping
    spacing_mm, most_voxels = (1.5, 4_000_000) if job.options.quality == "best" else (2.5, 400_000)
    spacing_mm = max(spacing_mm, min(scan.intensity.voxel_mm for scan in pair.scans))
    settings = replace(_settings(by_contrast(SAME_CONTRAST, Mind), spacing_mm), most_voxels=most_voxels)
    by_structure = polish(job, pair, pose.mapping.affine, settings)
    if pair.same_contrast:
        return by_structure
    by_information = polish(job, pair, by_structure.affine, _settings(MutualInformation, pose.spacing_mm, spacing_mm))
    return by_information if gain(pair, by_structure, by_information, spacing_mm).overall > 0 else by_structure


def _on_like_axes(job: Job, pair: ScanPair, mapping: Mapping) -> tuple[ScanPair, Mapping]:
    """MIND describes structure along a scan's own axes, so a moving scan that lies turned far is turned back."""
    transform = pair.to_patient(mapping)
    rotation = nearest_rigid(transform[0], np.zeros(3))[:3, :3]
    if np.trace(rotation) > 1 + 2 * np.cos(np.radians(_MOST_TURN_FOR_MIND_DEG)):
        return pair, mapping
    plain = job.scans(GENERAL)
    pair = job.masked(replace(plain, moving=turned(plain.moving, rotation), same_contrast=False))
    return pair, pair.from_patient(*transform)


def _settings(term: TermFactory, *spacings_mm: float) -> Alignment:
    return Alignment(spacings_mm=spacings_mm, terms=[term], model=Rigid())


def _search(pair: ScanPair, spacing_mm: float) -> Tensor:
    """Upright, unless that matches poorly and a turn matches far better."""
    settings = _settings(by_contrast(), spacing_mm)
    upright, upright_agreement = _upright(pair, settings)
    if upright_agreement > (0.9 if pair.fixed.is_ct == pair.moving.is_ct else 0.6):
        return upright
    # MIND fails under a large turn, so two scans of one modality are tried as if they shared a contrast.
    alike = replace(pair, same_contrast=pair.fixed.is_ct == pair.moving.is_ct)
    poses = [centered(pair), *(_turned(pair, turn) for turn in _TURNS)]
    other = find_pose(alike, _settings(by_contrast(), 1.4 * spacing_mm), poses)
    other = fit_linear(Objective(alike, spacing_mm, settings.terms), other, Rigid())
    lead = min(_TURN_LEAD, 0.3 * (1 - upright_agreement))
    return other if agreement(pair, Mapping(other), spacing_mm) > upright_agreement + lead else upright


def _upright(pair: ScanPair, settings: Alignment) -> tuple[Tensor, float]:
    """A pose and its agreement: by the whole scans or, if they match poorly, by their interiors, if that is better."""
    (spacing_mm,) = settings.spacings_mm

    def posed_by(scans: ScanPair) -> tuple[Tensor, float]:
        pose = find_pose(scans, settings)
        return pose, agreement(pair, Mapping(pose), spacing_mm)

    by_whole = posed_by(pair)
    if by_whole[1] > _POOR_BELOW:
        return by_whole
    inner = interiors(pair)
    return max(by_whole, posed_by(inner), key=lambda found: found[1] + agreement(inner, Mapping(found[0]), spacing_mm))


def _turned(pair: ScanPair, turn: np.ndarray) -> Tensor:
    turn_mm = np.eye(4)
    turn_mm[:3, :3] = turn
    affine = pair.from_patient(turn_mm).affine
    affine[:, :, -1] = centered(pair)[:, :, -1]
    return affine
