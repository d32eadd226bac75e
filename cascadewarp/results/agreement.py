"""How well two registered scans agree, on a scale that is the same for every pair of a task."""

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.options import Options
from cascadewarp.tensors.correlation import LocalNCC, weighted_mean
from cascadewarp.tensors.fields import inside, sample, squared_norm
from cascadewarp.tensors.filters import blur
from cascadewarp.tensors.mapping import Mapping
from cascadewarp.tensors.mind import mind_ssc
from cascadewarp.tensors.overlap import soft_dice

_NOISE = 0.01
_UNREFINED_SHARE = 0.9
_AFFINE_SHARE = 0.6


def attainable_share(options: Options) -> float:
    """Of the agreement that refinement reaches."""
    return _AFFINE_SHARE if options.affine_only else _UNREFINED_SHARE if options.quality == "fast" else 1


def outline_agreement(pair: ScanPair, mapping: Mapping) -> float:
    """The Dice overlap of all organs together, where both scans have a view; 1 without outlines."""
    if not (pair.fixed.anatomy and pair.moving.anatomy):
        return 1
    points = mapping.points(pair.fixed.anatomy.shape)
    fixed, moving = pair.fixed.all_organs.values, pair.moving.all_organs.values
    overlap = inside(points)
    return float(soft_dice(fixed * overlap, sample(moving, points) * overlap))


def agreement(pair: ScanPair, mapping: Mapping, spacing_mm: float) -> float:
    """Mean local correlation of intensities, or of MIND-SSC across contrasts: 0 by chance, 1 at best."""
    fixed, warped, overlap = pair.overlaid(mapping, spacing_mm)
    ncc = LocalNCC(fixed.values, 1.5, _NOISE)
    weight = overlap * (1 - _NOISE**2 / ncc.fixed_variance)  # what is flat in the fixed scan says nothing
    if pair.fixed.mask:
        weight *= pair.fixed.mask.resized(fixed.shape).values
    if pair.same_contrast:
        return float(weighted_mean(ncc(warped), weight))
    a, b = mind_ssc(fixed.values), mind_ssc(warped)
    energies = blur(squared_norm(a), 1.5) * blur(squared_norm(b), 1.5)
    return float(weighted_mean(blur((a * b).sum(1, keepdim=True), 1.5) * (energies + 1e-4).rsqrt(), weight))
