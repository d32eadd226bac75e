"""The schedules for one patient's body. They let organs slide, and are as stiff as the kind of evidence calls for."""

from dataclasses import replace
from functools import partial
from typing import Any

from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.optimization.deformable import Level
from cascadewarp.optimization.terms import LocalCorrelation, Mind, TermFactory
from cascadewarp.optimization.variation import TotalVariation
from cascadewarp.recipes.stages import gaussian_level

_MOST_VOXELS = 1_500_000  # of a level, at standard quality; a larger scan stops at a coarser one
_CLOSED = 0.04  # the volume ratio of a heart's chamber that has contracted fully
_correlation = partial(LocalCorrelation, window_sigma_voxels=2, most_planes_per_slice=1)


def sliding_levels(pair: ScanPair, *, stiffness: float = 1, best: bool = False, robust: bool = False) -> list[Level]:
    """From 8 mm to 3 mm, or 2 mm if `best`. With `robust`, as always in CT, what does not correlate does not pull."""
    term: TermFactory = partial(_correlation, noise=0.04, robust=robust)
    if not pair.same_contrast:
        term, stiffness = Mind, 4 * stiffness
    elif pair.fixed.is_ct:  # its strongest edges, of contrast medium, streaks and couches, may have no counterpart
        term, stiffness = partial(_correlation, noise=0.015, robust=True), 2.5 * stiffness

    def level(*, weight: float, retracts: bool = False, **grid: Any) -> Level:
        regularizer = TotalVariation(weight=weight * stiffness, retracts=retracts)
        return Level(terms=[term], regularizer=regularizer, least_volume_ratio=_CLOSED, **grid)

    levels = [
        level(spacing_mm=8, control_spacing_mm=10, iterations=14, weight=0.025),
        level(spacing_mm=5, control_spacing_mm=7, iterations=10, weight=0.03, retracts=True),
        level(spacing_mm=3, control_spacing_mm=5, iterations=7, weight=0.04),
    ]
    if best:
        return [*levels, level(spacing_mm=2, control_spacing_mm=4, iterations=10, weight=0.06)]
    finest_mm = min(5, pair.fixed.intensity.spacing_for(_MOST_VOXELS))
    return [replace(level, spacing_mm=max(level.spacing_mm, finest_mm)) for level in levels]


def smoothing_levels(pair: ScanPair, *, best: bool = False) -> list[Level]:
    """Total variation leaves steps within an organ that has moved far; these make it smooth again."""
    terms = [partial(LocalCorrelation, noise=0.03, most_planes_per_slice=2)]
    spacing_mm = 2.5 if best else max(2.5, pair.fixed.intensity.spacing_for(_MOST_VOXELS))
    level = partial(gaussian_level, terms, momentum=0.75, damping=0.35, least_volume_ratio=_CLOSED)
    levels = [
        level(spacing_mm=4, control_spacing_mm=5, iterations=6, sigmas_cells=(1.2, 0.35)),
        level(spacing_mm=spacing_mm, control_spacing_mm=3.5, iterations=8, sigmas_cells=(1.7, 0.42)),
    ]
    return [*levels, level(spacing_mm=2, control_spacing_mm=3, iterations=8, sigmas_cells=(2, 0.5))] if best else levels
