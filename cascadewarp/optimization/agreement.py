"""How well two registered scans agree, by measures that are the same for every pair."""

from torch import Tensor

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.tensors.correlation import LocalNCC, weighted_mean
from cascadewarp.tensors.fields import inside, sample, squared_norm
from cascadewarp.tensors.filters import blur
from cascadewarp.tensors.mapping import Mapping
from cascadewarp.tensors.mind import mind_ssc
from cascadewarp.tensors.overlap import soft_dice

_NOISE = 0.01
_WINDOW_SIGMA_VOXELS = 1.5
_TISSUE_ABOVE = 0.15
_SHARED_CONTRAST_ABOVE = 0.9  # T1 and FLAIR reach 0.8


def agreement(pair: ScanPair, mapping: Mapping, spacing_mm: float) -> float:
    """Mean local correlation of intensities, or of MIND-SSC across contrasts: 0 by chance, 1 at best."""
    return float(weighted_mean(*local_agreement(pair, mapping, spacing_mm)))


def local_agreement(pair: ScanPair, mapping: Mapping, spacing_mm: float) -> tuple[Tensor, Tensor]:
    """The correlation round each fixed voxel, and how much it says: nothing where the fixed scan is flat or unseen."""
    fixed, warped, overlap = pair.overlaid(mapping, spacing_mm)
    ncc = LocalNCC(fixed.values, _WINDOW_SIGMA_VOXELS, _NOISE)
    weight = overlap * (1 - _NOISE**2 / ncc.fixed_variance)
    return ncc(warped) if pair.same_contrast else structure_correlation(fixed.values, warped), weight


def structure_correlation(fixed: Tensor, warped: Tensor) -> Tensor:
    """Of the MIND-SSC descriptors round each voxel."""
    a, b = mind_ssc(fixed), mind_ssc(warped)
    energies = blur(squared_norm(a), _WINDOW_SIGMA_VOXELS) * blur(squared_norm(b), _WINDOW_SIGMA_VOXELS)
    return blur((a * b).sum(1, keepdim=True), _WINDOW_SIGMA_VOXELS) * (energies + 1e-4).rsqrt()


def tissue_correlation(pair: ScanPair, mapping: Mapping, spacing_mm: float) -> float:
    """Mean local NCC deep in tissue, because the step from air to tissue correlates in any two scans."""
    return float(weighted_mean(*_in_tissue(pair, mapping, spacing_mm)))


def share_contrast(pair: ScanPair, mapping: Mapping) -> bool:
    """Whether the windows that correlate strongly do so positively. Those that motion has parted say nothing."""
    correlation, weight = _in_tissue(pair, mapping, 4)
    return float(weighted_mean(correlation.sign(), weight * correlation**4)) > _SHARED_CONTRAST_ABOVE


def _in_tissue(pair: ScanPair, mapping: Mapping, spacing_mm: float) -> tuple[Tensor, Tensor]:
    fixed, warped, overlap = pair.overlaid(mapping, spacing_mm)
    ncc = LocalNCC(fixed.values, _WINDOW_SIGMA_VOXELS, _NOISE)
    seen = overlap * (1 - _NOISE**2 / ncc.fixed_variance)
    deep = blur((fixed.values.minimum(warped) > _TISSUE_ABOVE).float(), _WINDOW_SIGMA_VOXELS) > 0.97
    return ncc(warped), seen * (deep + 1e-3)  # a mask has nothing but its outline


def outline_agreement(pair: ScanPair, mapping: Mapping) -> float:
    """The Dice overlap of all organs together, where both scans have a view; 1 without outlines."""
    if not (pair.fixed.anatomy and pair.moving.anatomy):
        return 1
    points = mapping.points(pair.fixed.anatomy.shape)
    fixed, moving = pair.fixed.all_organs.values, pair.moving.all_organs.values
    overlap = inside(points)
    return float(soft_dice(fixed * overlap, sample(moving, points) * overlap))
