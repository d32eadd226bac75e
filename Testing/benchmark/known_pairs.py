"""From any one image, a pair whose true transform is known, and good and bad results on it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

import cascadewarp
from cascadewarp.anatomy.preparation import prepare
from cascadewarp.anatomy.study import Study
from cascadewarp.anatomy.task import GENERAL
from cascadewarp.correction.start import fit_points
from cascadewarp.files.conversion import to_image
from cascadewarp.recipes import films
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.itk_transform import to_transform
from cascadewarp.results.points import transformed
from cascadewarp.results.report import Report
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.fields import apply_affine, identity_points, inside, sample, squared_norm
from cascadewarp.tensors.filters import blur
from cascadewarp.tensors.raster import Raster
from cascadewarp.training.config import Motion
from cascadewarp.training.motion import local_motion_mm
from cascadewarp.training.randomness import chance, pick, smooth_noise, uniform

type Kind = Literal["any", "rigid", "cone beam"]

_CPU = torch.device("cpu")
_WINDOW_HU = -1000, 1000
_MOST_VOXELS = 1_200_000
_POINTS = 1500
_TISSUE_ABOVE = 0.05


@dataclass(frozen=True)
class KnownPair:
    fixed: sitk.Image
    moving: sitk.Image
    truth: Deformation
    points_mm: np.ndarray  # in the fixed image's tissue


def known_pair(source: Study, kind: Kind = "any") -> KnownPair:
    """Seeded by torch. A film is brought to a square of 384 mm, so that its errors compare with a volume's."""
    n, is_ct = source.dimension, source.hounsfield_offset is not None
    image = prepare(source, films.TASK if n == 2 else replace(GENERAL, ct_window_hu=_WINDOW_HU)).intensity
    image = image.at_spacing(1 if n == 2 else max(2, image.spacing_for(_MOST_VOXELS)))
    affine_mm, field = _motion(image, deforms=kind != "rigid" and chance(0.8))
    to_cube = to_tensor(np.linalg.solve(image.cube_to_lps_mm, affine_mm @ image.cube_to_lps_mm))[None]
    places = apply_affine(to_cube, identity_points(image.shape, _CPU) + field.resized(image.shape).values)
    # The source's own noise would be a perfect texture to match.
    values = blur(image.values, round(uniform(0.3, 0.8), 1))
    bent = sample(values, places) * inside(places)

    strength, contrast = (
        uniform(0, 1),
        pick(["same"] * 7 + ["other"] * 2 + ["uptake"]) if n == 3 and kind == "any" else "same",
    )
    fixed = _as_scanned(image.with_values(bent), strength, is_ct)
    other = values if contrast == "same" else _other_contrast(values, contrast == "uptake")
    moving = _as_scanned(image.with_values(other), strength, is_ct and contrast == "same")
    if n == 3 and is_ct and contrast == "same" and (kind == "cone beam" or chance(0.3)):
        fixed, moving = (_cone_beam(fixed), moving) if chance(0.5) else (fixed, _cone_beam(moving))
    fixed, moving = _cut(fixed), _cut(moving)

    grid = image.with_values(blur(bent, 1)).sampled_on(fixed)
    tissue = (grid.values > _TISSUE_ABOVE) & (blur(fixed.values, 1) > _TISSUE_ABOVE / 2)
    centers = to_array(identity_points(grid.shape, _CPU)[0][:, tissue[0, 0]]).T
    points_mm = transformed(grid.cube_to_lps_mm, centers[torch.randint(len(centers), (_POINTS,)).tolist()])
    images = _stored(fixed, is_ct), _stored(moving, is_ct and contrast == "same")
    return KnownPair(*images, Deformation(affine_mm, field, *images), points_mm)


def results_on(pair: KnownPair, fixed: Study, moving: Study) -> Iterator[tuple[str, Deformation, Report]]:
    """By kind: the engine's own, one that it was led to get wrong, and the truth spoiled in two ways."""
    own = cascadewarp.register(fixed, moving, patients="same")
    yield "default", own.deformation, own.report

    n, center_mm = fixed.dimension, pair.points_mm.mean(0)
    best_rigid = fit_points(pair.points_mm, pair.truth.carry_points(pair.points_mm, "moving"))
    wrong = best_rigid @ random_rigid_mm(center_mm, uniform(0, 25), uniform(8, 35))
    misled: dict[str, Any] = {"start": to_transform(wrong, None), "task": "general" if n == 3 else "auto"}
    fast: dict[str, Any] = {"quality": "fast"}
    kind, choices = pick([("wrong start", misled)] * 3 + [("fast", fast)])
    result = cascadewarp.register(fixed, moving, patients="same", **choices)
    yield kind, result.deformation, result.report

    slip = random_rigid_mm(center_mm, 0.5 * (size_mm := 8 * uniform(0, 1) ** 2), size_mm)
    yield "rigid", replace(own.deformation, affine_mm=best_rigid @ slip, field=None), own.report

    field = pair.truth.field
    assert field is not None
    patches = (smooth_noise(1, field.shape, 90 / field.voxel_mm, _CPU) - uniform(-0.5, 1)).clamp(0, 1.5)
    errors_mm = smooth_noise(n, field.shape, 60 / field.voxel_mm, _CPU) * (patches * uniform(2, 10) + uniform(0, 1))
    spoiled = field.with_values(blur(field.values, round(uniform(0, 2), 1)) + errors_mm / _half_extent_mm(field))
    yield "spoiled", replace(own.deformation, affine_mm=pair.truth.affine_mm, field=spoiled), own.report


