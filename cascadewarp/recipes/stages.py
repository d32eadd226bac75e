"""The stages that recipes share: align, predict, refine, and keep the least motion. They know no recipe."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cascadewarp.anatomy.scan import NEAR_ORGANS_MM, Scan, ScanPair
from cascadewarp.anatomy.task import Task
from cascadewarp.optimization.agreement import agreement
from cascadewarp.optimization.deformable import Level, refine
from cascadewarp.optimization.evidence import holds_up
from cascadewarp.optimization.linear import Affine, MotionModel, Rigid, fit_linear, nearest_rigid
from cascadewarp.optimization.objective import Objective, Starts
from cascadewarp.optimization.regularizers import GaussianSmoothing
from cascadewarp.optimization.search import search
from cascadewarp.optimization.terms import TermFactory
from cascadewarp.recipes.job import Job
from cascadewarp.tensors.arrays import to_array
from cascadewarp.tensors.fields import inside, sample
from cascadewarp.tensors.filters import resize
from cascadewarp.tensors.mapping import Mapping
from cascadewarp.tensors.overlap import encode_organs

_SAME_START_VOXELS = 1.5


@dataclass(frozen=True, kw_only=True)
class Alignment:
    spacings_mm: tuple[float, ...]
    terms: Sequence[TermFactory]
    model: MotionModel = field(default_factory=Affine)
    zooms: tuple[float, ...] = (1,)  # that the search tries
    most_voxels: int = 200_000  # of each scan at the first spacing; the search for a shift takes eight times as many

    def spacings_for(self, pair: ScanPair) -> list[float]:
        """Coarser for scans as large as a whole body."""
        least_mm = max(scan.intensity.spacing_for(self.most_voxels) for scan in pair.scans)
        return [spacing_mm * max(1, least_mm / self.spacings_mm[0]) for spacing_mm in self.spacings_mm]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    standard: tuple[Level, ...]
    best: tuple[Level, ...]

    def levels(self, job: Job) -> tuple[Level, ...]:
        return self.best if job.options.quality == "best" else self.standard


def gaussian_level(
    terms: Sequence[TermFactory],
    *,
    sigmas_cells: tuple[float, float],
    momentum: float = 0.6,
    damping: float = 0.5,
    **grid: Any,
) -> Level:
    """`sigmas_cells` smooth each step and then their sum; `grid` has the other fields of a `Level`."""
    step, total = sigmas_cells
    smoothing = GaussianSmoothing(step_sigma_cells=step, field_sigma_cells=total, momentum=momentum, damping=damping)
    return Level(terms=terms, regularizer=smoothing, **grid)


def placement(pair: ScanPair) -> Mapping:
    """The images where their headers put them."""
    return pair.from_patient(np.eye(pair.dimension + 1))


def centered(pair: ScanPair) -> Tensor:
    """The affine that keeps the headers' directions, and puts the centers of the scans on each other."""
    affine = pair.fixed.intensity.cube_to_cube(pair.moving.intensity)
    affine[:, :-1, -1] = 0
    return affine


def distance_mm(pair: ScanPair, first: Mapping, second: Mapping) -> float:
    """The mean distance between the places to which two mappings take the fixed scan."""
    apart = to_array(first.points([6] * pair.dimension) - second.points([6] * pair.dimension))[0]
    return float(np.linalg.norm(np.moveaxis(apart, 0, -1) * pair.moving.intensity.extent_mm[::-1] / 2, axis=-1).mean())


def align(job: Job, pair: ScanPair, settings: Alignment, pose: Callable[[Job], Tensor] | None = None) -> Starts:
    """The user's start, or else a linear one that owes nothing to a network. `pose` stands in for `find_pose`."""
    job.progress(0.15, "Aligning")
    if job.start and job.keeps_start:
        return {job.start_name: pair.from_patient(*job.start)}
    if job.start:
        start = pair.from_patient(job.start[0]).affine
    else:
        start = job.once(pose) if pose else find_pose(pair, settings)
    return {job.aligned_name: polish(job, pair, start, settings)}


def find_pose(pair: ScanPair, settings: Alignment, poses: Sequence[Tensor] = ()) -> Tensor:
    """Fits rigidly from the headers, the centers and the best shift of a full search, and keeps what matches best.

    With `poses`, the search tries those turns, and its best results are the only starts.
    """
    spacing_mm = settings.spacings_for(pair)[0]
    starts = search(pair, poses or [centered(pair)], spacing_mm, settings.zooms)[: 2 if poses else 1]
    by_header = pair.fixed.intensity.cube_to_cube(pair.moving.intensity)
    others = [centered(pair), by_header] if by_header[0, :-1, -1].abs().max() < 1 else [centered(pair)]
    for other in others if len(settings.zooms) == 1 and not poses else []:  # or a part is spread over the whole
        if all(distance_mm(pair, Mapping(other), Mapping(start)) > _SAME_START_VOXELS * spacing_mm for start in starts):
            starts.append(other)
    objective = Objective(pair, spacing_mm, settings.terms)
    fitted = {str(number): Mapping(fit_linear(objective, start, Rigid())) for number, start in enumerate(starts)}
    return objective.choose(fitted)[1].affine


