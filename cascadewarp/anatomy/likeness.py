"""Whether two registered chest films show one person.

Any two chests can be warped to the same outline, and their ribs onto each other. But a stranger's chest must be sheared
for that, and its vessels and clavicles, which nothing has fitted, still differ.
"""

import math

import numpy as np
import torch
from torch import Tensor

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.tensors.arrays import to_array
from cascadewarp.tensors.correlation import weighted_mean
from cascadewarp.tensors.fields import identity_points
from cascadewarp.tensors.filters import blur, gradient, resize
from cascadewarp.tensors.mapping import Mapping

MAYBE_TWO_BELOW = 0.2  # log odds
SURELY_TWO_BELOW = -2.0

_DETAIL_SPACING_MM = 1.5
_CELLS = 64, 64
# A logistic regression on `likeness_signs`, with its intercept last; Testing/benchmark/patients.py fits it.
_WEIGHTS = 15.08, 10.09, -13.27, 7.02, -2.56, -1.08, -13.13


def same_patient_log_odds(films: ScanPair, mapping: Mapping) -> float:
    """For two outlined films and the refined `mapping` between them, if beforehand the odds were even."""
    return float(np.dot(_WEIGHTS, [*likeness_signs(films, mapping), 1]))


def likeness_signs(films: ScanPair, mapping: Mapping) -> list[float]:
    """Four correlations of fine detail, and two measures of how the chest's shape had to change."""
    lungs = resize(films.fixed.all_organs.values, _CELLS) + 1e-6
    points = identity_points(_CELLS, lungs.device)
    shares = lungs / lungs.sum()
    offsets = points - (points * shares).sum((2, 3), keepdim=True)
    deviations = (offsets.square() * shares).sum((2, 3), keepdim=True).sqrt()
    places = offsets / deviations  # in the frame of the lungs
    displacement = mapping.displacement_on(_CELLS)
    return [
        *_detail_correlations(films, mapping, lungs, upper=torch.sigmoid(-4 * places[:, 1:])),
        _shear(displacement, lungs * (places[:, 1:] > 0)),
        _taper(displacement / deviations, places, lungs),
    ]


def _detail_correlations(films: ScanPair, mapping: Mapping, lungs: Tensor, upper: Tensor) -> list[float]:
    fixed, warped, overlap = films.overlaid(mapping, _DETAIL_SPACING_MM)
    both, seen = torch.cat([fixed.values, warped], 1), resize(overlap, _CELLS) > 0.99
    along_x, along_y = (slopes - blur(slopes, 2) for slopes in gradient(both).unbind(2))
    finest = _correlation(both - blur(both, 1), 1.2)
    core, soft = (2 * blur(lungs, 1.3) - 1).clamp_(min=0), blur(lungs, 1)
    between = lungs.cummax(3).values * lungs.flip(3).cummax(3).values.flip(3)
    chest_wall = (6 * blur(lungs, 4)).clamp_(max=1) * (1 - between) * (1 - lungs.cummax(2).values)
    return [
        float(weighted_mean(_correlation(along_x, 1.5), core * upper * seen)),  # edges that run across the ribs
        float(weighted_mean(finest.clamp(min=0) ** 3, core * seen)) ** (1 / 3),  # the places that match best
        float(weighted_mean(finest, soft * (1 - soft) * seen)),  # the outline, which shows what mere fitting attains
        float(weighted_mean(_correlation(along_y, 1.5), chest_wall * seen)),
    ]


def _correlation(both: Tensor, sigma_cells: float) -> Tensor:
    """Between two channels of zero mean, round each cell."""
    a, b = both.split(1, 1)
    ab, aa, bb = blur(resize(torch.cat([a * b, a * a, b * b], 1), _CELLS), sigma_cells).split(1, 1)
    return ab * (aa * bb + 1e-13).rsqrt()


def _shear(displacement: Tensor, region: Tensor) -> float:
    """The logarithm of how unevenly the sideways displacement changes from row to row."""
    shear = blur(gradient(displacement[:, :1])[:, :, 1], 1) * _CELLS[0] / 2
    return math.log(float(weighted_mean((shear - weighted_mean(shear, region)).abs(), region)) + 0.005)


def _taper(displacement: Tensor, places: Tensor, lungs: Tensor) -> float:
    """The logarithm of how much more the chest is widened at its base than at its apex, or the reverse."""
    x, y = to_array(places[0].flatten(1))
    roots = to_array((lungs * (1.2 - blur(lungs, 2))).sqrt().flatten())  # the outline counts most
    basis = np.stack([np.ones_like(x), x, y, x * x, x * y], 1) * roots[:, None]
    factors = np.linalg.lstsq(basis, to_array(displacement[0, 0].flatten()) * roots, rcond=None)[0]
    return math.log(abs(factors[-1]) + 0.004)
