"""Following pairs of points: a flow that carries each to its place, and that ends a short way from it."""

import math

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from cascadewarp.correction.draft import Draft, Patch
from cascadewarp.correction.guides import PointPairs
from cascadewarp.results.points import transformed
from cascadewarp.tensors.arrays import to_tensor
from cascadewarp.tensors.fields import compose

_REACHED_WITHIN = 0.1  # working millimeters, as all lengths here
_FARTHEST = 72  # a point's reach and its move together, so that next to nothing moves beyond 60
_STEEPEST = 2.1  # the least reach for each millimeter of the move, or tissue would be crushed ahead of it
_GENTLE = 5  # the same, where there is room
_STEP_SHARE = 0.12  # of the reach: how far a point moves in one step of the flow
_CORE_SHARE = 0.15  # of a point's pull is narrow, so that neighbors that differ do not overshoot far away
_LEAST_REACH_CELLS = 3
_LEAST_REACH = 25
_NUDGED_BELOW = 2
_ROUNDS = 6
_MOST_STRETCH = 5  # of the distance between two points, either way
_CLICK_ERROR = 1.0


def bump[Values: (np.ndarray, Tensor)](distances: Values) -> Values:
    """Wendland's function: 1 at distance 0, falling smoothly to 0 at distance 1."""
    rest = (1 - distances).clip(min=0)
    squared = rest * rest
    return squared * squared * (5 - 4 * rest)


def usable_reach(wanted: np.ndarray | float, move: np.ndarray | float) -> np.ndarray:
    gentle = np.maximum(wanted, _GENTLE * move)
    near = np.minimum(gentle, _FARTHEST - move)
    return np.maximum(near, _STEEPEST * move)


def follow_points(draft: Draft, pairs: PointPairs, reaches: np.ndarray) -> Draft:
    """Later rounds take up what the first has missed, because the field is linear between its nodes."""
    for _ in range(_ROUNDS):
        misses = draft.misses_mm(pairs) / draft.unit_mm
        if not (missed := misses > _REACHED_WITHIN).any():
            break
        # Points that are in place hold still, so they too act on their surroundings if a neighbor pulls at them.
        near = cdist(pairs.fixed_mm, pairs.fixed_mm[missed]).min(1) / draft.unit_mm < 2 * reaches.max()
        move = _carried if misses.max() > _NUDGED_BELOW else _nudged
        draft, reaches = move(draft, pairs.where(near), reaches[near]), (reaches / 2).clip(_LEAST_REACH)
    return draft


def contradictions(pairs: PointPairs, draft: Draft) -> list[tuple[int, int]]:
    """Each two pairs that no tissue could satisfy: they change places, merge or tear apart."""
    fixed = pairs.fixed_mm / draft.unit_mm
    moving = pairs.moving_mm @ np.linalg.inv(draft.deformation.affine_mm[:-1, :-1]).T / draft.unit_mm
    before, after = (points[:, None] - points for points in (fixed, moving))
    shorter, longer = np.sort([np.linalg.norm(offsets, axis=2) for offsets in (before, after)], axis=0)
    crossed = ((before * after).sum(2) < 0) & (longer > _CLICK_ERROR)
    torn = longer > _MOST_STRETCH * shorter + _CLICK_ERROR
    return [(int(first), int(second)) for first, second in np.argwhere(np.triu(crossed | torn))]


def trusted(count: int, conflicts: list[tuple[int, int]]) -> np.ndarray:
    """Without those that contradict the most others; of two that contradict only each other, without both."""
    kept = np.ones(count, bool)
    while left := [pair for pair in conflicts if kept[[*pair]].all()]:
        counts = np.bincount(np.ravel(left), minlength=count)
        kept &= counts < counts.max()
    return kept


def _carried(draft: Draft, pairs: PointPairs, reaches: np.ndarray) -> Draft:
    """Each fixed point first flows to the place that already lands on its partner, in steps too small to fold."""
    sources_mm = draft.deformation.carry_points(pairs.moving_mm, "fixed")
    moves = np.linalg.norm(sources_mm - pairs.fixed_mm, axis=1) / draft.unit_mm
    reaches = usable_reach(reaches, moves)
    patch = draft.patch_round(np.concatenate([pairs.fixed_mm, sources_mm]), max(reaches.max(), _LEAST_REACH))
    starts, ends = patch.local(pairs.fixed_mm), patch.local(sources_mm)
    steps, cores = (
        max(1, math.ceil((moves / reaches).max() / _STEP_SHARE)),
        np.clip(_GENTLE * moves, reaches / 3, reaches),
    )
    stride = (ends - starts) / steps
    flow = _spread(patch, starts, stride, reaches, cores)
    for step in range(1, steps):
        flow = compose(_spread(patch, starts + step * stride, stride, reaches, cores), flow)
    return draft.preceded_by(patch, flow)


def _nudged(draft: Draft, pairs: PointPairs, reaches: np.ndarray) -> Draft:
    """A small miss is simply added to the field."""
    patch = draft.patch_round(pairs.fixed_mm, max(reaches.max(), _LEAST_REACH))
    back = np.linalg.inv(draft.deformation.affine_mm)
    now, wanted = (
        patch.local(transformed(back, points_mm))
        for points_mm in (draft.deformation.carry_points(pairs.fixed_mm, "moving"), pairs.moving_mm)
    )
    change = _spread(patch, patch.local(pairs.fixed_mm), wanted - now, reaches, reaches / 3)
    return draft.with_patch(patch, patch.field.values + change)


def _spread(patch: Patch, places: np.ndarray, moves: np.ndarray, reaches: np.ndarray, cores: np.ndarray) -> Tensor:
    """The displacement, on the grid of `patch`, that is `moves` at `places` and 0 beyond their reach."""
    reaches, cores = (np.maximum(each, _LEAST_REACH_CELLS * patch.cell) for each in (reaches, cores))
    pulls = _pull(cdist(places, places), reaches, cores) + 1e-3 * np.eye(len(places))
    strengths = to_tensor(np.linalg.solve(pulls, moves / patch.half_extent))
    displacement = torch.zeros_like(patch.field.values)
    for place, strength, reach, core in zip(places, strengths, reaches.tolist(), cores.tolist()):
        box, distances = _distances_within(patch, place, reach)
        near: tuple[slice, ...] = (slice(None), *box)
        displacement[0][near].addcmul_(strength.view(-1, *[1] * len(box)), _pull(distances, reach, core))
    return displacement


def _pull[Values: (np.ndarray, Tensor)](distances: Values, reach: Values | float, core: Values | float) -> Values:
    return (1 - _CORE_SHARE) * bump(distances / reach) + _CORE_SHARE * bump(distances / core)


def _distances_within(patch: Patch, place: np.ndarray, reach: float) -> tuple[list[slice], Tensor]:
    """The box of nodes that `reach` spans round `place`, and the distance of each."""
    box, squares = [], np.zeros(())
    for size, half, center in zip(patch.field.shape, patch.half_extent[::-1], place[::-1]):
        offsets = ((2 * np.arange(size) + 1) / size - 1) * half - center
        box.append(slice(*np.searchsorted(offsets, [-reach, reach]).tolist()))
        squares = np.add.outer(squares, offsets[box[-1]] ** 2)
    return box, to_tensor(squares).sqrt_()
