"""Leaving out what one scan cannot show: all beyond a cone beam's field, a stripped skull, gas, a cavity."""

from dataclasses import replace

from torch import Tensor

from cascadewarp.anatomy.preparation import TISSUE_ABOVE
from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.tensors.fields import inside, sample
from cascadewarp.tensors.filters import blur, resize
from cascadewarp.tensors.mapping import Mapping

_GAS_BELOW = 0.06  # of the intensity range
_CHANGED_ABOVE = 0.25  # likewise
_POCKET_MM = 16
_LEAST_HIDDEN_SHARE = 0.06  # of the tissue that both show; a breath moves less of it into the air


def within_fields_of_view(pair: ScanPair, aligned: Mapping) -> ScanPair:
    """Where a scan's padding hides the other's tissue, it does not count, and its edge is gone."""
    hidden = (
        _hidden_tissue(pair.fixed, pair.moving, aligned),
        _hidden_tissue(pair.moving, pair.fixed, Mapping(aligned.affine.inverse())),
    )
    scans = []
    for scan, (region, share), (_, other_share) in zip(pair.scans, hidden, hidden[::-1]):
        # A pose that is a little off hides as much of either scan, and only thinly.
        is_cut = share - other_share > _LEAST_HIDDEN_SHARE or (
            share > _LEAST_HIDDEN_SHARE and blur(region, 2).amax() > 0.9
        )
        if is_cut and scan.padding is not None:
            scan = replace(without(scan, (blur(region, 4) > 0.02) * scan.padding), has_small_field=True)
        scans.append(scan)
    return replace(pair, fixed=scans[0], moving=scans[1])


def without_gas(pair: ScanPair) -> ScanPair:
    """Small pockets of gas in a CT do not count: bowel gas comes and goes."""

    def cleaned(scan: Scan) -> Scan:
        if not scan.is_ct:
            return scan
        coarse = scan.intensity.no_finer_than(4)
        air = coarse.with_values((coarse.values < _GAS_BELOW).float())
        return without(scan, air.values * (air.blurred(_POCKET_MM).values < 0.3))

    return replace(pair, fixed=cleaned(pair.fixed), moving=cleaned(pair.moving))


def interiors(pair: ScanPair) -> ScanPair:
    """Coarse scans of the tissue alone, with no edge towards air or padding: a cone beam's rim looks just like skin."""

    def interior(scan: Scan) -> Scan:
        coarse = scan.intensity.no_finer_than(4)
        return without(replace(scan, intensity=coarse), (coarse.values < _GAS_BELOW).float())

    return replace(pair, fixed=interior(pair.fixed), moving=interior(pair.moving))


def without_changes(pair: ScanPair, aligned: Mapping) -> ScanPair:
    """A thick patch that is far brighter or darker, such as a cavity, does not count. For one contrast."""
    fixed, warped, overlap = pair.overlaid(aligned, 3)
    gain = blur(fixed.values * overlap, 12) / (blur(warped * overlap, 12) + 1e-3)  # coils shade each scan differently
    differs = ((fixed.values - gain * warped).abs() > _CHANGED_ABOVE) * overlap
    changed = (blur(differs, 1) > 0.5).float()
    return replace(pair, fixed=pair.fixed.weighted((blur(changed, 2.5) < 0.03).float()))


def _hidden_tissue(scan: Scan, other: Scan, to_other: Mapping) -> tuple[Tensor, float]:
    """Where `scan` has padding and `other` has tissue, and how much that is beside the tissue that both show."""
    assert scan.padding is not None
    points = to_other.points(scan.padding.shape[2:])
    tissue = (sample(other.intensity.no_finer_than(4).values, points) > TISSUE_ABOVE) * inside(points)
    hidden = tissue * scan.padding
    return hidden, float(hidden.sum() / (tissue - hidden).sum().clamp(min=1))


def without(scan: Scan, region: Tensor) -> Scan:
    """`region` and a margin do not count, and take the values round them, so that they show no edge."""
    unseen = (blur(region, 1) > 0.08).float()
    shape, values = scan.intensity.shape, scan.intensity.values
    filled = resize(_filled(scan.intensity.resized(unseen.shape[2:]).values, 1 - unseen), shape)
    intensity = scan.intensity.with_values(values.lerp(filled, resize(unseen, shape)))
    return replace(scan, intensity=intensity).weighted(1 - unseen)


def _filled(values: Tensor, known: Tensor) -> Tensor:
    """Everywhere, the mean of the nearest known values."""
    sums = [blur(image, 1) + 1e-3 * blur(image, 5) for image in (values * known, known)]
    return sums[0] / sums[1].clamp(min=1e-9)
