"""Finding the lungs in CT by their air."""

import numpy as np
import torch

from cascadewarp.anatomy.masks import connected_parts, reaching_a_corner
from cascadewarp.anatomy.organs import sizes_of
from cascadewarp.anatomy.scan import Scan
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.filters import blur, resize
from cascadewarp.tensors.raster import Raster

LUNG_BELOW_HU = -400
_SOFT_TISSUE_HU = 30
_SPACING_MM = 4
_MARGIN_MM = 16
_SMALLEST_LUNG_ML = 150
_MOST_LUNG_RATIO = 6  # of the larger lung to the smaller one


def find_lungs(volume: Raster, air_below: float) -> Raster | None:
    """1 in the large bodies of air that tissue surrounds, with their vessels; None if there are none."""
    coarse = volume.at_spacing(_SPACING_MM)
    air = to_array(coarse.values)[0, 0] < air_below
    # Room air reaches a corner of its axial slice; a lung does not, even where the field of view cuts it.
    parts = connected_parts(air & ~reaching_a_corner(air))
    volumes_ml = np.bincount(parts.ravel())[1:] * np.prod(coarse.extent_mm / coarse.shape) / 1000
    least_ml = max(_SMALLEST_LUNG_ML, volumes_ml.max(initial=0) / _MOST_LUNG_RATIO)
    kept = np.flatnonzero(volumes_ml >= least_ml) + 1
    if not kept.size:
        return None
    lungs = to_tensor(np.isin(parts, kept))[None, None].to(volume.values.device)
    closed = blur((blur(lungs, 1) > 0.2).float(), 1) > 0.8
    return coarse.with_values(torch.maximum(lungs, closed))


def with_lungs(scan: Scan) -> Scan:
    """Cropped to the lungs, with only them to steer: ribs slide past the lung, so they must not pull on it."""
    lungs = find_lungs(scan.intensity, scan.intensity_of(LUNG_BELOW_HU)) if scan.is_ct else None
    if lungs is None:
        return scan
    intensity = scan.intensity.cropped(scan.intensity.box_around(lungs.values > 0, _MARGIN_MM))
    lungs = lungs.sampled_on(intensity.at_spacing(_SPACING_MM))
    near = resize((4 * blur(lungs.values, 1)).clamp(max=1), intensity.shape)
    # 1 is soft tissue and all that lies away from the lungs; the root lets small vessels count beside large ones.
    density = (1 - near * (1 - intensity.values / scan.intensity_of(_SOFT_TISSUE_HU)).clamp_(0, 0.975)).sqrt_()
    return Scan(intensity.with_values(density), scan.working_to_lps_mm, anatomy=lungs, organ_sizes=sizes_of(lungs))
