"""CABN: an affine block, then a B-spline block on what it leaves."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cascadewarp.networks.bub import BUB, CONTROL_CELLS
from cascadewarp.networks.ccab import CCAB
from cascadewarp.tensors.fields import compose, sample
from cascadewarp.tensors.filters import blur, evaluate_bspline, gradient, resize, standardize_locally
from cascadewarp.tensors.mapping import Mapping

_CHANNELS = 2  # intensity and lung probability


@dataclass(frozen=True)
class CABNArchitecture:
    side: int = 128  # pixels that BUB sees: 128, 256 or 512
    affine_widths: tuple[int, ...] = (8, 16, 24, 32)
    bspline_widths: tuple[int, ...] = (32, 48, 64, 80)
    passes: int = 2  # of BUB, each on the result of the one before

    def __post_init__(self) -> None:
        if self.side not in (128, 256, 512) or self.side >> len(self.bspline_widths) not in (4, 8, 16, 32):
            raise ValueError("side must be 128, 256 or 512, and bspline_widths must halve it to between 4 and 32")


class CABN(nn.Module):
    conditional = True  # on the smoothness
    aligns = True  # needs no affine start
    size_multiple = 32

    def __init__(self, architecture: CABNArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.ccab = CCAB(_CHANNELS, architecture.affine_widths)
        self.bub = BUB(4 * _CHANNELS, architecture.side, architecture.bspline_widths)

    def forward(self, fixed: Tensor, moving: Tensor, smoothness: Tensor, roughly: bool = False) -> list[Mapping]:
        """The mapping after CCAB and after each pass of BUB, of which `roughly` makes only one.

        Images are ``(batch, intensity and lungs, y, x)``.
        """
        shape = (self.architecture.side,) * 2
        fixed, moving = (_even_contrast(resize(image, shape)) for image in (fixed, moving))
        stages = [Mapping(self.ccab(fixed, moving))]
        affine = stages[0].affine.detach()  # each stage learns from its own loss
        for _ in range(1 if roughly else self.architecture.passes):
            with torch.no_grad():
                images = _compare(fixed, sample(moving, stages[-1].points(shape)))
            step = evaluate_bspline(self.bub(images, smoothness), (2 * CONTROL_CELLS,) * 2)
            before = stages[-1].displacement
            stages.append(Mapping(affine, step if before is None else compose(before.detach(), step)))
        return stages


def _even_contrast(image: Tensor) -> Tensor:
    intensity, lungs = image.split(1, 1)
    return torch.cat([standardize_locally(intensity, image.shape[-1] / 20, noise=0.02), 2 * lungs - 1], 1)


def _compare(fixed: Tensor, warped: Tensor) -> Tensor:
    """Both images, and the optical-flow force between them: a product that convolutions are slow to learn."""
    both = blur(torch.cat([fixed - warped, fixed + warped], 1), 1.0)
    force = both[:, :_CHANNELS, None] * gradient(both[:, _CHANNELS:])
    return torch.cat([fixed, warped, 2 * force.flatten(1, 2)], 1)
