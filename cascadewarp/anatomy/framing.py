"""Films that show different parts of the chest. Stretched to squares, the part would be matched with the whole."""

from dataclasses import replace

import numpy as np

from cascadewarp.anatomy.organs import sizes_of, with_organs
from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.networks.segmenter import Segmenter
from cascadewarp.tensors.arrays import to_array
from cascadewarp.tensors.raster import Raster

_EDGE_PIXELS = 3  # of the outline, which often stops just short of the edge
_CUT_FROM_SHARE = 0.55  # of the lungs' widest extent along that edge; a clipped apex or angle stays below
_MOST_STRETCH = 1.5  # of one film, or of one against the other; a cassette on its side makes 1.47


def oddly_proportioned(films: ScanPair) -> bool:
    aspects = 1, films.fixed.aspect, films.moving.aspect
    return max(aspects) > _MOST_STRETCH * min(aspects)


def cuts_off_lungs(film: Scan) -> bool:
    if film.anatomy is None or film.anatomy.dimension != 2:
        return False
    lungs = to_array(film.all_organs.values)[0, 0]
    return any(
        max(widths[:_EDGE_PIXELS].max(), widths[-_EDGE_PIXELS:].max()) > _CUT_FROM_SHARE * max(1, widths.max())
        for widths in (lungs.sum(0), lungs.sum(1))
    )


def unstretched(film: Scan, segmenter: Segmenter, spacing_mm: float) -> Scan:
    """A square film back in its own proportions, with its lungs outlined anew."""
    square = film.intensity
    shrink = np.diag([min(1, film.aspect), min(1, 1 / film.aspect), 1])
    intensity = Raster(square.values, shrink @ square.cube_to_lps_mm).at_spacing(square.voxel_mm)
    film = replace(film, intensity=intensity, working_to_lps_mm=film.working_to_lps_mm @ np.linalg.inv(shrink))
    # The segmenter knows only squares.
    padded = intensity.padded([(side - size) // 2 for side, size in zip(square.shape, intensity.shape)])
    outlined = with_organs(replace(film, intensity=padded), segmenter, spacing_mm).anatomy
    assert outlined is not None
    lungs = outlined.sampled_on(intensity.at_spacing(spacing_mm), outside="border")
    return replace(film, anatomy=lungs, organ_sizes=sizes_of(lungs))
