"""What two aligned MR scans have in common, which decides how they are compared and how freely they may bend."""

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.tensors.correlation import LocalNCC, weighted_mean
from cascadewarp.tensors.filters import blur
from cascadewarp.tensors.mapping import Mapping

_TISSUE_ABOVE = 0.15


def share_contrast(pair: ScanPair, aligned: Mapping) -> bool:
    return _tissue_correlation(pair, aligned, 4) > 0.25  # two people's T1 heads reach 0.5; one's T1 and PD, 0.03


def show_one_patient(pair: ScanPair, stiffly_fitted: Mapping) -> bool:
    return _tissue_correlation(pair, stiffly_fitted, 2.5) > 0.8  # two people's folds never agree this well


def _tissue_correlation(pair: ScanPair, mapping: Mapping, spacing_mm: float) -> float:
    """Local NCC deep in tissue, because the step from air to tissue correlates in any two scans."""
    fixed, warped, overlap = pair.overlaid(mapping, spacing_mm)
    tissue = (fixed.values.minimum(warped) > _TISSUE_ABOVE) * overlap
    depth = (blur(tissue, 1.5) > 0.97).float()
    return float(weighted_mean(LocalNCC(fixed.values, 1.5, noise=0.01)(warped), depth))
