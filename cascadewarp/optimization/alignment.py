"""The align stage: an affine start that owes nothing to a registration network."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.optimization.matching import Matcher, Residuals
from cascadewarp.optimization.search import search
from cascadewarp.tasks import Task
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.fields import identity_points, voxel_size
from cascadewarp.tensors.mapping import Mapping
from cascadewarp.tensors.raster import Raster

_STEPS = 10
_SETTLED_VOXELS = 0.08
_SAME_START_VOXELS = 1.5
_LARGEST_STEP_VOXELS = 2.0
_MOST_COARSE_VOXELS = 200_000  # of each scan; the search for a shift takes eight times as many
_RIGID_DAMPING = 1e-3
_STRETCH_DAMPING = 0.05
_STRETCH_SPRING = 30.0


def align(pair: ScanPair, task: Task, roughly: bool = False) -> Tensor:
    """Tries the headers, the centers and the best shift of a full search, and carries on with the one that fits."""
    fixed, moving = pair.fixed.intensity, pair.moving.intensity
    by_header = fixed.cube_to_cube(moving)
    centered = by_header.clone()
    centered[:, :-1, -1] = 0
    coarsest, *finer = alignment_spacings_mm(pair, task)
    matcher = Matcher(pair, task, coarsest, task.alignment_anatomy_strength)
    starts = [search(pair, task, centered, coarsest)]
    others = [centered, by_header] if by_header[0, :-1, -1].abs().max() < 1 else [centered]
    for start in [] if task.partial_views else others:  # the fit would favor spreading a part over the whole
        if all(_shift_mm(start, other, moving) > _SAME_START_VOXELS * coarsest for other in starts):
            starts.append(start)
    rigid = {str(number): Mapping(polish(matcher, start, rigid=True)) for number, start in enumerate(starts)}
    _, best = matcher.choose(rigid)
    affine = polish(matcher, best.affine)
    if roughly:
        return affine
    for spacing_mm in finer:
        affine = polish(Matcher(pair, task, spacing_mm, task.alignment_anatomy_strength), affine)
    return affine


def alignment_spacings_mm(pair: ScanPair, task: Task) -> list[float]:
    """The task's, or coarser ones for scans as large as a whole body."""
    least_mm = max(scan.intensity.spacing_for(_MOST_COARSE_VOXELS) for scan in (pair.fixed, pair.moving))
    return [spacing_mm * max(1, least_mm / task.alignment_spacings_mm[0]) for spacing_mm in task.alignment_spacings_mm]


def polish(matcher: Matcher, affine: Tensor, rigid: bool = False) -> Tensor:
    """Gauss-Newton steps, each a small motion of the fixed cube."""
    n, half_sides = len(matcher.shape), np.array(matcher.shape[::-1]) / 2
    rotations, stretches = _motions(half_sides)
    basis = np.array(rotations if rigid else rotations + stretches).reshape(-1, n * (n + 1))
    stretching = np.arange(len(basis)) >= len(rotations)
    # Structure alone cannot tell how long a limb is, so without organs or a shared contrast a spring resists stretch.
    # Pictures have no true size to hold to.
    free = matcher.pair.same_contrast or matcher.pair.organ_features or len(matcher.shape) == 2
    spring = stretching * (0 if free else _STRETCH_SPRING)
    damping = np.where(stretching, _STRETCH_DAMPING, _RIGID_DAMPING) + spring
    amounts, traveled = np.zeros(len(basis)), np.zeros(len(basis))  # of each motion: in the last step, and in all
    gain = 2.0  # noise inflates the curvature, so plain steps often fall short
    for _ in range(_STEPS):
        systems = [_normal_equations(term, matcher.shape) for term in matcher.residuals(Mapping(affine))]
        system = to_array(reduce(torch.add, systems)).astype(float)
        hessian, slope = basis @ system[:, :-1] @ basis.T, basis @ system[:, -1]
        scale = hessian.diagonal().mean() + 1e-9
        if slope @ amounts < 0:  # the last step overshot
            gain /= 2
        amounts = np.linalg.solve(hessian / scale + np.diag(damping), gain * slope / scale - spring * traveled)
        size_voxels = np.linalg.norm(amounts @ basis)
        amounts /= max(1, size_voxels / _LARGEST_STEP_VOXELS)
        traveled += amounts
        generator = np.vstack([(amounts @ basis).reshape(n, n + 1) / half_sides[:, None], np.zeros(n + 1)])
        step = torch.matrix_exp(to_tensor(generator))
        affine = affine @ step.to(affine.device)
        if size_voxels < _SETTLED_VOXELS:
            break
    return affine


def _shift_mm(start: Tensor, other: Tensor, moving: Raster) -> float:
    return float(np.linalg.norm(to_array(start - other)[0, :-1, -1] * moving.extent_mm[::-1] / 2))


def _motions(half_sides: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The rigid and the other affine motions, as voxels of displacement per cube coordinate (and 1)."""
    n = len(half_sides)
    to_voxels = np.append(half_sides / half_sides.mean(), 1)
    unit = np.eye(n * (n + 1)).reshape(n, n + 1, n, n + 1) * to_voxels
    rigid = [unit[i, n] for i in range(n)] + [unit[i, j] - unit[j, i] for i in range(n) for j in range(i)]
    return rigid, [unit[i, j] + unit[j, i] for i in range(n) for j in range(i + 1)]


def _normal_equations(term: Residuals, shape: Sequence[int]) -> Tensor:
    """JᵀWJ with JᵀWr as a last column, for the entries of an affine displacement in voxels of `shape`."""
    own_shape, device = term.weight.shape[2:], term.weight.device
    slopes = (term.slopes * (voxel_size(shape, device) / voxel_size(own_shape, device))[:, None])[0].flatten(2)
    weighted = slopes * term.weight.flatten()
    structure = reduce(torch.add, (a[:, None] * b for a, b in zip(weighted, slopes)))
    force = (weighted * term.lacking[0].flatten(1)[:, None]).sum(0)
    points = identity_points(own_shape, device)[0].flatten(1)
    points = torch.cat([points, torch.ones_like(points[:1])])
    n, moments = len(shape), (points[:, None] * points).flatten(0, 1)
    hessian = (structure.flatten(0, 1) @ moments.T).view(n, n, n + 1, n + 1).transpose(1, 2).reshape(n * (n + 1), -1)
    return torch.cat([hessian, (force @ points.T).view(-1, 1)], 1) / points.shape[1]
