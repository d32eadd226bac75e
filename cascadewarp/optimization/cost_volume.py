"""A discrete search for the displacement of each place, which no repeating pattern can trap one period off."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cascadewarp.tensors.fields import voxel_size
from cascadewarp.tensors.filters import blur, resize

_CELL_PIXELS = 3
_WINDOW_SIGMA_CELLS = 1.0
_NEIGHBORS_SIGMA_CELLS = 1.5
_NEIGHBORS_WEIGHT = 2.0
_LEAST_COMPATIBILITY = 1e-3  # between two shifts, so that neighbors cannot forbid a jump
_COST_PER_SQUARED_PIXEL = 0.002
_ROUNDS = 5


@dataclass(frozen=True, kw_only=True)
class LocalSearch:
    reach_pixels: tuple[int, int]  # along x and y
    sharpness: float  # the log odds that a unit of score is worth
    field_sigma_cells: float


def search_locally(fixed: Tensor, warped: Tensor, settings: LocalSearch, stiffening: float = 1) -> Tensor:
    """The smooth displacement, in cube units on a coarser grid, at which the features' scalar product is highest.

    Both are ``(1, channel, y, x)``. Each cell holds a probability for every shift, and mean-field rounds bring it into
    line with its neighbors'. The result is the expected shift, so it changes little when the images change little.
    """
    scores, shifts = _score_volume(fixed, warped, settings.reach_pixels)
    cost = _COST_PER_SQUARED_PIXEL * shifts.square().sum(0).view(1, -1, 1, 1)
    evidence = blur(scores, _WINDOW_SIGMA_CELLS).sub_(cost).mul_(settings.sharpness)
    compatibility = (shifts[:, :, None] - shifts[:, None]).square_().sum(0).div_(-2).clamp_(min=-20).exp_()
    compatibility += _LEAST_COMPATIBILITY
    log_odds = blur(evidence, _NEIGHBORS_SIGMA_CELLS)
    for _ in range(_ROUNDS):
        messages = (compatibility @ _probabilities(log_odds)).log_().view_as(evidence)
        log_odds = evidence.add(blur(messages, _NEIGHBORS_SIGMA_CELLS), alpha=_NEIGHBORS_WEIGHT)
    expected = (shifts @ _probabilities(log_odds)).unflatten(2, evidence.shape[2:])
    return blur(expected, settings.field_sigma_cells * stiffening) * voxel_size(fixed.shape[2:], fixed.device)


def _score_volume(fixed: Tensor, warped: Tensor, reach_pixels: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """The mean product in each cell, ``(1, shift, y, x)``, and the shifts in pixels, ``(2, shift)``."""
    (across, down), (height, width) = reach_pixels, fixed.shape[2:]
    cells = [max(2, size // _CELL_PIXELS) for size in (height, width)]
    padded = functional.pad(warped, [across, across, down, down], mode="replicate")
    rows = []
    for views in padded[0].unfold(1, height, 1).unfold(2, width, 1).unbind(1):  # (channel, shift along x, y, x)
        products = fixed.new_zeros(views.shape[1:])
        for view, channel in zip(views, fixed[0]):
            products.addcmul_(view, channel)
        rows.append(resize(products[None], cells))
    steps = (torch.arange(-reach, reach + 1.0, device=fixed.device) for reach in (down, across))
    return torch.cat(rows, 1), torch.stack(torch.meshgrid(*steps, indexing="ij")[::-1]).flatten(1)


def _probabilities(log_odds: Tensor) -> Tensor:
    """``(1, shift, cell)``. The clamp keeps out denormal numbers, which are slow."""
    flat = log_odds.flatten(2)
    return (flat - flat.amax(1, keepdim=True)).clamp_(min=-30).softmax(1)
