"""Simulated motion between two scans of one patient, beyond a smooth bend: sliding and contraction."""

import torch
from torch import Tensor

from cascadewarp.tensors.fields import squared_norm
from cascadewarp.training.config import Motion
from cascadewarp.training.randomness import chance, smooth_noise, uniform


def local_motion_mm(offsets_mm: Tensor, spacing_mm: float, settings: Motion) -> Tensor:
    """A displacement for a grid of points, which are measured from its center: ``(1, dimension, ...)``."""
    total = torch.zeros_like(offsets_mm)
    if settings.sliding_mm and chance(0.7):
        total += _slide(offsets_mm, spacing_mm) * uniform(-1, 1) * settings.sliding_mm
    for _ in range(2):
        if settings.contraction and chance(0.4):
            total += _contraction(offsets_mm) * uniform(-0.7, 1) * settings.contraction
    if settings.ripple_mm:
        shape = offsets_mm.shape[2:]
        ripples = smooth_noise(len(shape), shape, 24 / spacing_mm, offsets_mm.device)
        total += ripples * uniform(0, settings.ripple_mm)
    return total


def _slide(offsets_mm: Tensor, spacing_mm: float) -> Tensor:
    """A column of tissue moves along itself, mostly from head to foot: sharply at its sides, and fading to its ends."""
    shape, device = offsets_mm.shape[2:], offsets_mm.device
    heading = torch.randn(len(shape)) * (0.25 if chance(0.8) else 3)
    heading[-1] += 1
    heading = _as_vector(heading / heading.norm(), offsets_mm)
    from_center = offsets_mm - _as_vector(35 * torch.randn(len(shape)), offsets_mm)
    along = (from_center * heading).sum(1, keepdim=True)
    outline = uniform(50, 120) + 15 * smooth_noise(1, shape, 110 / spacing_mm, device)
    within = ((outline - squared_norm(from_center - along * heading).sqrt()) / uniform(1.5, 9)).sigmoid()
    bends = 0.12 * smooth_noise(len(shape), shape, 90 / spacing_mm, device)
    return (heading + bends) * within * (-0.5 * (along / uniform(60, 160)).square()).exp()


def _contraction(offsets_mm: Tensor) -> Tensor:
    from_center = offsets_mm - _as_vector(35 * torch.randn(offsets_mm.shape[1]), offsets_mm)
    return from_center * (-0.5 * squared_norm(from_center) / uniform(14, 32) ** 2).exp()


def _as_vector(components: Tensor, like: Tensor) -> Tensor:
    return components.view(1, -1, *[1] * (like.ndim - 2)).to(like.device)
