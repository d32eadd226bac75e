"""Disease painted into the lungs of a film, so that a network learns to see the chest through it."""

import torch
from torch import Tensor

from cascadewarp.tensors.correlation import mean_and_deviation
from cascadewarp.tensors.fields import center_and_spread, identity_points, squared_norm, voxel_size, warp
from cascadewarp.tensors.filters import blur
from cascadewarp.training.randomness import chance, pick, smooth_noise, uniform

_LEAST_LUNG_SHARE = 0.02  # of the picture


def with_lung_disease(film: Tensor, lungs: Tensor, spacing_mm: float) -> Tensor:
    """With one or two of haze, consolidation and effusion. Both are ``(1, 1, y, x)`` in [0, 1]."""
    if lungs.mean() < _LEAST_LUNG_SHARE:
        return film
    (level, spread), places = mean_and_deviation(film, lungs), _in_lung_frame(lungs)
    for _ in range(pick([1, 1, 2])):
        region = _loose_outline(lungs, spacing_mm)
        density = pick([_haze, _haze, _haze, _consolidation, _effusion])(places, spacing_mm) * region
        if chance(0.25):
            density = density * torch.sigmoid(pick([-8, 8]) * places[:, :1])
        if chance(0.6):  # fluid takes the place of air, of which there is little behind the heart and the diaphragm
            density = density * _aerated(film, lungs)
        if chance(0.5):  # on a detector with a linear response, the ribs keep their contrast
            film = film + density * uniform(0.03, 0.25)
        else:
            film = film + density * uniform(0.2, 0.8) * (level + uniform(1.5, 3) * spread - film).clamp(min=0)
    return film.clamp(max=1)


def with_veil(film: Tensor, lungs: Tensor, spacing_mm: float) -> Tensor:
    """A haze that reaches the chest wall, as fluid behind a supine lung does. Its rim passes for the wall itself."""
    if lungs.mean() < _LEAST_LUNG_SHARE:
        return film
    places = _in_lung_frame(lungs)
    medial = torch.sigmoid(10 * (uniform(0.4, 0.8) - places[:, :1].abs()))
    region = _loose_outline(lungs, spacing_mm) ** uniform(0.5, 1) * (1 - medial * (1 - _aerated(film, lungs)))
    return (film + uniform(0.02, 0.18) * region * _haze(places, spacing_mm)).clamp(max=1)


def _aerated(film: Tensor, lungs: Tensor) -> Tensor:
    """Near 1 in dark lung, and near 0 in what is much brighter."""
    level, spread = mean_and_deviation(film, lungs)
    return torch.sigmoid(3 * (level - blur(film, 1.5)) / (spread + 0.01) + uniform(1, 4))


def _in_lung_frame(lungs: Tensor) -> Tensor:
    """Each pixel's x and y, from about -1 to 1 across both lungs."""
    center, deviation = center_and_spread(lungs)
    return (identity_points(lungs.shape[2:], lungs.device) - center) / (1.8 * deviation + 1e-3)


def _loose_outline(lungs: Tensor, spacing_mm: float) -> Tensor:
    """Or the edge of the disease would give the label away."""
    shape, device = lungs.shape[2:], lungs.device
    bend_pixels = uniform(0, 4) / spacing_mm * smooth_noise(2, shape, 50 / spacing_mm, device)
    bent = blur(warp(lungs, bend_pixels * voxel_size(shape, device)), pick([2, 4, 6, 10]) / spacing_mm)
    return bent ** uniform(0.7, 2)


def _haze(places: Tensor, spacing_mm: float) -> Tensor:
    """Edema, or an effusion that lies flat: even, or denser round the hila, at the bases or at the rim."""
    central = (-squared_norm(places) * uniform(0.5, 2)).exp()
    pattern = pick([central, 1 - central, torch.sigmoid(3 * places[:, 1:])])
    mottle = smooth_noise(1, places.shape[2:], uniform(8, 40) / spacing_mm, places.device)
    return (1 - uniform(0, 1) ** 2 * (1 - pattern)) * (1 + uniform(0, 0.5) ** 2 * mottle)


def _consolidation(places: Tensor, spacing_mm: float) -> Tensor:
    """Patches from a segment to a lobe in size, with soft or sharp edges."""
    cloud, grain = (
        smooth_noise(1, places.shape[2:], uniform(*sizes_mm) / spacing_mm, places.device)
        for sizes_mm in ((30, 90), (6, 15))
    )
    return torch.sigmoid(uniform(2, 6) * (cloud + uniform(0, 0.4) * grain - uniform(0, 1)))


def _effusion(places: Tensor, spacing_mm: float) -> Tensor:
    """Fluid at the bases, which climbs the chest wall and stands higher on one side."""
    x, y = places.split(1, 1)
    surface = uniform(0.2, 1) + uniform(-0.4, 0.4) * x - uniform(0, 0.4) * x.square()
    return torch.sigmoid(uniform(3, 15) * (y - surface))
