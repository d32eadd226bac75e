"""The voxels round a lesion, explained by drawing it as the scanner would.

Each voxel is a mix: the lesion's level by the share that it fills, and for the rest whatever lies behind. What lies
behind is unknown, and is taken as a Gaussian process that varies most where it stands out most, as vessels and the
chest wall do. It is integrated out, so that a vessel or a wall runs on behind the lesion and is not counted as part
of it, and the surface is bridged smoothly where it does not show. The fit also tells how sure the volume is.

Brightness here is relative: 0 is that of the surroundings, and 1 the first guess of the lesion's.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg, ndimage, special
from scipy.spatial.distance import cdist

from cascadewarp.results.follow_up.patch import SCANNER_BLUR_MM
from cascadewarp.results.follow_up.shape import DEGREES, MOST_DEGREE, RAYS, Shape, blurred_share, harmonics, polar
from cascadewarp.results.points import transformed

MARGIN_MM = 3  # of voxels that are fitted beyond the surface

_STEPS = 3
_SHORT_MM, _LONG_MM = 4, 7  # the lengths over which what lies behind varies
_LEAST_SPREAD, _SPREAD_PER_BRIGHTNESS = 0.015, 0.5  # of what lies behind
_LEAST_NOISE = 0.02
_ROUGHNESS, _ROUGHNESS_OF_A_GUESS = 0.02, 0.07  # as shares of the radius, beyond what the harmonics describe
_OVALNESS = 0.035  # the usual weight of a harmonic of degree 2; higher ones have less
_BLUR_SPREAD = 0.5  # of the log of the blur


def centers_mm(values: np.ndarray, to_lps_mm: np.ndarray) -> np.ndarray:
    """``(voxel, 3)``, in the order of ``values.ravel()``."""
    return transformed(to_lps_mm, np.argwhere(np.ones(values.shape)))


class Mixture:
    """The unknowns are the `shape`, the blur of its edge and the lesion's `level`."""

    def __init__(self, values: np.ndarray, to_lps_mm: np.ndarray, guess: Shape, noise: float) -> None:
        """`values` are a box of voxels, and `noise` their standard deviation in the surroundings."""
        self.shape, self.level = guess, 1.0
        self.expected_level = 1.0, 1.0  # and its standard deviation
        self.unevenness = 0.0  # what is left unexplained within the lesion
        self._box, self._box_mm, self._noise = values, centers_mm(values, to_lps_mm), noise
        axes_mm = to_lps_mm[:3, :3]
        self._spacing_mm = np.linalg.norm(axes_mm, axis=0)
        outside_mm = guess.outside_mm(self._box_mm)
        voxel_mm = np.linalg.norm(polar(self._box_mm - guess.center_mm)[1] @ axes_mm, axis=1)
        self._used = outside_mm < 0.15 * guess.radius_mm + MARGIN_MM + voxel_mm / 2
        self._values, points_mm = values.ravel()[self._used], self._box_mm[self._used]

        # A thick slice is several thin ones, so that one blur serves all directions.
        parts = np.ceil(self._spacing_mm / max(1.6 * self._spacing_mm.min(), guess.radius_mm / 3)).astype(int)
        within_mm = ((np.argwhere(np.ones(parts)) + 0.5) / parts - 0.5) @ axes_mm.T
        self._points_mm = points_mm[:, None] + within_mm  # (voxel, part, 3)
        part_mm2 = np.mean((self._spacing_mm / parts) ** 2)
        self._blur_mm = self._usual_blur_mm = np.sqrt(SCANNER_BLUR_MM**2 + part_mm2 / 8)

        apart_mm = cdist(points_mm, points_mm).astype(np.float32)
        short = apart_mm * (3**0.5 / _SHORT_MM)
        self._correlation = (1 + short) * np.exp(-short) + 0.7 * np.exp(-((apart_mm / _LONG_MM) ** 2) / 2)
        self._behind = self._standing_out = self._continued_inward(outside_mm - 0.1 * guess.radius_mm - 1.5)
        self._misfit = np.zeros(len(points_mm))
        self._shape_spreads = np.full(len(DEGREES), 1.5 * _OVALNESS)
        self._errors = np.eye(len(DEGREES) + 2)  # the covariance of the weights, the log of the blur and the level

    @property
    def volume_error(self) -> float:
        """The standard error, as a share of the volume."""
        cubes = self.shape.radii_mm**3
        by_weights = 3 * cubes @ harmonics(RAYS) / cubes.sum()
        return float(np.sqrt(by_weights @ self._errors[:-2, :-2] @ by_weights))

    def improve(self, is_first: bool) -> None:
        """A few Gauss-Newton steps, and then new estimates of what lies behind and of how uneven the shape is."""
        distances_mm, rays = polar(self._points_mm - self.shape.center_mm)
        terms, weights = harmonics(rays), self.shape.weights
        first, by_radius, _ = blurred_share(np.exp(terms @ weights), distances_mm, self._blur_mm).mean(-1)
        spread = _LEAST_SPREAD + self._noise / 2 + _SPREAD_PER_BRIGHTNESS * self._standing_out.clip(0, 1.2)
        showing = (spread * (1 - first)).astype(np.float32)
        roughness = (_ROUGHNESS_OF_A_GUESS if is_first else _ROUGHNESS) * by_radius
        variance = max(_LEAST_NOISE, self._noise / 2) ** 2 + roughness**2
        variance = np.maximum(variance, self._misfit**2)  # a voxel that fits nothing counts for little
        covariance = self._correlation * showing * showing[:, None]
        covariance[np.diag_indices(len(first))] += variance
        factor = linalg.cholesky(covariance, lower=True, overwrite_a=True, check_finite=False)

        for _ in range(_STEPS):
            shares, by_radii, by_blur = blurred_share(np.exp(terms @ weights), distances_mm, self._blur_mm)
            share, contrast = shares.mean(1), self.level - self._behind
            by_weights = np.einsum("vp,vph->vh", by_radii, terms) * (contrast / shares.shape[1])[:, None]
            left = self._values - share * self.level + (share - first) * self._behind
            columns = np.column_stack([by_weights, by_blur.mean(1) * contrast, share, left]).astype(np.float32)
            whitened = linalg.solve_triangular(factor, columns, lower=True, check_finite=False).astype(float)
            slopes, left = whitened[:, :-1], whitened[:, -1]
            precision, excess = self._prior(weights)
            self._errors = np.linalg.inv(slopes.T @ slopes + np.diag(precision))
            step = self._errors @ (slopes.T @ left - precision * excess)
            step *= 0.2 / max(0.2, np.abs(terms[:, 0] @ step[:-2]).max())  # no radius changes by over a fifth
            weights = weights + step[:-2]
            self._blur_mm *= np.exp(step[-2].clip(-0.3, 0.3))
            self.level += step[-1]

        left = (left - slopes @ step).astype(np.float32)
        pulls = linalg.solve_triangular(factor, left, lower=True, trans=1, check_finite=False)
        self._behind, self._misfit = spread * (self._correlation @ (showing * pulls)), variance * pulls
        self.unevenness = float(np.average(self._misfit**2, weights=share**2 + 1e-9) ** 0.5 / self.level)
        self._learn_shape_spreads(weights)
        self.shape = replace(self.shape, weights=weights).recentered()
        self._learn_standing_out()

    def _prior(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each unknown, the precision of what is expected of it, and how far it lies above that."""
        spreads = np.select([DEGREES == 0, DEGREES == 1], [np.inf, 0.3], self._shape_spreads)
        level, level_spread = self.expected_level
        level_spread = np.hypot(level_spread, (self.level - level) / 3)  # a plainly different level is believed
        excess = [*weights, np.log(self._blur_mm / self._usual_blur_mm), self.level - level]
        return np.array([*spreads, _BLUR_SPREAD, level_spread]) ** -2, np.array(excess)

    def _learn_shape_spreads(self, weights: np.ndarray) -> None:
        """Each degree's follows its weights, as far as the voxels have decided those."""
        decided = 1 - np.diag(self._errors)[:-2] / self._shape_spreads**2
        for degree in range(2, MOST_DEGREE + 1):
            own, usual = degree == DEGREES, 2 * _OVALNESS / degree
            self._shape_spreads[own] = np.sqrt((np.sum(weights[own] ** 2) + 2 * usual**2) / (decided[own].sum() + 2))

    def _learn_standing_out(self) -> None:
        """A large lesion's frayed rim is its own: behind that, nothing stands out more than it does farther out."""
        radius_mm, brightness = self.shape.radius_mm, np.abs(self._box.ravel())
        brightness[self._used] = np.abs(self._behind)
        farther = self._continued_inward(self.shape.outside_mm(self._box_mm) - 0.15 * radius_mm - 2)
        allowance = np.interp(radius_mm, (4, 7), (0.5, 0))  # a small one may sit on the thickest part of a vessel
        self._standing_out = np.minimum(self._local_mean(brightness, np.ones(len(brightness))), farther + allowance)

    def _continued_inward(self, outside_mm: np.ndarray) -> np.ndarray:
        """How much the nearest voxels stand out, of those whose `outside_mm` is positive."""
        return self._local_mean(np.abs(self._box.ravel()), special.ndtr(outside_mm))

    def _local_mean(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Of values over the whole box, at the voxels in use."""
        sigmas = np.maximum(1.4 / self._spacing_mm, 0.45)
        total, weight = (
            ndimage.gaussian_filter(each.reshape(self._box.shape), sigmas, mode="constant").ravel()[self._used]
            for each in (values * weights, weights)
        )
        return total / (weight + 1e-5)
