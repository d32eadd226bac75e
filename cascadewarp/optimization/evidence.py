"""Whether more motion is borne out by evidence that its fit has not seen."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.tensors.correlation import weighted_mean
from cascadewarp.tensors.fields import squared_norm
from cascadewarp.tensors.filters import blur, gradient
from cascadewarp.tensors.mapping import Mapping

_PLACE_MM = 12


@dataclass(frozen=True)
class Gain:
    """By how much the squared cosine between the edges of two scans has risen."""

    overall: float
    local: float  # in the place that gained most, less what the place that lost most has lost

    def exceeds(self, overall: float) -> bool:
        """By that much overall, or markedly in one place."""
        return self.overall > overall or self.local > 0.1


def holds_up(pair: ScanPair, simpler: Mapping, freer: Mapping, spacing_mm: float, least_gain: float = 0.02) -> bool:
    """Whether `freer` matches better, overall or markedly in one place."""
    return gain(pair, simpler, freer, spacing_mm).exceeds(least_gain)


def gain(pair: ScanPair, simpler: Mapping, freer: Mapping, spacing_mm: float) -> Gain:
    """No term fits the directions of edges, and they mean the same in any two contrasts."""
    fixed, before, overlap = pair.overlaid(simpler, spacing_mm)
    _, after, other_overlap = pair.overlaid(freer, spacing_mm)
    edges = _edge_directions(fixed.values)
    weight = overlap * other_overlap * squared_norm(edges)
    old, new = ((edges * _edge_directions(warped)).sum(1, keepdim=True).square_() for warped in (before, after))
    sums = blur(fixed.with_values(torch.cat([(new - old) * weight, weight], 1)).at_spacing(_PLACE_MM).values, 0.8)
    by_place = sums[:, :1] / (sums[:, 1:] + 0.1)
    return Gain(overall=float(weighted_mean(new - old, weight)), local=float(by_place.max() + by_place.min()))


def _edge_directions(image: Tensor) -> Tensor:
    """Gradients of length 1 at clear edges, and of length 0 in flat noise."""
    slopes = gradient(image)[:, 0]
    squares = squared_norm(slopes)
    return slopes * (squares + 0.01**2).rsqrt_()
