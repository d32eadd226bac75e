"""How one patient may have moved between two scans. All is seeded by torch, and in millimeters along x, y and z."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.fields import identity_points, integrate, squared_norm
from cascadewarp.tensors.filters import blur, gradient, resize
from cascadewarp.tensors.raster import Raster
from cascadewarp.training.config import Motion
from cascadewarp.training.motion import local_motion_mm
from cascadewarp.training.randomness import chance, smooth_noise, uniform

TISSUE_ABOVE = 0.05

_CPU = torch.device("cpu")
_CELL_MM = 4
_LUNG_BELOW = 0.3  # of a CT's range: -400 HU
_LEAST_LUNG_ML = 500
_LEAST_TRUNK_MM = 140, 200  # from front to back, and across
# In the keypoints of 20 real breaths, a point strays from the affine motion of those within 16 mm by 1 mm (median).
_FINE_CELL_MM, _FINE_MM = 16, 0.55  # for each axis


@dataclass(frozen=True)
class Trunk:
    """On a grid of `_CELL_MM`."""

    grid: Raster
    depth_mm: Tensor  # within the surface on which lungs and organs slide; negative in the body wall and the spine
    diaphragm_mm: float  # as `offsets_mm` measures heights

    def viscera(self, shape: tuple[int, ...]) -> Tensor:
        return (resize(self.depth_mm, shape) / 0.7).clamp(-20, 20).sigmoid()


def half_extent_mm(raster: Raster) -> Tensor:
    return to_tensor(raster.extent_mm[::-1] / 2).view(1, -1, *[1] * raster.dimension)


def offsets_mm(raster: Raster) -> Tensor:
    """Of each voxel from the center."""
    return identity_points(raster.shape, _CPU) * half_extent_mm(raster)


def blobs(raster: Raster, size_mm: float, channels: int = 1) -> Tensor:
    return smooth_noise(channels, raster.shape, size_mm / raster.voxel_mm, _CPU)


def random_rigid_mm(center_mm: np.ndarray, turn_deg: float, shift_mm: float) -> np.ndarray:
    n = len(center_mm)
    turn, shift = torch.randn(n, n).triu(1), torch.randn(n)
    matrix = np.eye(n + 1)
    matrix[:n, :n] = to_array(torch.matrix_exp((turn - turn.T).double() / turn.norm() * math.radians(turn_deg)))
    matrix[:n, n] = center_mm - matrix[:n, :n] @ center_mm + to_array(shift / shift.norm()) * shift_mm
    return matrix


def find_trunk(image: Raster, is_ct: bool) -> Trunk | None:
    """Roughly: the lungs and all below and between them, or else all that lies deep; but not the spine."""
    grid = image.at_spacing(_CELL_MM)
    values = to_array(grid.values)[0, 0]
    solid = values > (_LUNG_BELOW if is_ct else 2 * TISSUE_ABOVE)
    body = np.stack([_largest(ndimage.binary_fill_holes(ndimage.binary_closing(each, iterations=2))) for each in solid])
    widest = body[body.sum((1, 2)).argmax()]
    rows, columns = (np.flatnonzero(widest.any(axis)) for axis in (1, 0))
    if (_CELL_MM * np.array([len(rows), len(columns)]) < _LEAST_TRUNK_MM).any():
        return None
    lungs = ndimage.binary_opening(body & ~solid, iterations=2) & is_ct
    within, level = _inward_mm(body) > uniform(12, 32), uniform(0.5, 0.9) * len(body)
    if lungs.sum() * _CELL_MM**3 / 1000 > _LEAST_LUNG_ML:
        shadow = np.pad(np.logical_or.accumulate(lungs[::-1])[::-1], [(0, 0), (20, 20), (20, 20)])
        closed = _inward_mm(_inward_mm(~shadow) < 70) > 67
        within = closed[:, 20:-20, 20:-20] & (_inward_mm(body) > 8) | lungs
        level = float(np.percentile(np.nonzero(lungs)[0], 10))
    y, x = np.indices(widest.shape)
    within &= (y < np.percentile(rows, 62)) | (abs(x - columns.mean()) * _CELL_MM > 24)
    depth_mm = blur(to_tensor(_inward_mm(within) - _inward_mm(~within))[None, None].clamp(-40, 40), 1)
    return Trunk(grid, depth_mm, (level - len(body) / 2) * _CELL_MM)


def deformation_mm(image: Raster, trunk: Trunk | None) -> Tensor:
    """On the grid of `image`: a bend and fine motion, with a breath in a trunk, and else with sliding anywhere."""
    grid = image.at_spacing(_CELL_MM)
    local = Motion(sliding_mm=0 if trunk else 24, contraction=0.5, ripple_mm=0)
    smooth_mm = blobs(grid, uniform(70, 140), grid.dimension) * (0.3 + 6 * uniform(0, 1) ** 2)
    smooth_mm += local_motion_mm(offsets_mm(grid), _CELL_MM, local)
    smooth_mm += (
        blobs(grid, _FINE_CELL_MM, grid.dimension) * (0.4 * blobs(grid, 50)).exp() * uniform(0.5, 1.5) * _FINE_MM
    )
    total_mm = resize(smooth_mm, image.shape)
    if trunk and chance(0.9):
        total_mm += resize(_breath_mm(trunk) + _peristalsis_mm(trunk), image.shape) * trunk.viscera(image.shape)
    return total_mm


def raised_shoulders_mm(image: Raster) -> Tensor:
    """The sides of the trunk move toward the head, and most at the top."""
    x, _, z = identity_points(image.shape, _CPU).split(1, 1)
    lift_mm = uniform(15, 40) * (10 * (x.abs() - 0.6)).sigmoid() * (3 * z).sigmoid()
    return torch.cat([0 * lift_mm, 0.3 * lift_mm, lift_mm], 1)


def _breath_mm(trunk: Trunk) -> Tensor:
    """A flow from head to foot, most at the back of the diaphragm, that follows the wall and does not cross it."""
    _, y, z = offsets_mm(trunk.grid).split(1, 1)
    above_mm = z - trunk.diaphragm_mm
    height = torch.where(above_mm > 0, above_mm / uniform(70, 120), above_mm / uniform(70, 200))
    speed_mm = (-0.5 * height**2).exp() * (1 + y / 300) * (1 + 0.2 * blobs(trunk.grid, 90))
    heading = torch.tensor([uniform(-0.1, 0.1), uniform(0, 0.4), 1]).view(1, 3, 1, 1, 1)
    velocity_mm = speed_mm * heading * uniform(4, 32) * (1 if chance(0.5) else -1)
    normal = gradient(blur(trunk.depth_mm, 1.5))[:, 0]
    normal *= (squared_norm(normal) + 0.3).rsqrt()
    velocity_mm -= normal * (velocity_mm * normal).sum(1, keepdim=True) * (1 - trunk.depth_mm / 30).clamp(0, 1)
    return integrate(velocity_mm / half_extent_mm(trunk.grid), 3) * half_extent_mm(trunk.grid)


def _peristalsis_mm(trunk: Trunk) -> Tensor:
    """Patches below the diaphragm move on their own."""
    below = ((trunk.diaphragm_mm - offsets_mm(trunk.grid)[:, 2:]) / 60).clamp(0, 1)
    patches = (2 * blobs(trunk.grid, 90) + uniform(-2, 1)).clamp(0, 1)
    return blobs(trunk.grid, uniform(25, 45), 3) * below * patches * uniform(1, 6)


def _inward_mm(region: np.ndarray) -> np.ndarray:
    """Within each slice, from the outside of `region`, which may go on beyond the image."""
    return np.stack(
        [ndimage.distance_transform_edt(each, _CELL_MM) if not each.all() else 99.0 * each for each in region]
    )


def _largest(region: np.ndarray) -> np.ndarray:
    parts, _ = ndimage.label(region)
    return parts == 1 + np.bincount(parts.ravel(), minlength=2)[1:].argmax()
