"""Noticing a mirrored film. The lungs are so nearly symmetric that it registers well, with the sides exchanged."""

from torch import Tensor
from torch.nn import functional

from cascadewarp.anatomy.likeness import likeness
from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.networks.likeness import Likeness
from cascadewarp.tensors.fields import center_and_spread, identity_points, sample
from cascadewarp.tensors.filters import resize, standardize_locally

_SIDE = 16
_REACH_DEVIATIONS = 1.8  # of the lungs' pixels from their center
_OPPOSED_BELOW = -0.1  # correlation; two films of one patient have about 0.7
_CLEAR_LEAD = 0.3  # in `likeness`; no mirrored film of a held-out patient had as much


def seems_mirrored(pair: ScanPair, network: Likeness) -> bool:
    """Whether what differs between left and right, above all the heart, lies on opposite sides in two outlined films.

    Disease that changes sides does that too, so the films must not be clearly more alike as they are than mirrored.
    """
    if functional.cosine_similarity(_asymmetry(pair.fixed), _asymmetry(pair.moving)) >= _OPPOSED_BELOW:
        return False
    return likeness(pair, network) < likeness(pair, network, mirrored=True) + _CLEAR_LEAD


def _asymmetry(film: Scan) -> Tensor:
    """A thumbnail of the chest minus its mirror image."""
    assert film.anatomy is not None
    lungs, device = film.anatomy.values, film.anatomy.values.device
    center, deviation = center_and_spread(lungs)
    points = center + _REACH_DEVIATIONS * deviation * identity_points((_SIDE, _SIDE), device)
    intensity, lungs = (sample(resize(values, [2 * _SIDE] * 2), points) for values in (film.intensity.values, lungs))
    thumbnail = standardize_locally(intensity, 3, noise=0.05) * (lungs + lungs.flip(3) > 0.2)
    return (thumbnail - thumbnail.flip(3)).flatten(1)
