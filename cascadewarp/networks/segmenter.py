"""A small U-Net that outlines anatomy, so that registration can match organs as well as intensities."""

from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from cascadewarp.networks.layers import activation, channels_last, convolution, doubling_convolution, reduced_precision

_LEAST_LOG_ODDS = -20  # far smaller probabilities are denormal numbers, which slow every later step


@dataclass(frozen=True)
class SegmenterArchitecture:
    dimension: int = 2
    classes: int = 2  # background included
    widths: tuple[int, ...] = (16, 32, 48, 64, 96, 96)  # finest level first


class Segmenter(nn.Module):
    def __init__(self, architecture: SegmenterArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        n, widths = architecture.dimension, architecture.widths
        self.size_multiple = 2 ** (len(widths) - 1)
        steps = list(pairwise(widths))
        self.stem = _unit(n, 1, widths[0])
        self.down = nn.ModuleList(nn.Sequential(_unit(n, a, b, stride=2), _unit(n, b, b)) for a, b in steps)
        self.enlarge = nn.ModuleList(doubling_convolution(n, b, a, 2) for a, b in steps)
        self.merge = nn.ModuleList(_unit(n, a, a) for a, _ in steps)
        self.head = convolution(n, widths[0], architecture.classes, size=1)

    def forward(self, image: Tensor) -> Tensor:
        """Class logits for intensities in [0, 1], on a grid whose sides `size_multiple` divides."""
        with reduced_precision(image.device):
            return self.head(self._features(image)).float()

    @torch.no_grad()
    def outline(self, image: Tensor, mirrored_too: bool = False) -> Tensor:
        """The probability of each class but the background; with `mirrored_too`, from the mean of two views."""
        shape = image.shape[2:]
        # Padded, not stretched, to a size that the network takes: resampling the outlines would blur them.
        padding = [side for size in reversed(shape) for side in (0, -size % self.size_multiple)]
        padded = functional.pad(image, padding, mode="replicate")
        with reduced_precision(image.device):
            features = self._features(padded)
            if mirrored_too:
                features.lerp_(self._features(padded.flip(-1)).flip(-1), 0.5)
        features = features[:, :, *map(slice, shape)]
        # As a product, the head also puts the classes first, where the softmax is several times faster.
        logits = self.head.weight.flatten(1) @ features.flatten(2).float()
        logits += cast(Tensor, self.head.bias)[:, None]
        odds = logits.sub_(logits.amax(1, keepdim=True)).clamp_(min=_LEAST_LOG_ODDS).exp_()
        return odds.div_(odds.sum(1, keepdim=True))[:, 1:].unflatten(2, shape)

    def _features(self, image: Tensor) -> Tensor:
        levels = [channels_last(self.stem(channels_last(2 * image - 1)))]
        for down in self.down:
            levels.append(down(levels[-1]))
        features = levels.pop()
        for enlarge, merge in zip(self.enlarge[::-1], self.merge[::-1]):
            features = merge(enlarge(features) + levels.pop())
        return features


def _unit(dimension: int, inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    norm = nn.BatchNorm2d if dimension == 2 else nn.BatchNorm3d
    return nn.Sequential(
        convolution(dimension, inputs, outputs, stride=stride, bias=False), norm(outputs), activation()
    )
