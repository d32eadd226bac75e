"""Teaching the segmenter, from labelled images and from its own outlines of unlabelled ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import torch
from torch import Tensor
from torch.nn import functional

from cascadewarp.errors import InputError
from cascadewarp.geometry.filters import resize
from cascadewarp.geometry.raster import Raster
from cascadewarp.networks.segmenter import Segmenter
from cascadewarp.similarity.overlap import one_hot, soft_dice
from cascadewarp.training.augmentation import random_points_mm
from cascadewarp.training.cases import Case
from cascadewarp.training.config import TrainingConfig
from cascadewarp.training.randomness import chance, pick
from cascadewarp.training.views import draw_view, random_centre_mm, to_classes

_SELF_TRAINING_FROM = 0.25  # of the run; earlier outlines are too poor to learn from


@dataclass
class SegmentationObjective:
    segmenter: Segmenter
    config: TrainingConfig
    spacing_mm: float
    shape: Sequence[int]
    cases: Sequence[Case]
    held_out: Sequence[Case]
    device: torch.device

    def __post_init__(self) -> None:
        self.labelled = [case for case in self.cases if case.labels]
        self.unlabelled = [case for case in self.cases if not case.labels]
        if not self.labelled:
            raise InputError("No training image has labels, which a segmenter needs; fill the labels column.")

    def losses(self, progress: float) -> dict[str, Tensor]:
        guessed = self.config.batch_size * 5 // 8 if self.unlabelled and progress > _SELF_TRAINING_FROM else 0
        cases = [pick(self.labelled) for _ in range(self.config.batch_size - guessed)]
        if guessed:
            self.segmenter.eval()
            cases += with_outlines([pick(self.unlabelled) for _ in range(guessed)], self.segmenter, self.spacing_mm, self.config)
            self.segmenter.train()
        images, labels = (torch.cat(part) for part in zip(*map(self._view, cases)))
        classes = self.segmenter.architecture.classes
        logits = self.segmenter(images).contiguous().log_softmax(1)
        # The batch counts as one image, so that an organ missing from one patch does not upset the loss.
        found, wanted = (part[:, 1:].transpose(0, 1)[None] for part in (logits.exp(), one_hot(labels, classes)))
        return {"cross_entropy": functional.nll_loss(logits, labels[:, 0].long()), "dice": 1 - soft_dice(found, wanted)[0]}

    def validate(self) -> dict[str, float]:
        scores = []
        for case in self.held_out:
            if case.image and case.labels:
                [guess] = with_outlines([replace(case, labels=None)], self.segmenter, self.spacing_mm, self.config)
                assert guess.labels is not None
                found, wanted = (to_classes(labels.values.cpu(), self.config) for labels in (guess.labels, case.labels))
                organs = set(wanted.unique().tolist()) - {0}
                scores += [float(soft_dice((found == k).float(), (wanted == k).float())) for k in organs]
        return {"validation_dice": fmean(scores)} if scores else {}

    def _view(self, case: Case) -> tuple[Tensor, Tensor]:
        points_mm = random_points_mm(self.shape, self.spacing_mm, self.config.augmentation, self.device)
        if case.image:
            points_mm += random_centre_mm(case, self.shape, self.spacing_mm).to(self.device)
        image, labels = draw_view(case, points_mm, self.spacing_mm, self.config)
        return 1 - image if chance(self.config.augmentation.negative_share) else image, labels


@torch.no_grad()
def with_outlines(cases: Sequence[Case], segmenter: Segmenter, spacing_mm: float, config: TrainingConfig) -> list[Case]:
    """The cases, with the segmenter's labels where they have none."""
    device, outlined = next(segmenter.parameters()).device, []
    label_of = torch.tensor([0, *(group[0] for group in config.classes)], dtype=torch.uint8, device=device)
    for case in cases:
        labels: Raster | None = case.labels
        if case.image and not labels:
            logits = segmenter(case.image.resized(case.image.shape_at(spacing_mm, segmenter.size_multiple)).values.to(device))
            labels = case.image.with_values(label_of[resize(logits, case.image.shape).max(1, keepdim=True).indices])
        outlined.append(replace(case, labels=labels))
    return outlined
