"""Teaching the segmenter, from labeled images and from an earlier segmenter's outlines of the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import torch
from torch import Tensor
from torch.nn import functional

from cascadewarp.errors import InputError
from cascadewarp.networks.segmenter import Segmenter
from cascadewarp.tensors.filters import resize
from cascadewarp.tensors.overlap import one_hot, soft_dice
from cascadewarp.tensors.raster import Raster
from cascadewarp.training.augmentation import random_points_mm
from cascadewarp.training.cases import Case
from cascadewarp.training.config import TrainingConfig
from cascadewarp.training.disease import with_lung_disease, with_veil
from cascadewarp.training.randomness import chance, pick
from cascadewarp.training.views import draw_view, random_center_mm, to_classes


@dataclass
class SegmentationObjective:
    segmenter: Segmenter
    config: TrainingConfig
    spacing_mm: float
    shape: Sequence[int]
    labeled: Sequence[Case]
    outlined: Sequence[Case]  # once, beforehand: a network that learns from its own current outlines drifts away
    held_out: Sequence[Case]
    device: torch.device

    def __post_init__(self) -> None:
        if not self.labeled:
            raise InputError("No training image has labels, which a segmenter needs; fill the fixed_labels column.")

    def losses(self) -> dict[str, Tensor]:
        sources = [self.labeled, *[self.outlined or self.labeled] * (1 + self.config.extra_outlined)]
        views = [self._view(pick(sources[number % len(sources)])) for number in range(self.config.batch_size)]
        images, classes = (torch.cat(part) for part in zip(*views))
        logits = self.segmenter(images).contiguous().log_softmax(1)
        # The batch counts as one image, so that an organ missing from one patch does not upset the loss.
        found, wanted = (
            part[:, 1:].transpose(0, 1)[None] for part in (logits.exp(), one_hot(classes, logits.shape[1]))
        )
        losses = {
            "cross_entropy": functional.nll_loss(logits, classes[:, 0].long()),
            "dice": 1 - soft_dice(found, wanted)[0],
        }
        if self._has_twins:
            change = (found[:, :, ::2] - found[:, :, 1::2]).abs().sum() / wanted.sum().clamp(min=1)
            losses["steadiness"] = self.config.loss.steadiness * change
        return losses

    def validate(self) -> dict[str, float]:
        scores = []
        for case in self.held_out:
            if case.image and case.labels:
                guess = _outline(case.image, self.segmenter, self.spacing_mm, self.config)
                found, wanted = (to_classes(labels.values, self.config) for labels in (guess, case.labels))
                organs = set(wanted.unique().tolist()) - {0}
                scores += [float(soft_dice((found == k).float(), (wanted == k).float())) for k in organs]
        return {"validation_dice": fmean(scores)} if scores else {}

    @property
    def _has_twins(self) -> bool:
        return bool(self.config.loss.steadiness) and len(self.shape) == 2

    def _view(self, case: Case) -> tuple[Tensor, Tensor]:
        """With a twin that differs by disease alone, if the outline is to be steady: a label is too coarse for that."""
        points_mm = random_points_mm(self.shape, self.spacing_mm, self.config.augmentation, self.device)
        if case.image:
            points_mm += random_center_mm(case, self.shape, self.spacing_mm).to(self.device)
        image, classes = draw_view(case, points_mm, self.spacing_mm, self.config)
        if self._has_twins:
            twin = pick([with_veil, with_veil, with_lung_disease])(image, (classes > 0).float(), self.spacing_mm)
            image, classes = torch.cat([image, twin]), torch.cat([classes, classes])
        if chance(self.config.augmentation.negative_share):
            image = 1 - image
        return image, classes


def with_outlines(cases: Sequence[Case], segmenter: Segmenter, spacing_mm: float, config: TrainingConfig) -> list[Case]:
    """The cases, with the segmenter's labels where they have none."""
    return [c if c.labels else replace(c, labels=_outline(c.frame, segmenter, spacing_mm, config)) for c in cases]


@torch.no_grad()
def _outline(image: Raster, segmenter: Segmenter, spacing_mm: float, config: TrainingConfig) -> Raster:
    values = image.resized(image.shape_at(spacing_mm, segmenter.size_multiple)).values
    logits = segmenter(values.to(next(segmenter.parameters()).device))
    label_of = torch.tensor([0, *(group[0] for group in config.classes)], dtype=torch.uint8)
    return image.with_values(label_of[resize(logits, image.shape).max(1, keepdim=True).indices.cpu()])
