"""Segments that move as one piece, and segments that have no counterpart."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage
from torch import Tensor

from cascadewarp.correction.draft import Draft, Patch
from cascadewarp.correction.guides import PointPairs
from cascadewarp.correction.start import fit_points
from cascadewarp.errors import InputError
from cascadewarp.files.conversion import to_raster
from cascadewarp.files.segments import Segment
from cascadewarp.options import Side
from cascadewarp.results.follow_up.outline import Outline
from cascadewarp.results.points import transformed, values_at, within
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.fields import apply_affine, identity_points
from cascadewarp.tensors.filters import blur, resize
from cascadewarp.tensors.raster import Raster

_SAMPLE_POINTS = 4000
_BLENDED_OVER = 20  # working millimeters round a rigid segment
_DRAGGED_WITHIN = 10, 30  # round a segment without a counterpart: its own radius, within these limits
_SWEEPS = 12


@dataclass(frozen=True)
class Region:
    """A segment on one of the images."""

    title: str
    side: Side
    mask: Raster
    points_mm: np.ndarray  # a sample of its voxels
    radius_mm: float  # of a ball or a disk of its size

    @classmethod
    def of(cls, title: str, segments: list[Segment], side: Side, image: sitk.Image) -> Self:
        outline = Outline.of(segments)
        if outline is None or outline.mask.GetDimension() != image.GetDimension():
            raise InputError(f"The guide {title} is empty on the {side} image; outline it there, or leave it out.")
        points_mm = outline.points_mm[:: 1 + len(outline.points_mm) // _SAMPLE_POINTS]
        if not (inside := within(image, points_mm)).any():
            raise InputError(f"The guide {title} lies outside the {side} image; check that it belongs to that image.")
        radius_mm = outline.radius_mm if image.GetDimension() == 3 else float(np.sqrt(outline.size / np.pi))
        return cls(title, side, to_raster(outline.mask), points_mm[inside], radius_mm)

    def fixed_points_mm(self, draft: Draft) -> np.ndarray:
        return self.points_mm if self.side == "fixed" else draft.deformation.carry_points(self.points_mm, "fixed")

    def on(self, draft: Draft, patch: Patch, shape: tuple[int, ...]) -> Tensor:
        """The share that it fills of each voxel of a grid over `patch`."""
        grid = patch.field.with_values(torch.empty(1, 0, *shape))
        mask = self.mask.no_finer_than(grid.voxel_mm)
        return mask.sampled_on(grid).values if self.side == "fixed" else draft.pulled(mask, patch, shape)


def make_rigid(draft: Draft, region: Region, pairs: PointPairs) -> Draft:
    """The region takes the rotation and shift nearest to its motion, which guide points within it overrule."""
    deformation, fixed_mm = draft.deformation, region.fixed_points_mm(draft)
    moving_mm = deformation.carry_points(fixed_mm, "moving")
    patch = draft.patch_round(fixed_mm, _BLENDED_OVER + 10)
    held = pairs.where(
        values_at(region.mask, pairs.fixed_mm if region.side == "fixed" else pairs.moving_mm)[:, 0] > 0.5
    )
    motion = fit_points(fixed_mm, moving_mm, scaled=not deformation.calibrated)
    if len(held):
        motion[:-1, -1] += (held.moving_mm - transformed(motion, held.fixed_mm)).mean(0)
    cube = patch.field.cube_to_lps_mm
    nodes = identity_points(patch.field.shape, torch.device("cpu"))
    rigid = apply_affine(to_tensor(np.linalg.solve(deformation.affine_mm @ cube, motion @ cube))[None], nodes) - nodes
    distances = _distances(draft, region, patch)
    core = distances <= patch.cell  # every node that the region's voxels are interpolated from
    known = core | (distances > patch.cell + _BLENDED_OVER)
    return draft.with_patch(patch, patch.field.values + _filled((rigid - patch.field.values) * core, known))


def rigidity_error_mm(draft: Draft, region: Region) -> float:
    """How far nearly all of the region stays from a rotation and shift; in a film, with a zoom."""
    fixed_mm = region.fixed_points_mm(draft)
    moving_mm = draft.deformation.carry_points(fixed_mm, "moving")
    motion = fit_points(fixed_mm, moving_mm, scaled=not draft.deformation.calibrated)
    return float(np.percentile(np.linalg.norm(transformed(motion, fixed_mm) - moving_mm, axis=1), 95))


def release(draft: Draft, region: Region) -> Draft:
    """The region, and the tissue that it has dragged along, move as their surroundings do."""
    margin = float(np.clip(region.radius_mm / draft.unit_mm, *_DRAGGED_WITHIN))
    patch = draft.patch_round(region.fixed_points_mm(draft), margin + 15)
    known = _distances(draft, region, patch) > margin
    return draft.with_patch(patch, _filled(patch.field.values, known)) if known.any() else draft


def _distances(draft: Draft, region: Region, patch: Patch) -> Tensor:
    """Of each node of `patch` from the region."""
    shares = to_array(region.on(draft, patch, patch.field.shape))[0, 0]
    cells = patch.field.extent_mm / patch.field.shape / patch.unit_mm
    return to_tensor(ndimage.distance_transform_edt(shares < 0.25 * shares.max(), cells))[None, None]


def _filled(values: Tensor, known: Tensor) -> Tensor:
    """`values` where they are known, and the smoothest bridge between them elsewhere, solved coarse to fine."""
    weight = known.float()
    filled = (values * weight).flatten(2).sum(2).view(1, -1, *[1] * (values.ndim - 2)) / weight.sum()
    for factor in (8, 4, 2, 1):
        shape = [max(3, size // factor) for size in values.shape[2:]]
        share = resize(weight, shape)
        means = resize(values * weight, shape) / share.clamp(min=1e-6)
        filled = resize(filled, shape)
        for _ in range(_SWEEPS):
            filled = blur(filled, 1).lerp(means, share * share)
    return filled
