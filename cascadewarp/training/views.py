"""One augmented image with its labels, as a network sees it in training."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cascadewarp.tensors.arrays import to_tensor
from cascadewarp.tensors.filters import blur, resize
from cascadewarp.training.abdomen_phantom import paint
from cascadewarp.training.augmentation import field_of_view, look_up, vary_appearance
from cascadewarp.training.cases import Case
from cascadewarp.training.config import TrainingConfig
from cascadewarp.training.disease import with_lung_disease
from cascadewarp.training.randomness import chance, pick


def random_center_mm(case: Case, shape: Sequence[int], spacing_mm: float) -> Tensor:
    """A place for a patch, anywhere that it fits in the case."""
    slack_mm = to_tensor((case.frame.extent_mm - [size * spacing_mm for size in shape])[::-1]).clamp(min=0)
    return (slack_mm * (torch.rand(len(shape)) - 0.5)).view(1, -1, *[1] * len(shape))


def draw_view(case: Case, points_mm: Tensor, spacing_mm: float, config: TrainingConfig) -> tuple[Tensor, Tensor]:
    """The image and the class numbers at `points_mm`."""
    settings, shape = config.augmentation, points_mm.shape[2:]
    labels = look_up(case.labels, points_mm) if case.labels else torch.zeros_like(points_mm[:, :1])
    if case.image:
        image = look_up(case.image, points_mm, pick(["zeros", "border"]))
        if chance(settings.random_contrast_share):
            image = _in_random_contrast(image, labels)
        if settings.disease_share and len(shape) == 2 and chance(settings.disease_share):
            image = with_lung_disease(image, (labels > 0).float(), spacing_mm)
    else:
        fine_points_mm = resize(points_mm, (shape[0], 2 * shape[1], 2 * shape[2]))
        image = paint(look_up(case.frame, fine_points_mm), spacing_mm)
    seen = field_of_view(shape, settings, points_mm.device)
    return vary_appearance(image, spacing_mm, settings) * seen, to_classes(labels, config) * seen


def to_classes(labels: Tensor, config: TrainingConfig) -> Tensor:
    """Label numbers become the position, from 1, of their group in ``config.classes``, or 0."""
    class_of = torch.zeros(256, device=labels.device)
    for number, group in enumerate(config.classes, 1):
        class_of[group] = number
    return class_of[labels.long()]


def _in_random_contrast(image: Tensor, labels: Tensor) -> Tensor:
    """Real texture under another modality's tone curve, with each labeled organ brighter or darker."""
    curve = resize(torch.rand(1, 1, 6, device=image.device) * torch.tensor([0, 1, 1, 1, 1, 1]).to(image) * 0.5, [256])
    organ_level = torch.rand(256, device=image.device)[labels.long()] * (labels > 0)
    share = blur((labels > 0).float(), 0.4)
    return (1 - share) * curve[0, 0][(255 * image).long()] + blur(organ_level, 0.4) * (0.5 + image)
