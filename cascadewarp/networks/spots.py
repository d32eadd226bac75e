"""A network that tells how much of a film's brightness is owed to nodules, so that registration can overlook them."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from cascadewarp.networks.layers import near_zero, reduced_precision
from cascadewarp.networks.unet import UNet
from cascadewarp.tensors.filters import blur

_BLOCK_PIXELS = 3  # each block of this side becomes channels, which keeps thin edges at a ninth of the cost
_BACKGROUND_SIGMA_PIXELS = 20
_TYPICAL_CONTRAST = 0.1


@dataclass(frozen=True)
class SpotFinderArchitecture:
    widths: tuple[int, ...] = (16, 32, 48, 64)  # finest level first


class SpotFinder(UNet):
    def __init__(self, architecture: SpotFinderArchitecture) -> None:
        super().__init__(2, _BLOCK_PIXELS**2, architecture.widths, _BLOCK_PIXELS**2)
        self.architecture = architecture
        self.size_multiple *= _BLOCK_PIXELS
        near_zero(self.head)

    def forward(self, films: Tensor) -> Tensor:
        """What nodules add to intensities in [0, 1]."""
        blocks = functional.pixel_unshuffle(self.padded(films), _BLOCK_PIXELS)
        background = blur(blocks.mean(1, keepdim=True), _BACKGROUND_SIGMA_PIXELS / _BLOCK_PIXELS)
        with reduced_precision(films):
            blocks = self.head(self.features((blocks - background) / _TYPICAL_CONTRAST))
        spots = functional.pixel_shuffle(blocks.float().contiguous(), _BLOCK_PIXELS)
        return spots[:, :, *map(slice, films.shape[2:])] * _TYPICAL_CONTRAST
