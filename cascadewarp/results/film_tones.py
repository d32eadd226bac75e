"""Giving a warped film the tones of the fixed one, without taking on its disease.

Matching histograms would make a haze over both lungs vanish. Here the level of the lungs is set by the tissue round
them, and only a few numbers are fitted, so that no finding can bend the fit to itself.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from cascadewarp.tensors.arrays import to_array
from cascadewarp.tensors.correlation import mean_and_deviation, weighted_mean
from cascadewarp.tensors.fields import identity_points
from cascadewarp.tensors.filters import blur, resize

_BENDS = (-1, -1 / 3, 1 / 3, 1)  # where the tone curve may bend, in standard deviations of the chest's values
_RIDGE = 0.02  # holds the curve straight and the shading flat, where the films do not say otherwise
_ROBUST_ROUNDS = 4
_SURROUNDINGS_WEIGHT = 0.25  # of the shoulders, the abdomen and the air, which steady the ends of the curve
_BAND_SIGMAS_PIXELS = (1, 2.5, 6)
_GAIN_LIMITS = (0.6, 1.1)  # as shares of the gain that makes a band equally strong in both films


@dataclass(frozen=True)
class ToneMatch:
    """A smooth tone curve, a gain for the finest detail, and a coarse picture to add."""

    center: float  # of the warped film's values
    spread: float
    curve: tuple[float, ...]  # the weights of `_curve_basis`
    addend: Tensor

    @classmethod
    def fit(cls, fixed: Tensor, warped: Tensor, overlap: Tensor, lungs: Tensor) -> Self:
        """All are ``(1, 1, y, x)`` in pixels of about 3 mm, and the films show dense tissue bright."""
        chest = (6 * blur(lungs, 8)).clamp_(0.01, 1) * overlap
        (fixed_center, fixed_spread), (center, spread) = (_center_and_spread(film, chest) for film in (fixed, warped))
        fixed, warped = (fixed - fixed_center) / fixed_spread, (warped - center) / spread
        curve, shading = _broad_fit(fixed, warped, overlap, lungs, chest)
        toned = _weighted_sum(curve, _curve_basis(warped))
        gains, blurred = _band_gains(fixed, toned, overlap, lungs)
        # Each band at its gain is the whole at the first gain, and each blurred copy at the step to the next.
        addend = shading + _weighted_sum(np.diff([*gains, 1]), blurred)
        curve = curve * gains[0] * fixed_spread
        return cls(center, spread, tuple(curve.tolist()), addend * fixed_spread + fixed_center)

    def __call__(self, warped: Tensor) -> Tensor:
        """The warped film, at any resolution, as the fixed film would show it."""
        toned = _weighted_sum(np.array(self.curve), _curve_basis((warped - self.center) / self.spread))
        return toned.add_(resize(self.addend, warped.shape[2:]))


def blur_within(values: Tensor, region: Tensor, sigma_pixels: float) -> Tensor:
    return blur(values * region, sigma_pixels) / blur(region, sigma_pixels).clamp(min=1e-3)


def _broad_fit(
    fixed: Tensor, warped: Tensor, overlap: Tensor, lungs: Tensor, chest: Tensor
) -> tuple[np.ndarray, Tensor]:
    """The tone curve and the shading across the film, fitted together with a haze that is then left out."""
    fixed, warped = (blur_within(film, overlap, 1) for film in (fixed, warped))
    x, y = identity_points(fixed.shape[2:], fixed.device).split(1, 1)
    haze = blur(lungs * torch.sigmoid(4 * (0.2 - warped)), 1)  # lung that the heart does not cover
    tones, shades = _curve_basis(warped), [torch.ones_like(x), x, y, x * x, x * y, y * y]
    ridges = [1e-6, *[_RIDGE] * len(_BENDS), 1e-6, *[_RIDGE] * (len(shades) - 1), 1e-4]
    soft = blur(lungs, 1.2)
    off_outline = (1 - 3.6 * soft * (1 - soft)).square()  # there, a slight misregistration would pass for a tone
    weight = chest * off_outline + _SURROUNDINGS_WEIGHT * overlap
    factors = _robust_fit([*tones, *shades, haze], fixed, weight, ridges)
    return factors[: len(tones)], _weighted_sum(factors[len(tones) : -1], shades)


def _band_gains(fixed: Tensor, toned: Tensor, overlap: Tensor, lungs: Tensor) -> tuple[list[float], list[Tensor]]:
    """For each band of detail, finest first, the gain that cancels most in the lungs; and `toned` without it."""
    core = (2 * blur(lungs, 1.5) - 1).clamp_(min=1e-3) * overlap
    both = torch.cat([fixed, toned], 1)
    blurred = [blur_within(both, overlap, sigma) for sigma in _BAND_SIGMAS_PIXELS]
    gains = []
    for finer, coarser in zip([both, *blurred], blurred):
        a, b = (finer - coarser).split(1, 1)
        aa, ab, bb = (float(weighted_mean(product, core)) + 1e-12 for product in (a * a, a * b, b * b))
        least, most = np.multiply(_GAIN_LIMITS, np.sqrt(aa / bb))
        gains.append(float(np.clip(ab / bb, least, most)))
    return gains, [each[:, 1:] for each in blurred]


def _robust_fit(basis: list[Tensor], target: Tensor, weight: Tensor, ridges: list[float]) -> np.ndarray:
    """Ridge regression with Cauchy weights, so that a finding or a gas bubble counts little."""
    rows = to_array(torch.cat(basis).flatten(1)).astype(float)
    values, prior = (to_array(each.flatten()).astype(float) for each in (target, weight))
    weights = prior
    for _ in range(_ROBUST_ROUNDS + 1):
        weights = weights / weights.sum()
        factors = np.linalg.solve((rows * weights) @ rows.T + np.diag(ridges), (rows * weights) @ values)
        misses = np.abs(values - factors @ rows)
        weights = prior / (1 + (misses / (2 * misses @ weights + 1e-6)) ** 2)
    return factors


def _curve_basis(values: Tensor) -> list[Tensor]:
    return [values, *((values - bend).square_().add_(0.1).sqrt_() for bend in _BENDS)]


def _weighted_sum(factors: np.ndarray, pictures: list[Tensor]) -> Tensor:
    total = torch.zeros_like(pictures[0])
    for factor, picture in zip(factors.tolist(), pictures):
        total.add_(picture, alpha=factor)
    return total


def _center_and_spread(film: Tensor, weight: Tensor) -> tuple[float, float]:
    center, spread = mean_and_deviation(film, weight)
    return center, spread or 1
