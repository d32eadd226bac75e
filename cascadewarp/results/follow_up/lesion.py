"""The outline of one solid lesion, from rays cast out of its middle.

Each ray ends where the lesion's brightness gives way to that of its surroundings. A ray that runs on into a vessel or
the chest wall finds no such edge, and takes its length from the rays that do.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import SimpleITK as sitk
from scipy.spatial import ConvexHull, KDTree

from cascadewarp.files.voxels import box_around, image_in_box, index_to_lps_mm
from cascadewarp.results.follow_up.patch import Patch, directions

_RAYS = directions(400)
_STEPS = 72
_REACH_RADII = 2.2
_SMOOTHING_RADII = 0.08
_ROUNDS = 5
_LEAST_SEEN_RAYS = 80


@dataclass(frozen=True)
class Lesion:
    center_mm: np.ndarray
    radii_mm: np.ndarray  # along each ray
    level: float  # its own brightness
    background: float  # that of its surroundings
    seen: float  # the share of its surface that shows as an edge
    beyond_image: float  # the share of its surface that the image cuts off
    threaded: float  # how bright it stays on two opposite sides, as a vessel does, as a share of its contrast
    clutter: float  # the spread of brightness in and round it, as a share of its contrast

    @property
    def contrast(self) -> float:
        return self.level - self.background

    @property
    def volume_mm3(self) -> float:
        return float(4 / 3 * np.pi * np.mean(self.radii_mm**3))

    @property
    def radius_mm(self) -> float:
        """Of a ball of the same volume."""
        return float(np.cbrt(np.mean(self.radii_mm**3)))

    @cached_property
    def surface_mm(self) -> np.ndarray:
        return self.center_mm + self.radii_mm[:, None] * _RAYS

    @property
    def axial_diameter_mm(self) -> float:
        """The longest within any axial plane."""
        chords_mm = (surface_mm := (_neighbor_means() @ self.radii_mm)[:, None] * _RAYS)[:, None] - surface_mm
        level = np.abs(chords_mm[..., 2]) < 0.15 * self.radius_mm
        return float(np.linalg.norm(chords_mm[level][:, :2], axis=1).max())

    @property
    def elongation(self) -> float:
        """The longest axis over the shortest."""
        spreads = np.linalg.eigvalsh(np.cov(self.surface_mm.T))
        return float(np.sqrt(spreads[-1] / spreads[0]))

    def outline(self, image: sitk.Image) -> sitk.Image:
        """A label map on the voxels of `image` round the lesion, with as many voxels set as its volume fills."""
        box, to_lps_mm = box_around(image, self.center_mm, self.radii_mm.max()), index_to_lps_mm(image)
        offsets_mm = np.moveaxis(np.mgrid[box], 0, -1) @ to_lps_mm[:3, :3].T + to_lps_mm[:3, 3] - self.center_mm
        distances_mm = np.linalg.norm(offsets_mm, axis=-1) + 1e-9
        radii_mm = _neighbor_means() @ self.radii_mm
        outside_mm = distances_mm - radii_mm[KDTree(_RAYS).query(offsets_mm / distances_mm[..., None])[1]]
        count = max(1, round(self.volume_mm3 / abs(np.linalg.det(to_lps_mm))))
        inside = np.zeros(outside_mm.shape, np.uint8)
        inside.flat[outside_mm.argsort(None)[:count]] = 1
        return image_in_box(inside, image, box)


def fit_lesion(image: sitk.Image, center_mm: np.ndarray, radius_mm: float, sign: int) -> Lesion | None:
    """From a guess of a lesion that is brighter (`sign` 1) or darker (-1) than its surroundings; None if no edge."""
    reach_mm = 1.5 * _REACH_RADII * radius_mm + 4 * max(image.GetSpacing())
    patch, lesion = Patch.around(image, center_mm, reach_mm, _SMOOTHING_RADII * radius_mm), None
    radii_mm, most_mm = np.full(len(_RAYS), radius_mm), 1.6 * radius_mm
    for _ in range(_ROUNDS):
        if (lesion := _cast_rays(patch, center_mm, radii_mm, sign)) is None or not 1 < lesion.radius_mm < most_mm:
            return None
        # To the center of mass, from which the rays meet the surface most squarely.
        shift_mm = 0.75 * lesion.radii_mm**4 @ _RAYS / np.sum(lesion.radii_mm**3)
        center_mm = center_mm + shift_mm
        radii_mm = np.maximum(_neighbor_means() @ lesion.radii_mm - _RAYS @ shift_mm, 0.5)
    return lesion


def _cast_rays(patch: Patch, center_mm: np.ndarray, guess_mm: np.ndarray, sign: int) -> Lesion | None:
    """A better outline than `guess_mm`, the length of each ray."""
    radius_mm, blur_mm = float(np.median(guess_mm)), patch.blur_mm(_RAYS)
    step_mm = (_REACH_RADII * radius_mm + 4 * blur_mm.max()) / _STEPS
    along_mm = (np.arange(_STEPS) + 0.5) * step_mm
    profiles = patch.at(center_mm + along_mm[:, None] * _RAYS[:, None])  # (ray, step)
    core = along_mm < np.maximum(0.75 * guess_mm - blur_mm, 0.35 * guess_mm)[:, None]
    core_weights = (core & np.isfinite(profiles)) * along_mm**2
    beyond = _mean_between(profiles, along_mm, guess_mm + 2 * blur_mm, 1.25 * guess_mm + 3 * blur_mm)
    if not core_weights.any() or np.isfinite(beyond).sum() < _LEAST_SEEN_RAYS:
        return None
    level = core_level = np.average(np.nan_to_num(profiles), weights=core_weights)
    # Walls and vessels are as bright as the lesion, and tell nothing of what it stands out from.
    steps = sign * (level - beyond[np.isfinite(beyond)])
    if (clear := np.quantile(steps, 0.7)) <= 0:
        return None
    background = level - sign * np.median(steps[steps > clear / 2])
    level = background + (level - background) / _recovery(
        patch, guess_mm, np.average(along_mm, weights=core_weights.sum(0))
    )
    contrast = level - background

    noise = np.sqrt(np.average((np.nan_to_num(profiles) - core_level) ** 2, weights=core_weights)) / abs(contrast)
    tolerance = min(0.5, 0.15 + 3 * noise)
    unlike = np.nan_to_num(np.abs((profiles - core_level) / contrast), nan=1)
    edges_mm = step_mm * _edge_steps(unlike, tolerance, blur_mm / step_mm, 0.1 * radius_mm / step_mm)
    outside = _mean_between(profiles, along_mm, edges_mm + 2 * blur_mm, edges_mm + 3 * blur_mm + step_mm)
    clean = (level - outside) / contrast > 0.6
    # A thin layer of air before the wall is an edge too, though it has no level of its own.
    just_outside = _mean_between(profiles, along_mm, edges_mm + blur_mm / 2, edges_mm + 1.5 * blur_mm + step_mm)
    seen = clean | (np.abs(level - just_outside) > tolerance * abs(contrast))
    if clean.sum() < _LEAST_SEEN_RAYS:
        return None

    # Blur moves brightness across the edge but loses none, so its sum is the volume, whatever the voxels' size.
    inner_mm, outer_mm = np.maximum(edges_mm - 2 * blur_mm, 0)[:, None], (edges_mm + 2.3 * blur_mm)[:, None]
    local = np.where(clean, outside, background)[:, None]
    filled = np.where(along_mm < inner_mm, 1, np.nan_to_num((profiles - local) / (level - local)).clip(-0.3, 1.3))
    radii_mm = np.cbrt(np.maximum(3 * step_mm * (filled * (along_mm < outer_mm)) @ along_mm**2, 0.01))
    radii_mm = np.where(clean, radii_mm, edges_mm)
    # Beside a vessel or a wall an edge is in doubt by about the blur, and within that the other rays decide.
    doubt = (_neighbor_means() @ np.nan_to_num((outside - background) / contrast, nan=1) / 0.2 - 0.4).clip(0, 1)
    oval_mm, seen = _robust_oval(radii_mm, seen * (1 - 0.93 * doubt), np.maximum(0.25 * radius_mm, 0.6 * blur_mm))
    radii_mm = oval_mm.clip(radii_mm - doubt * blur_mm, radii_mm + doubt * blur_mm)
    if (seen & clean).sum() < _LEAST_SEEN_RAYS:
        return None
    hidden_mm = np.minimum(oval_mm, _hull_radii(radii_mm[seen, None] * _RAYS[seen]) + 1.5 * blur_mm)
    radii_mm = np.where(seen, radii_mm, hidden_mm.clip(0.1))

    cut_off = np.isnan(patch.at(center_mm + (oval_mm + blur_mm)[:, None] * _RAYS))
    around = _mean_between(profiles, along_mm, radii_mm + blur_mm, radii_mm + 2.5 * blur_mm)
    around = np.nan_to_num((around - background) / (core_level - background))
    around = _neighbor_means() @ (_neighbor_means() @ around)  # a thin vessel through a large lesion counts little
    return Lesion(
        center_mm=center_mm,
        radii_mm=radii_mm,
        level=float(level),
        background=float(background),
        seen=float(seen.mean()),
        beyond_image=float(cut_off.mean()),
        threaded=float(np.minimum.outer(around, around)[_opposite_rays()].max()),
        clutter=float(np.hypot(noise, np.std(outside[seen & clean]) / contrast)),
    )


def _edge_steps(unlike: np.ndarray, tolerance: float, blur_steps: np.ndarray, slack_steps: float) -> np.ndarray:
    """Where each ray changes fastest, near where it first stays more `unlike` the lesion than `tolerance`."""
    evidence = (1 - unlike / tolerance).clip(-1, 1).cumsum(1)
    has_left = np.maximum.accumulate(evidence, 1) - evidence > blur_steps[:, None]
    leaves = np.where(has_left.cumsum(1) > 0, -np.inf, evidence).argmax(1)
    past = np.arange(_STEPS - 1) - leaves[:, None]
    near = (past >= -blur_steps[:, None]) & (past <= 1.5 * blur_steps[:, None] + slack_steps)
    slopes = np.diff(unlike).clip(0) * near
    weights = (slopes - 0.6 * slopes.max(1, keepdims=True)).clip(0) + 1e-9 * near
    return weights @ np.arange(1, _STEPS) / weights.sum(1)


def _mean_between(profiles: np.ndarray, along_mm: np.ndarray, low_mm: np.ndarray, high_mm: np.ndarray) -> np.ndarray:
    """Of each ray; NaN where it has left the image, or its reach."""
    between = (along_mm >= low_mm[:, None]) & (along_mm <= high_mm[:, None])
    return np.where(between, profiles, 0).sum(1) / np.where(between.any(1), between.sum(1), np.nan)


def _recovery(patch: Patch, radii_mm: np.ndarray, core_mm: float) -> float:
    """The share of a ball's contrast that blur leaves at `core_mm` from its center."""
    steps = np.random.default_rng(0).standard_normal((len(_RAYS), 4, 3)) @ np.linalg.cholesky(patch.blur_mm2).T
    inside = np.linalg.norm(core_mm * _RAYS[:, None] + steps, axis=-1) < np.cbrt(np.mean(radii_mm**3))
    return max(float(inside.mean()), 0.6)


