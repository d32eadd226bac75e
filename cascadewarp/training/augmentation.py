"""Random views of a case: another pose, shape, field of view and appearance."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from cascadewarp.tensors.arrays import to_tensor
from cascadewarp.tensors.fields import apply_affine, identity_points, sample
from cascadewarp.tensors.filters import blur, resize
from cascadewarp.tensors.raster import Raster
from cascadewarp.training.config import Augmentation, Pose
from cascadewarp.training.randomness import chance, smooth_noise, uniform


def random_affine_mm(shape: Sequence[int], spacing_mm: float, settings: Pose) -> Tensor:
    """From the cube of a grid to millimeters about the origin, randomly turned, scaled, shifted and mirrored."""
    n = len(shape)
    turn = (2 * torch.rand(n, n) - 1).triu(1) * math.radians(settings.rotation_deg)
    log_scale = settings.scale * (0.7 * uniform(-1, 1) + 0.5 * (2 * torch.rand(n) - 1))
    affine = torch.eye(n + 1)
    affine[:n, :n] = torch.matrix_exp(turn - turn.T) * log_scale.exp() * torch.tensor(shape[::-1]) * spacing_mm / 2
    affine[:n, n] = settings.shift_mm * (2 * torch.rand(n) - 1)
    if chance(settings.mirror_share):
        affine[0] *= -1
    return affine[None]


def random_points_mm(shape: Sequence[int], spacing_mm: float, settings: Pose, device: torch.device) -> Tensor:
    """A grid under `random_affine_mm` and a random bend: ``(1, dimension, *shape)``."""
    points_mm = apply_affine(random_affine_mm(shape, spacing_mm, settings).to(device), identity_points(shape, device))
    bend = smooth_noise(len(shape), shape, settings.elastic_spacing_mm / spacing_mm, device)
    return points_mm + bend * uniform(0, settings.elastic_mm)


def look_up(raster: Raster, points_mm: Tensor, outside: str = "zeros") -> Tensor:
    """`raster` at points measured from its center along its own axes; label maps (bytes) are not interpolated."""
    half_extent_mm = to_tensor(raster.extent_mm[::-1] / 2).view(1, -1, *[1] * raster.dimension).to(points_mm.device)
    mode = "nearest" if raster.values.dtype == torch.uint8 else "bilinear"
    return sample(raster.values.to(points_mm), points_mm / half_extent_mm, mode, outside)


def vary_appearance(image: Tensor, spacing_mm: float, settings: Augmentation) -> Tensor:
    """One image in [0, 1], as another machine on another day might have shown it."""
    shape, device, strength = image.shape[2:], image.device, settings.contrast
    if chance(settings.opacity_share):
        cloud = (smooth_noise(1, shape, uniform(25, 80) / spacing_mm, device) + uniform(-1, 1)).clamp(0, 1.5) / 1.5
        mottle = 1 + uniform(0, 0.3) * smooth_noise(1, shape, uniform(6, 15) / spacing_mm, device)
        image = image + uniform(0.2, 0.8) * cloud * mottle * (uniform(0.6, 0.9) - image).clamp(min=0)
    if settings.foreign_share and chance(settings.foreign_share):
        patches = (6 * (smooth_noise(1, shape, uniform(25, 60) / spacing_mm, device) - uniform(1.4, 2.4))).clamp(0, 1)
        image = image.lerp(torch.full_like(image, uniform(-0.5, 1)).clamp(min=0), patches * (blur(image, 2) > 0.1))
    if settings.slice_thickness_mm and chance(0.7):
        slices = round(shape[0] * spacing_mm / uniform(spacing_mm, max(spacing_mm, settings.slice_thickness_mm)))
        image = resize(resize(image, (slices, *shape[1:])), shape)
    if chance(0.5):  # edge enhancement, from fine sharpening to the flattening of whole regions
        image = image + strength * uniform(-0.2, 1.0) * (image - blur(image, 2 ** round(uniform(0, 4))))
    if chance(0.4):
        image = blur(image, round(strength * uniform(0.3, 0.75), 1))
    image = image * (strength * uniform(0, 0.15) * smooth_noise(1, shape, max(shape) / 3, device)).exp()
    image = image.clamp(0, 1) ** math.exp(strength * uniform(-0.6, 0.6))
    image = image + strength * uniform(-0.1, 0.1) * torch.sin(2 * math.pi * image)
    image = image * (1 + strength * uniform(-0.25, 0.2))
    return (image + strength * uniform(0, 0.15) ** 2 * torch.randn_like(image)).clamp(0, 1)


def field_of_view(shape: Sequence[int], settings: Augmentation, device: torch.device) -> Tensor:
    """1 inside a box that may have lost up to a fifth at each end, ``(1, 1, *shape)``."""
    seen = torch.ones(1, 1, *shape, device=device)
    if chance(settings.cut_share):
        for axis, size in enumerate(shape, 2):
            start, end = (round(size * max(0, uniform(-0.2, 0.2))) for _ in range(2))
            seen.narrow(axis, 0, start).zero_()
            seen.narrow(axis, size - end, end).zero_()
    return seen
