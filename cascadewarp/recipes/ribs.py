"""The stage that puts each rib of one film on the same rib of the other."""

import torch

from cascadewarp.anatomy.films import rib_detail
from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.optimization.cost_volume import LocalSearch, search_locally
from cascadewarp.tensors.fields import compose, inside, sample
from cascadewarp.tensors.filters import resize
from cascadewarp.tensors.mapping import Mapping

_SPACING_MM = 3
_FIELD_SPACING_MM = 6
_OUTLINE_STRENGTH = 1.2
# Ribs lie about 25 mm apart, one above the other, so the first search reaches past half of that.
_SEARCHES = (
    LocalSearch(reach_pixels=(3, 5), sharpness=10, field_sigma_cells=0.7),
    LocalSearch(reach_pixels=(2, 3), sharpness=14, field_sigma_cells=0.8),
    LocalSearch(reach_pixels=(1, 2), sharpness=14, field_sigma_cells=0.9),
)


def match_ribs(films: ScanPair, mapping: Mapping, smoothness: float) -> Mapping:
    """`mapping`, moved to where the ribs correlate while the lungs' outlines still agree."""
    fixed, moving = (rib_detail(film.intensity).at_spacing(_SPACING_MM).values for film in films.scans)
    shape = fixed.shape[2:]
    if films.organ_features:
        # As a product, -(a - b)² is 2 a b - b², and a term that no shift changes.
        fixed_lungs, moving_lungs = (resize(film.all_organs.values, shape) for film in films.scans)
        fixed = torch.cat([fixed, 2 * _OUTLINE_STRENGTH * fixed_lungs, torch.full_like(fixed, -_OUTLINE_STRENGTH)], 1)
    fixed = fixed * resize(films.fixed.weight_or_one, shape)
    cells = films.fixed.intensity.shape_at(_FIELD_SPACING_MM)
    for settings in _SEARCHES:
        points = mapping.points(shape)
        seen = inside(points) * sample(films.moving.weight_or_one, points)
        warped = sample(moving, points)
        if films.organ_features:
            lungs = sample(moving_lungs, points)
            warped = torch.cat([warped, lungs, lungs.square()], 1)
        step = search_locally(fixed * seen, warped, settings, stiffening=0.5 + smoothness)
        mapping = Mapping(mapping.affine, compose(mapping.displacement_on(cells), resize(step, cells)))
    return mapping
