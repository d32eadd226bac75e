"""Outlining a scan's organs with its task's segmenter."""

from dataclasses import replace

from torch import Tensor

from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.networks.segmenter import Segmenter
from cascadewarp.tensors.arrays import to_array
from cascadewarp.tensors.filters import blur, resize
from cascadewarp.tensors.raster import Raster


def with_organs(
    scan: Scan, segmenter: Segmenter, spacing_mm: float, *, symmetric: bool = False, solid_mm: float = 0
) -> Scan:
    """With `symmetric`, the outlines of the image and of its mirror image are averaged.

    With `solid_mm`, outlines count only near a body of organs at least that thick.
    """
    image = scan.intensity.at_spacing(spacing_mm)
    organs = segmenter.outline(image.values, mirrored_too=symmetric)
    if solid_mm:
        organs *= _near_solid(image.with_values(organs.sum(1, keepdim=True)), solid_mm)
    return replace(scan, anatomy=image.with_values(organs), organ_sizes=sizes_of(image.with_values(organs)))


def shows_organs(scan: Scan, least_size: float, least_confidence: float) -> bool:
    """`least_size` is of all organs together, in the unit of `Scan.organ_sizes`."""
    return scan.anatomy is not None and sum(scan.organ_sizes) >= least_size and confidence(scan) >= least_confidence


def focused_on_organs(pair: ScanPair, weight_elsewhere: float) -> ScanPair:
    """What lies away from the fixed scan's organs counts less, unless the user's mask says what counts."""
    if pair.fixed.mask or not pair.fixed.anatomy:
        return pair
    return replace(pair, fixed=pair.fixed.weighted(pair.fixed.near_organs.clamp(min=weight_elsewhere)))


def with_shared_organs(fixed: Scan, moving: Scan, least_ratio: float) -> tuple[Scan, Scan]:
    """Without the organs that one scan lacks, as after surgery: matching would crush the other's."""
    shared = [min(sizes) >= least_ratio * max(sizes) for sizes in zip(fixed.organ_sizes, moving.organ_sizes)]
    if all(shared) or not any(shared):
        return fixed, moving

    def reduced(scan: Scan) -> Scan:
        assert scan.anatomy is not None
        kept = scan.anatomy.values.new_tensor(shared).view(1, -1, *[1] * scan.anatomy.dimension)
        return replace(scan, anatomy=scan.anatomy.with_values(scan.anatomy.values * kept))

    return reduced(fixed), reduced(moving)


def _near_solid(outline: Raster, radius_mm: float) -> Tensor:
    """0 on scattered specks, which a segmenter leaves in parts of the body that it does not know."""
    coarse = outline.no_finer_than(radius_mm / 2).values
    core = (blur(coarse, 2) > 0.7).float()
    return resize((blur(core, 2) > 0.01).float(), outline.shape)


def sizes_of(organs: Raster) -> tuple[float, ...]:
    """Per channel, in milliliters or square centimeters."""
    return tuple((to_array(organs.values.flatten(2).mean(2))[0] * (organs.extent_mm / 10).prod()).tolist())


def confidence(scan: Scan) -> float:
    """The segmenter's mean probability within its outlines."""
    assert scan.anatomy is not None
    organs = scan.anatomy.values.flatten()
    return float(organs @ organs / organs.sum().clamp(min=1))
