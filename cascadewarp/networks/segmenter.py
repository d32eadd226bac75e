"""A network that outlines anatomy, so that registration can match organs as well as intensities."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from cascadewarp.networks.layers import reduced_precision
from cascadewarp.networks.unet import UNet

_LEAST_LOG_ODDS = -20  # far smaller probabilities are denormal numbers, which slow every later step


@dataclass(frozen=True)
class SegmenterArchitecture:
    dimension: int = 2
    classes: int = 2  # background included
    widths: tuple[int, ...] = (16, 32, 48, 64, 96, 96)  # finest level first


class Segmenter(UNet):
    def __init__(self, architecture: SegmenterArchitecture) -> None:
        super().__init__(architecture.dimension, 1, architecture.widths, architecture.classes)
        self.architecture = architecture

    def forward(self, image: Tensor) -> Tensor:
        """Class logits for intensities in [0, 1], on a grid whose sides `size_multiple` divides."""
        with reduced_precision(image):
            return self.head(self.features(2 * image - 1)).float()

    @torch.no_grad()
    def outline(self, image: Tensor, mirrored_too: bool = False) -> Tensor:
        """The probability of each class but the background; with `mirrored_too`, from the mean of two views."""
        shape = image.shape[2:]
        padded = self.padded(2 * image - 1)
        with reduced_precision(image):
            features = self.features(padded)
            if mirrored_too:
                features.lerp_(self.features(padded.flip(-1)).flip(-1), 0.5)
        features = features[:, :, *map(slice, shape)]
        # As a product, the head also puts the classes first, where the softmax is several times faster.
        logits = self.head.weight.flatten(1) @ features.flatten(2).float()
        logits += cast(Tensor, self.head.bias)[:, None]
        odds = logits.sub_(logits.amax(1, keepdim=True)).clamp_(min=_LEAST_LOG_ODDS).exp_()
        return odds.div_(odds.sum(1, keepdim=True))[:, 1:].unflatten(2, shape)
