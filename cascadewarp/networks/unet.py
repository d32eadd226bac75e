"""The small U-Net that the segmenter and the spot finder are built on."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, cast

from torch import Tensor, nn
from torch.nn import functional

from cascadewarp.networks.layers import activation, channels_last, convolution, doubling_convolution


class UNet(nn.Module):
    def __init__(self, dimension: int, inputs: int, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        n, steps = dimension, list(pairwise(widths))
        self.size_multiple = 2 ** len(steps)
        self.stem = _Unit(n, inputs, widths[0])
        self.down = nn.ModuleList(nn.Sequential(_Unit(n, a, b, stride=2), _Unit(n, b, b)) for a, b in steps)
        self.enlarge = nn.ModuleList(doubling_convolution(n, b, a, 2) for a, b in steps)
        self.merge = nn.ModuleList(_Unit(n, a, a) for a, _ in steps)
        self.head = convolution(n, widths[0], outputs, size=1)

    def padded(self, values: Tensor) -> Tensor:
        """To a size that the network takes. Stretching would blur its results."""
        padding = [side for size in reversed(values.shape[2:]) for side in (0, -size % self.size_multiple)]
        return functional.pad(values, padding, mode="replicate") if any(padding) else values

    def features(self, values: Tensor) -> Tensor:
        """What `head` takes, on the grid of `values`."""
        levels = [channels_last(self.stem(channels_last(values)))]
        for down in self.down:
            levels.append(down(levels[-1]))
        features = levels.pop()
        for enlarge, merge in zip(self.enlarge[::-1], self.merge[::-1]):
            features = merge(enlarge(features).add_(levels.pop()))
        return features


class _Unit(nn.Sequential):
    def __init__(self, dimension: int, inputs: int, outputs: int, stride: int = 1) -> None:
        norm = nn.BatchNorm2d if dimension == 2 else nn.BatchNorm3d
        super().__init__(
            convolution(dimension, inputs, outputs, stride=stride, bias=False), norm(outputs), activation()
        )

    def forward(self, input: Tensor) -> Tensor:
        """Outside training, the norm is folded into the kernel, which spares a pass over the features."""
        if self.training:
            return super().forward(input)
        layer, norm, activate = cast(Iterable[Any], self)
        gain = norm.weight * (norm.running_var + norm.eps).rsqrt_()
        kernel = layer.weight * gain.view(-1, *[1] * (input.ndim - 1))
        return activate(layer._conv_forward(input, kernel, norm.bias.addcmul(norm.running_mean, gain, value=-1)))
