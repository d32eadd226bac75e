"""Rigid and affine fits, by Gauss-Newton steps in the few parameters of a motion model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cascadewarp.hardware.replay import replayed
from cascadewarp.optimization.objective import Objective
from cascadewarp.optimization.terms import Residuals
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.fields import identity_points
from cascadewarp.tensors.filters import resize
from cascadewarp.tensors.mapping import Mapping

_LARGEST_STEP_VOXELS = 2.0
_RIGID_DAMPING = 1e-3
_STRETCH_DAMPING = 0.05
_MOST_CELLS_A_SIDE = 24  # the equations are pooled to this grid, on which an affine motion is still exact


@dataclass(frozen=True)
class Generator:
    """One parameter of a motion model."""

    matrix: np.ndarray  # (n, n + 1): the velocity of a point, from its offset to the image's center and 1
    damping: float  # as shares of the mean curvature: this slows the parameter,
    spring: float = 0  # and this pulls it back to where it began


class MotionModel(Protocol):
    @property
    def in_patient(self) -> bool:
        """Whether it acts in the header's millimeters, and not in the working frame, in which a film is a square."""

    def generators(self, dimension: int) -> list[Generator]: ...


@dataclass(frozen=True)
class Rigid:
    in_patient: bool = False

    def generators(self, dimension: int) -> list[Generator]:
        unit, axes = _unit_matrices(dimension), range(dimension)
        motions = [unit[i, dimension] for i in axes] + [unit[i, j] - unit[j, i] for i in axes for j in range(i)]
        return [Generator(motion, _RIGID_DAMPING) for motion in motions]


@dataclass(frozen=True)
class Affine:
    stretch_spring: float = 0
    in_patient: bool = False

    def generators(self, dimension: int) -> list[Generator]:
        unit = _unit_matrices(dimension)
        stretches = [unit[i, j] + unit[j, i] for i in range(dimension) for j in range(i + 1)]
        return Rigid().generators(dimension) + [Generator(s, _STRETCH_DAMPING, self.stretch_spring) for s in stretches]


def fit_linear(
    objective: Objective, affine: Tensor, model: MotionModel, iterations: int = 10, tolerance_voxels: float = 0.08
) -> Tensor:
    """`affine`, from the fixed cube to the moving one, after a motion of the fixed image that improves the match."""
    fixed, n = objective.pair.fixed, len(objective.shape)
    generators = model.generators(n)
    # Generators act in millimeters, where a rotation is one whatever the shape of the voxels.
    cube_to_mm = (fixed if model.in_patient else fixed.intensity).cube_to_lps_mm[:n, :n]
    half_sides_mm = np.linalg.norm(cube_to_mm, axis=0)
    voxel_mm = 2 * np.prod(half_sides_mm / objective.shape[::-1]) ** (1 / n)
    to_offset = np.eye(n + 1)
    to_offset[:n, :n] = cube_to_mm / half_sides_mm.mean()
    basis = np.array([(voxel_mm * np.linalg.solve(cube_to_mm, g.matrix @ to_offset)).ravel() for g in generators])
    damping, spring = np.array([(g.damping + g.spring, g.spring) for g in generators]).T
    amounts, traveled = np.zeros(len(basis)), np.zeros(len(basis))  # of each, in voxels: in the last step, and in all
    gain = 2.0  # noise inflates the curvature, so plain steps often fall short
    moments_at = replayed(lambda at: torch.stack([_moments(term) for term in objective.residuals(Mapping(at))]))
    for _ in range(iterations):
        terms = zip(to_array(moments_at(affine)), objective.terms)
        system = np.sum([_normal_equations(moments, term.fixed.shape[2:]) for moments, term in terms], 0)
        hessian, slope = basis @ system[:, :-1] @ basis.T, basis @ system[:, -1]
        scale = hessian.diagonal().mean() + 1e-9
        if slope @ amounts < 0:  # the last step overshot
            gain /= 2
        amounts = np.linalg.solve(hessian / scale + np.diag(damping), gain * slope / scale - spring * traveled)
        size_voxels = np.linalg.norm(amounts @ np.array([g.matrix.ravel() for g in generators]))
        amounts /= max(1, size_voxels / _LARGEST_STEP_VOXELS)
        traveled += amounts
        step = torch.matrix_exp(to_tensor(np.vstack([(amounts @ basis).reshape(n, n + 1), np.zeros(n + 1)])))
        affine = affine @ step.to(affine.device)
        if size_voxels < tolerance_voxels:
            break
    return affine


def nearest_rigid(matrix: np.ndarray, pivot: np.ndarray) -> np.ndarray:
    """The rotation and shift closest to a homogeneous `matrix`, which takes the point `pivot` to the same place."""
    left, _, right = np.linalg.svd(matrix[:-1, :-1])
    rigid = matrix.copy()
    rigid[:-1, :-1] = left @ right
    rigid[:-1, -1] += (matrix - rigid)[:-1, :-1] @ pivot
    return rigid


def _unit_matrices(n: int) -> np.ndarray:
    return np.eye(n * (n + 1)).reshape(n, n + 1, n, n + 1)


def _moments(term: Residuals) -> Tensor:
    """The means of the force and the structure tensor times each two homogeneous coordinates."""
    cells = [min(size, _MOST_CELLS_A_SIDE) for size in term.weight.shape[2:]]
    pooled = resize(term.force_and(term.slopes.structure_tensor), cells)[0].flatten(1)
    points = functional.pad(identity_points(cells, pooled.device)[0].flatten(1), [0, 0, 0, 1], value=1)
    sums = pooled @ (points[:, None] * points).flatten(0, 1).T
    return sums.unflatten(1, (len(points), -1)) / points.shape[1]


def _normal_equations(moments: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """JᵀWJ with JᵀWr as a last column, for the entries of an affine displacement in cube units."""
    n, voxels_per_cube = len(shape), np.array(shape[::-1]) / 2
    force = moments[:n, :, n] * voxels_per_cube[:, None]
    structure = np.empty((n, n, n + 1, n + 1))
    rows, columns = np.triu_indices(n)
    structure[rows, columns] = structure[columns, rows] = moments[n:]
    structure *= np.outer(voxels_per_cube, voxels_per_cube)[:, :, None, None]
    hessian = structure.transpose(0, 2, 1, 3).reshape(n * (n + 1), -1)
    return np.column_stack([hessian, force.ravel()])
