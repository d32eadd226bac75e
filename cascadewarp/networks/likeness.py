"""A network that tells how alike two chests are in what a person keeps: bones, vessels and build."""

from dataclasses import dataclass
from itertools import pairwise, product

import torch
from torch import Tensor, nn
from torch.nn import functional

from cascadewarp.networks.layers import activation, channels_last, convolution, reduced_precision
from cascadewarp.tensors.filters import standardize_locally

_CONTRAST_SIGMAS_PIXELS = (2.5, 10)
_SHARPNESS = 10  # of the soft maximum over a cell's neighbors


@dataclass(frozen=True)
class LikenessArchitecture:
    side: int = 128  # pixels
    widths: tuple[int, ...] = (16, 32, 64)  # each halves the resolution
    descriptor_length: int = 32


class Likeness(nn.Module):
    """It describes each cell of a chest, and compares cell by cell: a few hundred patients can teach that much."""

    stranger_mean: Tensor
    stranger_deviation: Tensor

    def __init__(self, architecture: LikenessArchitecture) -> None:
        super().__init__()
        self.architecture, widths = architecture, architecture.widths
        self.size_multiple = 2 ** len(widths)
        layers = _unit(len(_CONTRAST_SIGMAS_PIXELS), widths[0], size=4, stride=2)
        for inputs, outputs in pairwise(widths):
            layers += [*_unit(inputs, outputs, stride=2), *_unit(outputs, outputs)]
        head = convolution(2, widths[-1], architecture.descriptor_length, size=1, bias=False)
        whitening = nn.BatchNorm2d(architecture.descriptor_length, affine=False)
        self.layers = nn.Sequential(*layers, *_unit(widths[-1], widths[-1]), head, whitening)
        self.cell_logits = nn.Parameter(torch.zeros([architecture.side // self.size_multiple] * 2))
        # Of the likeness between patients that training held out.
        self.register_buffer("stranger_mean", torch.zeros(()))
        self.register_buffer("stranger_deviation", torch.ones(()))

    def forward(self, chests: Tensor) -> Tensor:
        """Descriptors of length 1, ``(batch, length, y, x)``, for chests in [0, 1] that are framed by their lungs."""
        contrasts = torch.cat([standardize_locally(chests, sigma, 0.01) for sigma in _CONTRAST_SIGMAS_PIXELS], 1)
        with reduced_precision(chests):
            descriptors = self.layers(channels_last(contrasts))
        return functional.normalize(descriptors.float(), dim=1)

    def table(self, chests: Tensor) -> Tensor:
        """The likeness of each chest to each, up to 1, as a symmetric matrix."""
        descriptors = torch.cat([self(some) for some in chests.split(32)])
        one_way = torch.cat([self.overall(self.compare_cells(some, descriptors)) for some in descriptors.split(32)])
        return (one_way + one_way.T) / 2

    def compare_cells(self, first: Tensor, second: Tensor) -> Tensor:
        """Each cell's cosine with the best cell near it, for all pairs of chests: ``(first, second, y, x)``."""
        cells = first.shape[-1]
        padded = functional.pad(second, [1] * 4, mode="replicate")
        shifted = torch.cat([padded[..., y : y + cells, x : x + cells] for y, x in product(range(3), repeat=2)])
        cosines = torch.einsum("acyx,bcyx->yxba", _SHARPNESS * first, shifted).unflatten(2, (9, -1))
        return cosines.exp().mean(2).log().permute(3, 2, 0, 1) / _SHARPNESS

    def overall(self, cosines: Tensor) -> Tensor:
        """The mean of `compare_cells`, weighted by how telling each place is."""
        return cosines.flatten(2) @ (_SHARPNESS * self.cell_logits).flatten().softmax(0)


def _unit(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    return [convolution(2, inputs, outputs, size, stride, bias=False), nn.BatchNorm2d(outputs), activation()]
