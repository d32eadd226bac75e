"""The small U-Net that the segmenter and the spot finder are built on."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from cascadewarp.networks.layers import activation, channels_last, convolution, doubling_convolution


class UNet(nn.Module):
    def __init__(self, dimension: int, inputs: int, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        n, steps = dimension, list(pairwise(widths))
        self.size_multiple = 2 ** len(steps)
        self.stem = _unit(n, inputs, widths[0])
        self.down = nn.ModuleList(nn.Sequential(_unit(n, a, b, stride=2), _unit(n, b, b)) for a, b in steps)
        self.enlarge = nn.ModuleList(doubling_convolution(n, b, a, 2) for a, b in steps)
        self.merge = nn.ModuleList(_unit(n, a, a) for a, _ in steps)
        self.head = convolution(n, widths[0], outputs, size=1)

    def features(self, values: Tensor) -> Tensor:
        """What `head` takes, on the grid of `values`."""
        levels = [channels_last(self.stem(channels_last(values)))]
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
