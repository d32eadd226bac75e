"""Following contours: the transform is bent, coarse to fine, until each segment lies on its counterpart."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cascadewarp.correction.draft import Draft, Patch
from cascadewarp.correction.guides import PointPairs
from cascadewarp.correction.points import follow_points
from cascadewarp.correction.regions import Region
from cascadewarp.files.conversion import cube_to_lps_mm
from cascadewarp.tensors.fields import compose, squared_norm, voxel_size, warp
from cascadewarp.tensors.filters import blur, gradient, resize
from cascadewarp.tensors.overlap import MAX_ORGANS, encode_organs, soft_dice
from cascadewarp.tensors.raster import Raster

_MARGIN = 30  # working millimeters round the contours, beyond which nothing moves
_FINEST_SPACING = 1.0
_MOST_VOXELS = 200_000
_LEVELS = ((4, 12), (2, 14), (1, 8))  # how many times coarser than the finest grid, and iterations
_LARGEST_STEP_VOXELS = 0.8
_STEP_SIGMA_VOXELS = 1.5
_FLAT_SLOPE = 0.03  # per voxel: where the outlines' slopes fade below it, so does the step
_APART_BELOW = 0.4  # in Dice: such outlines are first brought together by their centers


@dataclass(frozen=True)
class Contour:
    fixed: Region
    moving: Region


def follow_contours(draft: Draft, contours: list[Contour]) -> Draft:
    if apart := [contour for contour in contours if overlap(draft, contour) < _APART_BELOW]:
        centers = np.array([[region.points_mm.mean(0) for region in (each.fixed, each.moving)] for each in apart])
        reaches = np.array([_MARGIN + 2 * each.fixed.radius_mm / draft.unit_mm for each in apart])
        draft = follow_points(draft, PointPairs(centers[:, 0], centers[:, 1], [""] * len(apart)), reaches)
    for group in _neighborhoods(draft, contours):
        draft = _follow(draft, group)
    return draft


def overlap(draft: Draft, contour: Contour) -> float:
    """Dice, where both images have a view."""
    patch = draft.patch_round(_extent_mm(draft, [contour]), 2)
    shape = patch.shape_at(_FINEST_SPACING / 2, _MOST_VOXELS // 4)
    seen = _seen(draft, patch, shape)
    return float(soft_dice(*((each.on(draft, patch, shape) > 0.5) * seen for each in (contour.fixed, contour.moving))))


def _extent_mm(draft: Draft, contours: list[Contour]) -> np.ndarray:
    """Points of the fixed image that span the contours of both."""
    return np.concatenate([region.fixed_points_mm(draft) for each in contours for region in (each.fixed, each.moving)])


def _neighborhoods(draft: Draft, contours: list[Contour]) -> list[list[Contour]]:
    """Contours that could disturb each other are fitted together, and the others each on a fine grid of its own."""
    groups: list[tuple[np.ndarray, np.ndarray, list[Contour]]] = []
    for contour in contours:
        points = _extent_mm(draft, [contour]) / draft.unit_mm
        low, high, members, others = points.min(0), points.max(0), [contour], []
        for group in groups:
            if (group[0] < high + _MARGIN).all() and (low < group[1] + _MARGIN).all():
                low, high, members = np.minimum(low, group[0]), np.maximum(high, group[1]), group[2] + members
            else:
                others.append(group)
        groups = [*others, (low, high, members)]
    return [members for _, _, members in groups]


def _seen(draft: Draft, patch: Patch, shape: tuple[int, ...]) -> Tensor:
    """1 where both images have a view, so that the edge of a field is not taken for that of an organ."""
    fixed, moving = (
        Raster(torch.ones(1, 1, *[200] * len(shape)), cube_to_lps_mm(grid))
        for grid in (draft.deformation.fixed_grid, draft.deformation.moving_grid)
    )
    in_fixed = fixed.sampled_on(patch.field.with_values(torch.empty(1, 0, *shape))).values
    return (in_fixed * draft.pulled(moving, patch, shape) > 0.5).float()


def _follow(draft: Draft, contours: list[Contour]) -> Draft:
    patch = draft.patch_round(_extent_mm(draft, contours), _MARGIN)
    finest = patch.shape_at(max(_FINEST_SPACING, patch.cell / 2), _MOST_VOXELS)
    fixed = _channels([each.fixed.on(draft, patch, finest) for each in contours])
    moving = _channels([each.moving.on(draft, patch, finest) for each in contours])
    seen = _seen(draft, patch, finest)
    total = torch.zeros(1, len(finest), *[4] * len(finest))
    for factor, iterations in _LEVELS:
        shape = [max(4, round(size / factor)) for size in finest]
        target, source = (blur(resize(masks, shape), 0.7) for masks in (fixed, moving))
        weight, freedom, total = resize(seen, shape) ** 4, _freedom(draft, patch, shape), resize(total, shape)
        for _ in range(iterations):
            total = compose(total, _step(target, warp(source, total), weight) * freedom)
    return draft.preceded_by(patch, total)


def _channels(masks: list[Tensor]) -> Tensor:
    return torch.cat([encode_organs(part) for part in torch.cat(masks, 1).split(MAX_ORGANS, 1)], 1)


def _step(target: Tensor, warped: Tensor, weight: Tensor) -> Tensor:
    """In voxels: the smooth least-squares step of demons, bounded so that it cannot fold."""
    slopes = gradient(target + warped).div_(2)
    force = (slopes * ((target - warped) * weight)[:, :, None]).sum(1)
    stiffness = blur(squared_norm(slopes.flatten(1, 2)), _STEP_SIGMA_VOXELS).add_(_FLAT_SLOPE**2)
    step = blur(force, _STEP_SIGMA_VOXELS).div_(stiffness)
    return blur(step.div_(squared_norm(step).sqrt_().div_(_LARGEST_STEP_VOXELS).clamp_(min=1)), 1)


def _freedom(draft: Draft, patch: Patch, shape: list[int]) -> Tensor:
    """Cube units per voxel, fading to 0 at those faces of `patch` beyond which the field goes on."""
    fading = torch.ones(())
    for size, side, whole, half in zip(shape, patch.box, draft.field.shape, patch.half_extent[::-1].tolist()):
        depths = torch.linspace(0, 2 * half, size) / (_MARGIN / 2)
        ramp = (depths + (side.start == 0)).minimum(depths.flip(0) + (side.stop == whole)).clamp(max=1)
        fading = fading[..., None] * ramp
    return fading * voxel_size(shape, fading.device)
