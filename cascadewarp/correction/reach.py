"""How far round a guide point the correction should go: as far as the images do not object."""

import numpy as np
import torch

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.correction.draft import Draft
from cascadewarp.correction.guides import PointPairs
from cascadewarp.correction.points import bump, usable_reach
from cascadewarp.optimization.agreement import structure_correlation
from cascadewarp.tensors.arrays import to_tensor
from cascadewarp.tensors.correlation import LocalNCC
from cascadewarp.tensors.fields import apply_affine, identity_points, inside, sample, squared_norm, warp
from cascadewarp.tensors.raster import Raster

REACHES = (60.0, 42.0, 30.0, 20.0)  # working millimeters
_VOXELS = 30_000
_FINEST_SPACING = 2
_LEAST_MOVE = 1.0  # the images cannot judge a smaller one
_MOST_JUDGED = 30  # points, those that move the farthest
_TOLERATED_LOSS = 0.02  # in correlation, over the tissue that moves


def choose_reaches(draft: Draft, pairs: PointPairs, scans: ScanPair) -> np.ndarray:
    """For each pair, the longest of `REACHES` at which the images match about as well as at the best."""
    sources_mm = draft.deformation.carry_points(pairs.moving_mm, "fixed")
    moves = np.linalg.norm(sources_mm - pairs.fixed_mm, axis=1) / draft.unit_mm
    reaches = np.full(len(pairs), REACHES[-1])
    judged = [index for index in np.argsort(-moves)[:_MOST_JUDGED] if moves[index] > _LEAST_MOVE]
    if judged:
        spacing = max(_FINEST_SPACING, 2 * REACHES[0] / _VOXELS ** (1 / scans.dimension))
        images = [Raster(scan.intensity.no_finer_than(spacing).values, scan.cube_to_lps_mm) for scan in scans.scans]
    for index in judged:
        ends_mm = np.stack([pairs.fixed_mm[index], sources_mm[index]])
        reaches[index] = _reach(draft, ends_mm, images[0], images[1], spacing, scans.same_contrast)
    return reaches


def _reach(draft: Draft, ends_mm: np.ndarray, fixed: Raster, moving: Raster, spacing: float, same: bool) -> float:
    patch = draft.patch_round(ends_mm[:1], REACHES[0])
    shape, (start, end) = patch.shape_at(spacing, 2 * _VOXELS), patch.local(ends_mm)
    nodes = identity_points(shape, torch.device("cpu"))
    distances = squared_norm(nodes * patch.scale - to_tensor(start).view_as(patch.scale)).sqrt_()
    move = to_tensor((end - start) / patch.half_extent).view_as(patch.scale)
    reaches = usable_reach(np.array(REACHES), float(np.linalg.norm(end - start)))
    shares = torch.cat([bump(distances / reach) for reach in reaches.tolist()])

    in_fixed = apply_affine(patch.field.cube_to_cube(fixed), nodes)
    target = sample(fixed.values, in_fixed)
    warped = warp(draft.pulled(moving, patch, shape, "border"), shares * move)
    ncc = LocalNCC(target, 1.0, 0.01)
    matches = (ncc(warped) if same else structure_correlation(target, warped)) * inside(in_fixed)
    scores = matches.flatten(1).sum(1) + _TOLERATED_LOSS * shares.flatten(1).sum(1)
    return REACHES[int(scores.argmax())]