def _half_extent_mm(raster: Raster) -> Tensor:
    return to_tensor(raster.extent_mm[::-1] / 2).view(1, -1, *[1] * raster.dimension)


def random_rigid_mm(center_mm: np.ndarray, turn_deg: float, shift_mm: float) -> np.ndarray:
    n = len(center_mm)
    turn, shift = torch.randn(n, n).triu(1), torch.randn(n)
    matrix = np.eye(n + 1)
    matrix[:n, :n] = to_array(torch.matrix_exp((turn - turn.T).double() / turn.norm() * math.radians(turn_deg)))
    matrix[:n, n] = center_mm - matrix[:n, :n] @ center_mm + to_array(shift / shift.norm()) * shift_mm
    return matrix


def _motion(image: Raster, deforms: bool) -> tuple[np.ndarray, Raster]:
    """A new pose, and if it `deforms` also a bend, sliding and contraction."""
    grid = image.at_spacing(4)
    offsets_mm = identity_points(grid.shape, _CPU) * _half_extent_mm(grid)
    bend_mm = smooth_noise(grid.dimension, grid.shape, uniform(70, 140) / 4, _CPU) * uniform(0.5, 6)
    local_mm = local_motion_mm(offsets_mm, 4, Motion(sliding_mm=24, contraction=0.5, ripple_mm=1))
    field = grid.with_values((bend_mm + local_mm) / _half_extent_mm(grid) * deforms)
    return random_rigid_mm(image.cube_to_lps_mm[:-1, -1], uniform(0, 6), uniform(0, 10)), field


def _other_contrast(values: Tensor, is_uptake: bool) -> Tensor:
    """Each band of intensity, of about an eighth of the tissue, gets a brightness of its own."""
    tissue = to_array(values[values > _TISSUE_ABOVE])
    bands = [0, _TISSUE_ABOVE, *np.percentile(tissue[::7], np.linspace(8, 98, 6))]
    tones = [0, 0, *(uniform(0.3, 1) ** (3 if is_uptake else 1) for _ in bands[2:])]
    remapped = to_tensor(np.interp(to_array(blur(values, 0.7)), bands, tones))
    return blur(remapped, 2.0 if is_uptake else 0.5)


def _as_scanned(image: Raster, strength: float, is_ct: bool) -> Raster:
    """On another day: with tissue that has changed, things that have no counterpart, noise and thick slices."""
    values, n = image.values, image.dimension
    tissue = (blur(values, 1.5) > _TISSUE_ABOVE).float()

    def blobs(size_mm: float) -> Tensor:
        return smooth_noise(1, image.shape, size_mm / image.voxel_mm, _CPU)

    gain = 0.25 if is_ct else 0.5 if n == 2 else 1  # soft tissue spans little of a CT's range
    changed = (blobs(80) + uniform(-0.5, 1)).clamp(0, 1) * tissue
    values = values + changed * gain * strength * (0.06 * blobs(uniform(5, 10)) + 0.08 * blobs(uniform(15, 30)))
    if chance(0.5):
        patches = (6 * (blobs(uniform(25, 60)) - uniform(1.5, 2.5))).clamp(0, 1) * tissue
        values = values.lerp(torch.full_like(values, max(0, uniform(-0.5, 0.8))), patches * (1 if n == 3 else 0.4))
    if not is_ct:
        values = (values * (0.15 * strength * blobs(150)).exp()).clamp(min=0) ** math.exp(uniform(-0.3, 0.3))
    shape = list(image.shape)
    if n == 3 and chance(0.5):
        axis = 0 if chance(0.8) else pick([1, 2])
        shape[axis] = max(8, min(shape[axis], round(image.extent_mm[axis] / uniform(2.5, 7))))
    scanned = image.with_values(values).resized(shape)
    noise = gain * uniform(0.005, 0.02 + 0.05 * strength) * torch.randn_like(scanned.values)
    return scanned.with_values((scanned.values + noise).abs())


def _cone_beam(image: Raster) -> Raster:
    """A round field of view, shading and streaks."""
    offsets_mm = identity_points(image.shape, _CPU) * _half_extent_mm(image)
    seen = squared_norm(offsets_mm[:, :2]).sqrt() < uniform(90, 140)
    shading = 0.06 * smooth_noise(1, image.shape, 100 / image.voxel_mm, _CPU)
    streaks = sum(uniform(0.005, 0.03) * smooth_noise(1, image.shape, size, _CPU) for size in (2, 4))
    soft = image.values.clamp(0.42, 0.6)
    faded = image.values + uniform(0, 0.7) * (0.5 - soft)  # scatter takes the contrast out of soft tissue
    return image.with_values(blur(faded.clamp(min=0) * (1 + shading) + streaks * (image.values > 0.2), 0.7) * seen)


def _cut(image: Raster) -> Raster:
    if not chance(0.3):
        return image
    box, axis = [slice(0, size) for size in image.shape], 0 if chance(0.7) else pick(range(image.dimension))
    kept = max(8, round(image.shape[axis] * uniform(0.55 if image.dimension == 3 else 0.8, 0.95)))
    start = round(uniform(0, max(0, image.shape[axis] - kept)))
    box[axis] = slice(start, start + kept)
    return image.cropped(box)


def _stored(image: Raster, is_ct: bool) -> sitk.Image:
    low, high = _WINDOW_HU if is_ct else (0, 1000)
    return sitk.Cast(to_image(image.with_values(low + (high - low) * image.values)), sitk.sitkInt16)
