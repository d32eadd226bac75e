"""The loss that teaches CABN and PCNet: similarity, smoothness, organ overlap and landmark error."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor, nn

from cascadewarp.networks.segmenter import Segmenter
from cascadewarp.recipes.catalog import TASKS
from cascadewarp.tensors.correlation import LocalNCC, global_ncc, weighted_mean
from cascadewarp.tensors.fields import inside, sample, voxel_size
from cascadewarp.tensors.filters import blur, resize
from cascadewarp.tensors.information import normalized_mutual_information
from cascadewarp.tensors.mapping import Mapping
from cascadewarp.tensors.overlap import encode_organs, one_hot, soft_dice
from cascadewarp.training.config import TrainingConfig
from cascadewarp.training.pairs import PairSource, View, ViewPair

_SMOOTHNESS_RANGE = 10  # smoothness 0 and 1 weigh the gradient loss this many times less and more than 0.5 does
_VALIDATION_BATCHES = 4


@dataclass
class RegistrationObjective:
    network: nn.Module
    segmenter: Segmenter | None
    config: TrainingConfig
    source: PairSource
    held_out: PairSource | None
    shape: Sequence[int]

    def losses(self) -> dict[str, Tensor]:
        smoothness = torch.rand(self.config.batch_size, device=self.source.device)
        if not self.network.conditional:
            smoothness.fill_(0.5)
        return self._losses(self.source, smoothness)

    def validate(self) -> dict[str, float]:
        if self.held_out is None:
            return {}
        torch.manual_seed(0)  # the same batches at every checkpoint
        smoothness = torch.full((self.config.batch_size,), 0.5, device=self.source.device)
        batches = [self._losses(self.held_out, smoothness) for _ in range(_VALIDATION_BATCHES)]
        return {"validation_loss": fmean(float(sum(batch.values())) for batch in batches)}

    def _losses(self, source: PairSource, smoothness: Tensor) -> dict[str, Tensor]:
        settings = self.config.loss
        pairs = [source.draw(self.shape) for _ in smoothness]
        fixed, fixed_organs = self._stack([pair.fixed for pair in pairs])
        moving, moving_organs = self._stack([pair.moving for pair in pairs])
        labeled = smoothness.new_tensor([p.fixed.classes is not None and p.moving.classes is not None for p in pairs])
        stages: list[Mapping] = self.network(fixed, moving, smoothness)
        region = (blur(fixed_organs.sum(1, keepdim=True), 1) > 0.1).float() if settings.inside_labels_only else 1
        fixed_windowed = torch.cat([self._windowed(pair.fixed) for pair in pairs])
        moving_windowed = torch.cat([self._windowed(pair.moving) for pair in pairs])
        terms: dict[str, Tensor] = defaultdict(lambda: smoothness.new_zeros(()))
        for stage in stages:
            points = stage.points(self.shape)
            overlap = inside(points.detach())
            if settings.similarity:
                warped = sample(moving_windowed, points)
                mismatch = self._mismatch(fixed_windowed, warped, overlap * region, stage.displacement is None)
                terms["similarity"] += settings.similarity * mismatch.mean()
            if stage.displacement is not None:
                weight = settings.smoothness * _SMOOTHNESS_RANGE ** (2 * smoothness - 1)
                terms["smoothness"] += (weight * gradient_loss(stage.displacement)).mean()
            if settings.labels and labeled.any():
                label_loss = self._label_loss(fixed_organs, moving_organs, stage)
                terms["labels"] += settings.labels * (labeled * label_loss).mean()
            if settings.landmarks:
                terms["landmarks"] += settings.landmarks * _landmark_error_voxels(points, pairs)
        return {name: value / len(stages) for name, value in terms.items()}

    def _stack(self, views: Sequence[View]) -> tuple[Tensor, Tensor]:
        """What the network sees (intensity, and anatomy as it would be found), and the organs that are there."""
        images = torch.cat([view.image for view in views])
        classes = torch.cat([torch.zeros_like(v.image) if v.classes is None else v.classes for v in views])
        organs = one_hot(classes, len(self.config.classes) + 1)[:, 1:]
        if self.segmenter:
            return torch.cat([images, encode_organs(self.segmenter.outline(images))], 1), organs
        if TASKS[self.config.task].lungs_only:
            return torch.cat([images, organs], 1), organs
        return images, organs

    def _windowed(self, view: View) -> Tensor:
        if not (view.is_ct and self.config.loss.window_hu):
            return view.image
        (task_low, task_high), (low, high) = TASKS[self.config.task].ct_window_hu, self.config.loss.window_hu
        return ((task_low + view.image * (task_high - task_low) - low) / (high - low)).clamp(0, 1)

    def _mismatch(self, fixed: Tensor, warped: Tensor, weight: Tensor, whole_image: bool) -> Tensor:
        if self.config.loss.measure == "nmi":
            return 2 - normalized_mutual_information(fixed, warped, weight)
        if whole_image:
            return 1 - global_ncc(fixed, warped, weight)
        return 1 - weighted_mean(LocalNCC(fixed, self.config.loss.window_sigma_voxels, noise=0.01)(warped), weight)

    def _label_loss(self, fixed: Tensor, moving: Tensor, stage: Mapping) -> Tensor:
        """Dice plus cross-entropy, at no more than the field's own resolution."""
        shape = self.shape if stage.displacement is None else list(map(min, self.shape, stage.displacement.shape[2:]))
        points = stage.points(shape)
        overlap = inside(points.detach())
        fixed, warped = resize(fixed, shape) * overlap, sample(resize(moving, shape), points) * overlap
        # A generous floor under the logarithm: warped labels are exactly 0 over most of the image.
        cross_entropy = (fixed * ((fixed + 0.1) / (warped + 0.1)).log() + warped - fixed).sum(1).flatten(1).mean(1)
        return 1 - soft_dice(fixed, warped) + self.config.loss.cross_entropy * cross_entropy


def gradient_loss(displacement: Tensor) -> Tensor:
    """The mean squared slope of each field, over axes, components and voxels."""
    voxels = displacement / voxel_size(displacement.shape[2:], displacement.device)
    return torch.stack([voxels.diff(dim=axis).square().flatten(1).mean(1) for axis in range(2, voxels.ndim)]).mean(0)


def _landmark_error_voxels(points: Tensor, pairs: Sequence[ViewPair]) -> Tensor:
    """Mean over the batch; landmarks that either view has lost do not count."""
    total, size = points.new_zeros(()), voxel_size(points.shape[2:], points.device)
    for mapped, pair in zip(points.split(1), pairs):
        if pair.landmarks:
            fixed, moving = (p.view(*p.shape, *[1] * (points.ndim - 3)) for p in pair.landmarks)
            distance = (((sample(mapped, fixed) - moving) / size).square().sum(1, keepdim=True) + 0.01).sqrt()
            total = total + weighted_mean(distance, inside(fixed) * inside(moving))[0]
    return total / len(pairs)
