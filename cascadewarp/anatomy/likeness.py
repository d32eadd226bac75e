"""Whether two chest films show one person.

Any two chests can be warped to the same outline, and their ribs onto each other, so a good match proves nothing. The
films are compared as they were taken, each in the frame of its own lungs, and no setting of the registration counts.
"""

import torch
from torch import Tensor

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.networks.likeness import Likeness
from cascadewarp.tensors.arrays import constant
from cascadewarp.tensors.fields import center_and_spread, identity_points, sample
from cascadewarp.tensors.raster import Raster

# In standard deviations above the mean likeness of strangers. Of held-out pairs, the first passed 92 % of one patient's
# and 7 % of strangers', and the second all and 55 %.
MAYBE_TWO_BELOW = 1.6
SURELY_TWO_BELOW = 0.0

# In standard deviations of the lungs' pixels, as x and y: from the neck to the bases, with the chest wall.
_FRAME_REACH = 2.1, 2.3
_FRAME_CENTER = 0, -0.45
_FINEST_MM = 1.5


def likeness(films: ScanPair, network: Likeness, *, mirrored: bool = False) -> float:
    """Of two outlined films, in standard deviations above that of strangers; with one of them `mirrored`, if asked."""
    side = network.architecture.side
    fixed, moving = (framed_chest(film.intensity, film.all_organs.values, side) for film in films.scans)
    alike = network.table(torch.cat([fixed, moving.flip(3) if mirrored else moving]))[0, 1]
    return float((alike - network.stranger_mean) / network.stranger_deviation)


def framed_chest(film: Raster, lungs: Tensor, side: int) -> Tensor:
    """``(1, 1, side, side)``. `lungs` covers the cube of `film`, at any resolution."""
    points = chest_points(lungs, identity_points((side, side), lungs.device))
    return sample(film.no_finer_than(_FINEST_MM).values, points)


def chest_points(lungs: Tensor, points: Tensor) -> Tensor:
    """`points` of the cube of a framed chest, in the cube of the film whose `lungs` these are."""
    center, deviation = center_and_spread(lungs)
    reach, offset = (constant(each, lungs.device).view_as(center) for each in (_FRAME_REACH, _FRAME_CENTER))
    return center + deviation * (reach * points + offset)