def polish(job: Job, pair: ScanPair, affine: Tensor, settings: Alignment) -> Mapping:
    """Fits the alignment's motion model from `affine`, coarse to fine."""
    model = settings.model
    if job.options.rigid_only:
        affine_mm = nearest_rigid(pair.to_patient(Mapping(affine))[0], pair.fixed.cube_to_lps_mm[:-1, -1])
        affine, model = pair.from_patient(affine_mm).affine, Rigid(in_patient=True)
    for spacing_mm in settings.spacings_for(pair):
        affine = fit_linear(Objective(pair, spacing_mm, settings.terms), affine, model)
    return Mapping(affine)


def predict(job: Job, pair: ScanPair, task: Task, start: Mapping, *, blank_outside: bool = False) -> list[Mapping]:
    """The mapping after each stage of the task's network, which sees the moving scan through `start`'s affine.

    With `blank_outside`, it sees the fixed scan twice where they do not overlap, so that nothing pulls there.
    """
    network, options = job.weights(task).registration_network, job.options
    shape = pair.fixed.intensity.shape_at(task.network_spacing_mm, network.size_multiple)
    if max(shape) == network.size_multiple:  # one voxel at the coarsest level could not be normalized
        shape = tuple(2 * size for size in shape)
    fixed, points = _channels(pair.fixed, shape), Mapping(start.affine).points(shape)
    moving = sample(_channels(pair.moving, pair.moving.intensity.shape_at(task.network_spacing_mm)), points)
    if blank_outside:
        moving = fixed.lerp(moving, inside(points))
    stages = network(fixed, moving, fixed.new_tensor([options.smoothness]), roughly=options.quality != "fast")
    return [Mapping(start.affine @ stage.affine, stage.displacement) for stage in stages]


def with_network(job: Job, pair: ScanPair, task: Task, starts: Starts, *, smoothing_mm: float = 0) -> Starts:
    """`starts`, and the network's deformation from the last of them; smoothed, if its detail is noise to refinement."""
    start = [*starts.values()][-1]
    if not (job.options.deforms and job.weights(task).registration_network) or start.displacement is not None:
        return starts
    job.progress(0.25, "Running the network")
    mapping = predict(job, pair, task, start)[-1]
    return starts | {"network": mapping if job.options.quality == "fast" else smoothed(mapping, pair, smoothing_mm)}


def smoothed(mapping: Mapping, pair: ScanPair, sigma_mm: float) -> Mapping:
    """And on no finer a grid than it then needs: every step of the refinement pays for that grid."""
    if mapping.displacement is None or not sigma_mm:
        return mapping
    vectors = pair.fixed.intensity.with_values(mapping.displacement)
    return Mapping(mapping.affine, vectors.blurred(sigma_mm).no_finer_than(sigma_mm / 2).values)


def smoothed_away_from_organs(mapping: Mapping, pair: ScanPair) -> Mapping:
    """For arms, necks and scalps, which differ too much for a network's detail to mean anything."""
    if mapping.displacement is None or not pair.fixed.anatomy:
        return mapping
    vectors = pair.fixed.intensity.with_values(mapping.displacement)
    smooth = vectors.blurred(NEAR_ORGANS_MM).values
    return Mapping(mapping.affine, smooth.lerp(vectors.values, resize(pair.fixed.near_organs, vectors.shape)))


def refining(job: Job) -> Callable[[float], None]:
    """Reports the share of the refinement that is done."""
    return lambda done: job.progress(0.35 + 0.55 * done, "Refining")


def choose_and_refine(job: Job, pair: ScanPair, starts: Starts, levels: Sequence[Level]) -> tuple[str, Mapping]:
    """The start that fits best, by name, refined if the options ask for that."""
    options = job.options
    if options.deforms and options.quality != "fast":
        return refine(pair, starts, levels, options.smoothness, refining(job))
    if len(starts) == 1 or options.weights:  # the user's own network is there to be scored, whatever it gives
        return [*starts.items()][-1]
    objective = Objective(pair, levels[0].spacing_mm, levels[0].terms)
    return max(starts.items(), key=lambda item: objective.fit(item[1]))


def best_after(job: Job, pair: ScanPair, starts: Starts, level: Level) -> tuple[str, Mapping]:
    """The start that does best at one coarse level, judged more finely: at that level, all ribs are alike."""
    fits = [refine(pair, dict([start]), [level], job.options.smoothness, lambda _: None) for start in starts.items()]
    if len(fits) == 1:
        return fits[0]
    return max(fits, key=lambda fit: agreement(pair, fit[1], level.spacing_mm / 2))


def least_motion(
    job: Job, pair: ScanPair, mapping: Mapping, settings: Alignment, *, within_mm: float, least_gain: float
) -> Mapping:
    """The user's start, or else a linear fit, in place of a `mapping` near it that brings the edges no closer."""
    if mapping.displacement is None or job.options.weights:  # the user's own network is there to be scored
        return mapping
    simpler = pair.from_patient(*job.start) if job.start and job.keeps_start else mapping.nearest_affine()
    if distance_mm(pair, mapping, simpler) > within_mm:
        return mapping
    simpler = simpler if job.keeps_start else polish(job, pair, simpler.affine, settings)
    if distance_mm(pair, mapping, simpler) > within_mm:  # the linear fit has found another match
        return mapping
    return mapping if holds_up(pair, simpler, mapping, settings.spacings_mm[-1], least_gain) else simpler


def _channels(scan: Scan, shape: tuple[int, ...]) -> Tensor:
    organs = [resize(encode_organs(scan.anatomy.values), shape)] if scan.anatomy else []
    return torch.cat([scan.intensity.resized(shape).values, *organs], 1)
