"""Telling whether two MR scans have the same contrast, which decides how they are compared."""

from cascadewarp.geometry.fields import inside, sample
from cascadewarp.geometry.filters import blur
from cascadewarp.geometry.mapping import Mapping
from cascadewarp.scan import ScanPair
from cascadewarp.similarity.correlation import LocalNCC, weighted_mean

_SPACING_MM = 4
_TISSUE_ABOVE = 0.15
_LEAST_CORRELATION = 0.25  # aligned T1 heads of two people reach 0.5; T1 and PD of one person, 0.03


def share_contrast(pair: ScanPair, aligned: Mapping) -> bool:
    """Judged deep in tissue, because the step from air to tissue correlates in any two contrasts."""
    fixed = pair.fixed.intensity.resized(pair.fixed.intensity.shape_at(_SPACING_MM))
    points = aligned.points(fixed.shape)
    warped = sample(pair.moving.intensity.no_finer_than(_SPACING_MM).values, points)
    tissue = (fixed.values.minimum(warped) > _TISSUE_ABOVE) * inside(points)
    depth = blur(tissue, 1.5) ** 30
    return bool(weighted_mean(LocalNCC(fixed.values, 1.5, noise=0.01)(warped), depth) > _LEAST_CORRELATION)
