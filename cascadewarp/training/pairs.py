"""Random training pairs: real ones, any two cases, or one case under a known deformation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from cascadewarp.tensors.fields import apply_affine, identity_points
from cascadewarp.training.augmentation import look_up, random_affine_mm, random_points_mm
from cascadewarp.training.cases import Case, CasePair
from cascadewarp.training.config import TrainingConfig
from cascadewarp.training.motion import local_motion_mm
from cascadewarp.training.randomness import chance, pick, uniform
from cascadewarp.training.views import draw_view, random_center_mm

_KNOWN_POINTS = 4000


@dataclass(frozen=True)
class View:
    image: Tensor
    classes: Tensor | None  # None where the case has no labels
    is_ct: bool


@dataclass(frozen=True)
class ViewPair:
    fixed: View
    moving: View
    landmarks: tuple[Tensor, Tensor] | None  # in the fixed and the moving cube, each (1, dimension, count)


@dataclass
class PairSource:
    config: TrainingConfig
    spacing_mm: float
    device: torch.device
    pairs: Sequence[CasePair]
    cases: Sequence[Case]
    breaths: Sequence[Tensor] = field(default_factory=list)  # displacements in mm across the cube of a chest

    def draw(self, shape: Sequence[int]) -> ViewPair:
        if chance(self.config.synthetic_share):
            case = pick(self.cases)
            return self._views(CasePair(case, case), shape, known=True)
        if not self.pairs or chance(self.config.any_two_share):
            return self._views(CasePair(pick(self.cases), pick(self.cases)), shape)
        pair = pick(self.pairs)
        return self._views(pair.swapped() if chance(0.5) else pair, shape)

    def _views(self, pair: CasePair, shape: Sequence[int], known: bool = False) -> ViewPair:
        cube_to_mm = random_affine_mm(shape, self.spacing_mm, self.config.augmentation).to(self.device)
        cube_to_mm[0, :-1, -1] += random_center_mm(pair.fixed, shape, self.spacing_mm).flatten().to(self.device)
        grid, mm_to_cube = identity_points(shape, self.device), cube_to_mm.inverse()
        fixed_mm = moving_mm = apply_affine(cube_to_mm, grid)
        landmarks = None
        if pair.landmarks_mm:
            fixed_points, moving_points = (apply_affine(mm_to_cube, p.to(self.device)) for p in pair.landmarks_mm)
            landmarks = fixed_points, moving_points
        else:
            half_extent_mm = grid.new_tensor(shape[::-1]).view(1, -1, *[1] * len(shape)) * self.spacing_mm / 2
            moved_mm = random_points_mm(shape, self.spacing_mm, self.config.motion, self.device)
            moved_mm += local_motion_mm(grid * half_extent_mm, self.spacing_mm, self.config.motion)
            fixed_mm = apply_affine(cube_to_mm, moved_mm / half_extent_mm)
        if known and self.breaths:
            breath = pair.fixed.frame.with_values(pick(self.breaths) * uniform(0.1, 1.5))
            fixed_mm = fixed_mm + look_up(breath, fixed_mm, "border")
        fixed, moving = self._view(pair.fixed, fixed_mm), self._view(pair.moving, moving_mm)
        if known:
            wanted = (fixed.image if fixed.classes is None else fixed.classes).flatten() > 0
            index = torch.multinomial(wanted + 0.02, _KNOWN_POINTS, replacement=True)
            landmarks = grid.flatten(2)[..., index], apply_affine(mm_to_cube, fixed_mm.flatten(2)[..., index])
        return ViewPair(fixed, moving, landmarks)

    def _view(self, case: Case, points_mm: Tensor) -> View:
        image, classes = draw_view(case, points_mm, self.spacing_mm, self.config)
        return View(image, classes if case.labels else None, case.is_ct)
