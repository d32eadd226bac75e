"""Whether two chest films show one person.

Any two chests can be warped to the same outline, and their ribs onto each other, so a good match proves nothing. The
films are compared as they were taken, each in the frame of its own lungs, and no setting of the registration counts.
"""

import torch
from torch import Tensor

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.networks.likeness import Likeness
from cascadewarp.tensors.fields import identity_points, sample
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
    axes = []
    for profile, along, reach, offset in zip((lungs.sum(2), lungs.sum(3)), points[0], _FRAME_REACH, _FRAME_CENTER):
        shares = profile.flatten() + 1e-6
        shares = shares / shares.sum()
        places = identity_points(shares.shape, lungs.device).flatten()
        center = places @ shares
        deviation = ((places - center).square() @ shares).sqrt()
        axes.append(center + deviation * (reach * along + offset))
    return torch.stack(axes)[None]
