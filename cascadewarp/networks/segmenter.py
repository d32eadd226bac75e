"""A small U-Net that outlines anatomy, so that registration can match organs as well as intensities."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from cascadewarp.networks.layers import activation, channels_last, convolution, doubling_convolution, reduced_precision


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
            levels = [channels_last(self.stem(channels_last(2 * image - 1)))]
            for down in self.down:
                levels.append(down(levels[-1]))
            features = levels.pop()
            for enlarge, merge in zip(self.enlarge[::-1], self.merge[::-1]):
                features = merge(enlarge(features) + levels.pop())
            return self.head(features).float()

    @torch.no_grad()
    def outline(self, image: Tensor) -> Tensor:
        """The probability of each class but the background."""
        return self(image).softmax(1)[:, 1:].contiguous()


def _unit(dimension: int, inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    norm = nn.BatchNorm2d if dimension == 2 else nn.BatchNorm3d
    return nn.Sequential(
        convolution(dimension, inputs, outputs, stride=stride, bias=False), norm(outputs), activation()
    )
