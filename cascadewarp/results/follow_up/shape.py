"""A smooth closed surface: its log radius is a sum of spherical harmonics. And how much of a blurred point it holds."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy import special

from cascadewarp.results.follow_up.patch import directions

RAYS = directions(400)
MOST_DEGREE = 4  # an oval is degree 2, and lobes are 3 and 4
DEGREES = np.repeat(np.arange(MOST_DEGREE + 1), 2 * np.arange(MOST_DEGREE + 1) + 1)  # of each harmonic


@dataclass(frozen=True)
class Shape:
    center_mm: np.ndarray
    weights: np.ndarray  # of each harmonic

    @classmethod
    def ball(cls, center_mm: np.ndarray, radius_mm: float) -> Self:
        return cls(center_mm, np.where(DEGREES == 0, np.log(radius_mm), 0))

    def radii_along(self, rays: np.ndarray) -> np.ndarray:
        """In millimeters, along ``(..., 3)`` unit vectors."""
        return np.exp(harmonics(rays) @ self.weights)

    @cached_property
    def radii_mm(self) -> np.ndarray:
        """Along each of `RAYS`."""
        return self.radii_along(RAYS)

    @property
    def radius_mm(self) -> float:
        """Of a ball of the same volume."""
        return float(np.cbrt(np.mean(self.radii_mm**3)))

    @property
    def volume_mm3(self) -> float:
        return 4 / 3 * np.pi * self.radius_mm**3

    @property
    def axial_diameter_mm(self) -> float:
        """The longest within any axial plane."""
        surface_mm = self.radii_mm[:, None] * RAYS
        chords_mm = surface_mm[:, None] - surface_mm
        is_level = np.abs(chords_mm[..., 2]) < 0.15 * self.radius_mm
        return float(np.linalg.norm(chords_mm[is_level][:, :2], axis=1).max())

    @property
    def elongation(self) -> float:
        """The longest axis over the shortest."""
        spreads = np.linalg.eigvalsh(np.cov(self.radii_mm * RAYS.T))
        return float(np.sqrt(spreads[-1] / spreads[0]))

    def beyond_surface(self, distances_mm: np.ndarray | float) -> np.ndarray:
        """A point on each of `RAYS`."""
        return self.center_mm + (self.radii_mm + distances_mm)[:, None] * RAYS

    def outside_mm(self, points_mm: np.ndarray) -> np.ndarray:
        """How far ``(..., 3)`` points lie beyond the surface, seen from the center; negative within."""
        distances_mm, rays = polar(points_mm - self.center_mm)
        return distances_mm - self.radii_along(rays)

    def scaled(self, volume_ratio: float) -> Self:
        return type(self)(self.center_mm, self.weights + (DEGREES == 0) * np.log(volume_ratio) / 3)

    def recentered(self) -> Self:
        """The same surface about its center of mass, from where the fewest harmonics describe it."""
        shift_mm = 0.75 * self.radii_mm**4 @ RAYS / np.sum(self.radii_mm**3)
        radii_mm, rays = polar(self.radii_mm[:, None] * RAYS - shift_mm)
        return type(self)(self.center_mm + shift_mm, np.linalg.lstsq(harmonics(rays), np.log(radii_mm))[0])


def polar(offsets_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lengths and the directions of ``(..., 3)`` vectors."""
    lengths_mm = np.linalg.norm(offsets_mm, axis=-1) + 1e-3
    return lengths_mm, offsets_mm / lengths_mm[..., None]


def harmonics(rays: np.ndarray) -> np.ndarray:
    """``(..., harmonic)`` at ``(..., 3)`` unit vectors. Each has a mean square of 1 over the sphere."""
    return (_polynomials(rays.reshape(-1, 3)) @ _orthonormalizer()).reshape(*rays.shape[:-1], -1)


def blurred_share(radii_mm: np.ndarray, distances_mm: np.ndarray, blur_mm: float) -> np.ndarray:
    """What a ball fills of a Gaussian at a distance from its center.

    Returns ``(3, ...)``: the share, and its derivatives by the log of the radius and by the log of the blur.
    """
    near, far = (radii_mm - distances_mm) / blur_mm, (radii_mm + distances_mm) / blur_mm
    at_near, at_far = (np.exp(-(each**2) / 2) / np.sqrt(2 * np.pi) for each in (near, far))
    curving = blur_mm / distances_mm
    share = special.ndtr(near) - special.ndtr(-far) - curving * (at_near - at_far)
    by_radius = radii_mm**2 / (distances_mm * blur_mm) * (at_near - at_far)
    by_blur = -near * at_near - far * at_far - curving * ((1 + near**2) * at_near - (1 + far**2) * at_far)
    return np.stack([share, by_radius, by_blur])


def _polynomials(rays: np.ndarray) -> np.ndarray:
    """Those up to each degree span the harmonics up to that degree."""
    heights = np.vander(rays[:, 2], MOST_DEGREE + 1, increasing=True)
    turns = np.vander(rays[:, 0] + 1j * rays[:, 1], MOST_DEGREE + 1, increasing=True)
    terms = [
        heights[:, degree - order] * part[:, order]
        for degree in range(MOST_DEGREE + 1)
        for order in range(degree + 1)
        for part in ((turns.real, turns.imag) if order else (turns.real,))
    ]
    return np.stack(terms, 1)


@cache
def _orthonormalizer() -> np.ndarray:
    terms = _polynomials(RAYS)
    return np.linalg.inv(np.linalg.cholesky(terms.T @ terms / len(RAYS))).T
