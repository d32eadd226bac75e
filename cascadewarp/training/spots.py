"""Teaching the spot finder, with nodules planted in real films."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cascadewarp.networks.spots import SpotFinder
from cascadewarp.tensors.fields import identity_points, squared_norm
from cascadewarp.tensors.filters import blur
from cascadewarp.training.augmentation import random_points_mm
from cascadewarp.training.cases import Case
from cascadewarp.training.config import TrainingConfig
from cascadewarp.training.randomness import chance, pick, smooth_noise, uniform
from cascadewarp.training.views import draw_view, random_center_mm

_DIAMETERS_MM = (4.5, 26)
_CONTRASTS = (0.05, 0.35)  # of the film's range
_AREA_PER_NODULE_MM2 = 55**2
_LOSS_SCALE = 400
_ANATOMY_WEIGHT = 0.05  # with more, hazy nodules stay; with less, the ribs fade too far to be matched


@dataclass
class SpotObjective:
    finder: SpotFinder
    config: TrainingConfig
    spacing_mm: float
    shape: Sequence[int]
    cases: Sequence[Case]
    held_out: Sequence[Case]
    device: torch.device

    def losses(self) -> dict[str, Tensor]:
        return self._losses([pick(self.cases) for _ in range(self.config.batch_size)])

    def validate(self) -> dict[str, float]:
        if not self.held_out:
            return {}
        torch.manual_seed(self.config.seed)
        return {f"validation_{name}": float(loss) for name, loss in self._losses(self.held_out).items()}

    def _losses(self, cases: Sequence[Case]) -> dict[str, Tensor]:
        """A film should come out the same with and without nodules, and lose as little as that allows."""
        before = torch.cat([self._patch(case) for case in cases])
        nodules = torch.cat([random_nodules(self.shape, self.spacing_mm) for _ in cases]).to(self.device)
        after = (before + nodules).clamp(max=1)
        found_after, found_before = self.finder(torch.cat([after, before])).chunk(2)
        return {
            "nodules_left": _LOSS_SCALE * functional.mse_loss(found_after - found_before, after - before),
            "anatomy_taken": _LOSS_SCALE * _ANATOMY_WEIGHT * found_before.square().mean(),
        }

    def _patch(self, case: Case) -> Tensor:
        points_mm = random_points_mm(self.shape, self.spacing_mm, self.config.augmentation, self.device)
        points_mm += 0.8 * random_center_mm(case, self.shape, self.spacing_mm).to(self.device)
        return draw_view(case, points_mm, self.spacing_mm, self.config)[0]


def random_nodules(shape: Sequence[int], spacing_mm: float) -> Tensor:
    """Shadows of nodules scattered over an empty picture, ``(1, 1, *shape)``."""
    side = 2 * math.ceil(1.4 * _DIAMETERS_MM[1] / spacing_mm)
    canvas = torch.zeros(1, 1, *(size + side for size in shape))
    for _ in range(round(uniform(0, 2) * math.prod(shape) * spacing_mm**2 / _AREA_PER_NODULE_MM2)):
        top, left = (int(uniform(0, size)) for size in shape)
        canvas[..., top : top + side, left : left + side] += _nodule(side, spacing_mm)
    return canvas[..., side // 2 : -side // 2, side // 2 : -side // 2]


def _nodule(side: int, spacing_mm: float) -> Tensor:
    """Round, oval or lobed; from a coin with a sharp rim, through a ball, to a haze without an edge."""
    cpu = torch.device("cpu")
    radius_pixels = _log_uniform(*_DIAMETERS_MM) / 2 / spacing_mm
    points = (identity_points((side, side), cpu) * side / 2 + torch.rand(1, 2, 1, 1)) / radius_pixels
    if chance(0.6):
        points = torch.einsum("ij,bjyx->biyx", torch.eye(2) + 0.12 * torch.randn(2, 2), points)
        points = points + uniform(0, 0.12) * smooth_noise(2, (side, side), max(2, radius_pixels / 2), cpu)
    squared_radius = squared_norm(points)
    if chance(0.5):
        shadow = 0.5 ** (squared_radius ** pick([1, uniform(1, 3)])).clamp(max=20)
    else:
        rim = ((1 - squared_radius.sqrt()) * radius_pixels + 0.5).clamp(0, 1)
        shadow = rim * (1 - squared_radius).clamp(min=0) ** pick([0, uniform(0, 1)])
    return _log_uniform(*_CONTRASTS) * blur(shadow, pick([0, 0.5, 0.5, 1, 1.5]))


def _log_uniform(low: float, high: float) -> float:
    return low * (high / low) ** uniform(0, 1)