def _robust_oval(radii_mm: np.ndarray, trust: np.ndarray, tolerance_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The radii of an off-center oval through the rays by their `trust`, and the trusted rays that end near it."""
    x, y, z = _RAYS.T
    terms = np.stack([np.ones_like(x), x, y, z, x * y, y * z, z * x, (x * x - y * y) / 2, (3 * z * z - 1) / 3], 1)
    toward_a_ball = np.diag([0, *[0.1] * 3, *[1.0] * 5])  # decides the shape only where few rays do
    oval_mm = np.full(len(_RAYS), np.median(radii_mm[trust > 0]))
    for width in (1.5, 1, 0.7, 0.7):
        weighted = terms.T * (trust / (1 + ((radii_mm - oval_mm) / (width * tolerance_mm)) ** 4))
        oval_mm = terms @ np.linalg.solve(weighted @ terms + toward_a_ball, weighted @ radii_mm)
    return oval_mm, (trust > 0) & (np.abs(radii_mm - oval_mm) < tolerance_mm)


def _hull_radii(points_mm: np.ndarray) -> np.ndarray:
    """How far each ray runs within the convex hull of the points: a lesion on a wall ends at the wall."""
    faces = ConvexHull(np.vstack([points_mm, 0.1 * directions(8)]), qhull_options="QJ").equations
    return (-faces[:, 3] / np.maximum(_RAYS @ faces[:, :3].T, 1e-9)).min(1)


@cache
def _opposite_rays() -> np.ndarray:
    return _RAYS @ _RAYS.T < -0.6


@cache
def _neighbor_means() -> np.ndarray:
    weights = np.exp((_RAYS @ _RAYS.T - 1) / 0.15**2)
    return weights / weights.sum(1, keepdims=True)
