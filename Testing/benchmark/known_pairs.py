"""From any one image, a pair whose true transform is known, and good and bad results on it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import SimpleITK as sitk
import torch

import cascadewarp
from cascadewarp.anatomy.preparation import prepare
from cascadewarp.anatomy.region import is_head
from cascadewarp.anatomy.study import Study
from cascadewarp.anatomy.task import GENERAL
from cascadewarp.correction.start import fit_points
from cascadewarp.files.conversion import cube_to_lps_mm, to_image
from cascadewarp.recipes import films
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.itk_transform import to_transform
from cascadewarp.results.points import transformed, values_at, within
from cascadewarp.results.report import Report
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.fields import apply_affine, identity_points, inside, sample
from cascadewarp.tensors.filters import blur
from cascadewarp.tensors.jacobian import jacobian_determinant
from cascadewarp.tensors.raster import Raster
from cascadewarp.training.randomness import chance, pick, uniform
from Testing.benchmark import known_scans
from Testing.benchmark.known_motion import (
    TISSUE_ABOVE,
    blobs,
    deformation_mm,
    find_trunk,
    half_extent_mm,
    raised_shoulders_mm,
    random_rigid_mm,
)

type Scanner = Literal["contrast", "uptake", "cone beam"]  # of one image; the last two need a CT

_CPU = torch.device("cpu")
_WINDOW_HU = -1000, 1000
_MOST_VOXELS = 1_500_000
_POINTS = 1500


@dataclass(frozen=True)
class KnownPair:
    fixed: sitk.Image
    moving: sitk.Image
    truth: Deformation
    points_mm: np.ndarray  # in the fixed image's tissue, where both images have a view
    traits: list[str]  # what sets the two apart


def known_pair(source: Study, hard: bool = False, scanner: Scanner | None = None) -> KnownPair:
    """Seeded by torch. A `hard` pair is as an archive may hold it: cut far, and with headers that say nothing."""
    n, is_ct = source.dimension, source.hounsfield_offset is not None
    is_skull = n == 3 and is_head(source, _CPU)
    image = _plain(source, zoom=1 if is_skull or n == 2 else uniform(0.8, 1))
    trunk = find_trunk(image, is_ct) if n == 3 and not is_skull else None
    traits = _traits(n, is_ct, is_skull, trunk is not None, hard, scanner)
    if "featureless" in traits:
        patch = known_scans.lump(image, uniform(25, 50)) * (image.values > TISSUE_ABOVE)
        image = image.with_values(image.values.lerp(image.blurred(20).values, patch))

    affine_mm = random_rigid_mm(image.cube_to_lps_mm[:-1, -1], uniform(0, 10 if is_skull else 5), uniform(0, 10))
    if "same session" in traits:
        affine_mm = np.eye(n + 1)
    field_mm = torch.zeros(1, n, *image.shape) if "rigid" in traits else deformation_mm(image, trunk)
    if "arms" in traits:
        field_mm += raised_shoulders_mm(image)
    field = image.with_values(field_mm / half_extent_mm(image))
    bent, seen = _bent(image, affine_mm, field, is_ct)
    tissue = image.with_values(seen * (blur(bent.values, 1) > TISSUE_ABOVE))

    fixed, moving = _as_delivered(bent, image, traits, is_ct)
    if "table" in traits:
        shift = np.eye(4)
        shift[:3, 3] = uniform(-30, 30), uniform(-80, 80), uniform(-400, 400)
        moving, affine_mm = Raster(moving.values, shift @ moving.cube_to_lps_mm), shift @ affine_mm
    stays_ct = is_ct and not {"contrast", "uptake"} & {*traits}
    images = _stored(fixed, is_ct), _stored(moving, stays_ct)
    truth = Deformation(affine_mm, None if "rigid" in traits else field, *images)

    points_mm = transformed(fixed.cube_to_lps_mm, to_array(2 * torch.rand(20 * _POINTS, n).double() - 1))
    targets_mm = truth.carry_points(points_mm, "moving")
    shown = (values_at(tissue, points_mm)[:, 0] > 0.99) & within(to_image(tissue), points_mm)
    shown &= within(images[1], targets_mm)
    if "cone beam" in traits:
        shown &= (values_at(fixed, points_mm) * values_at(moving, targets_mm))[:, 0] > 0
    return KnownPair(*images, truth, points_mm[shown][:_POINTS], traits)


def results_on(pair: KnownPair, fixed: Study, moving: Study) -> Iterator[tuple[str, Deformation, Report]]:
    """By kind: the engine's own, sometimes one that it was led to get wrong, rigid ones, and its own spoiled."""
    own = cascadewarp.register(fixed, moving, patients="same")
    yield "default", own.deformation, own.report

    n, center_mm = fixed.dimension, pair.points_mm.mean(0)
    targets_mm = pair.truth.carry_points(pair.points_mm, "moving")
    best_rigid = fit_points(pair.points_mm, targets_mm)
    if chance(0.3):
        start = wrong_start(pair.fixed, best_rigid, center_mm)
        misled = cascadewarp.register(fixed, moving, patients="same", start=start, task="general" if n == 3 else "auto")
        yield "wrong start", misled.deformation, misled.report

    slip = random_rigid_mm(center_mm, 0.5 * (size_mm := 15 * uniform(0, 1) ** 2), size_mm)
    yield "rigid", replace(own.deformation, affine_mm=best_rigid @ slip, field=None), own.report

    if pair.truth.field and n == 3:
        at_rest = rigid_at_rest(pair.points_mm, targets_mm)
        yield "at rest", replace(own.deformation, affine_mm=at_rest, field=None), own.report

    if field := own.deformation.field:
        patches = (blobs(field, 90) - uniform(-0.5, 1)).clamp(0, 1.5)
        errors_mm = blobs(field, uniform(60, 150), n) * patches * uniform(2, 10)
        spoiled = field.with_values(blur(field.values, pick([0, 0, 2, 4])) + errors_mm / half_extent_mm(field))
        yield "spoiled", replace(own.deformation, field=spoiled), own.report


def rigid_at_rest(fixed_mm: np.ndarray, moving_mm: np.ndarray) -> np.ndarray:
    """The rigid motion of the third that follows one best, as a fit locks onto a body wall and leaves the lungs."""
    kept = np.ones(len(fixed_mm), bool)
    for _ in range(15):
        motion = fit_points(fixed_mm[kept], moving_mm[kept])
        misses_mm = np.linalg.norm(transformed(motion, fixed_mm) - moving_mm, axis=1)
        kept = misses_mm < np.percentile(misses_mm, 33)
    return motion


def wrong_start(fixed: sitk.Image, right_mm: np.ndarray, center_mm: np.ndarray) -> sitk.Transform:
    """10 to 40 mm and up to 20° off, and slightly bent, since a linear start would first be aligned."""
    n = fixed.GetDimension()
    bend = Raster(0.005 * torch.randn(1, n, *[4] * n), cube_to_lps_mm(fixed))
    return to_transform(right_mm @ random_rigid_mm(center_mm, uniform(0, 20), uniform(10, 40)), bend.padded([1] * n))


def _plain(source: Study, zoom: float) -> Raster:
    """A film is brought to a square of 384 mm, so that its errors compare with a volume's."""
    if source.dimension == 2:
        return prepare(source, films.TASK).intensity.at_spacing(1)
    image = prepare(source, replace(GENERAL, ct_window_hu=_WINDOW_HU)).intensity
    image = Raster(image.values, np.diag([zoom, zoom, zoom, 1]) @ image.cube_to_lps_mm)
    spacing_mm = max(0.85 * float((image.extent_mm / image.shape).min()), image.spacing_for(_MOST_VOXELS))
    return image.at_spacing(spacing_mm)


def _traits(
    dimension: int, is_ct: bool, is_skull: bool, is_trunk: bool, hard: bool, scanner: Scanner | None
) -> list[str]:
    shares = {"rigid": 1 if is_skull else 0.12, "featureless": 0.2, "cut": 0.3}
    traits: list[str] = []
    if dimension == 3:
        shares |= {"thick": 0.55, "resection": 0.2, "phase": 0.4 * is_ct, "table": 1 if hard else 0.3}
        shares |= {"cut far": 0.75 * hard, "arms": is_trunk * (0.4 if hard else 0.08)}
        others = ["contrast"] * 3 + ["uptake", "uptake", "cone beam", "cone beam", "cone beam"] * is_ct
        other: str = scanner or pick([*others, *[""] * 14])
        traits = [other] if other else []
        shares["rigid"] = 0.6 if other == "uptake" else shares["rigid"]
    traits += [trait for trait, share in shares.items() if chance(share)]
    if "rigid" in traits:
        return [trait for trait in traits if trait != "arms"]
    return traits + ["same session"] * (not {"table", "arms"} & {*traits} and chance(0.5))


def _bent(image: Raster, affine_mm: np.ndarray, field: Raster, is_ct: bool) -> tuple[Raster, torch.Tensor]:
    """And where that shows the source. Beyond it the edge goes on, since a body does not end with its scan."""
    to_cube = to_tensor(np.linalg.solve(image.cube_to_lps_mm, affine_mm @ image.cube_to_lps_mm))[None]
    places = apply_affine(to_cube, identity_points(image.shape, _CPU) + field.values)
    values = sample(image.values, places)
    if is_ct:  # a lung keeps its mass
        ratios = blur(jacobian_determinant(field.values).clamp(0.6, 1.6), 2)
        values = values.lerp(values * ratios, (1 - values / 0.4).clamp(0, 1))
    return image.with_values(values), inside(places)


def _as_delivered(fixed: Raster, moving: Raster, traits: list[str], is_ct: bool) -> tuple[Raster, Raster]:
    # The source's own noise would be a perfect texture to match.
    sigma_voxels, strength = pick([0.4, 0.6, 0.8]), uniform(0, 1) ** 1.5
    scans = [scan.with_values(blur(scan.values, sigma_voxels)) for scan in (fixed, moving)]
    for trait, change in (
        ("phase", known_scans.other_phase),
        ("resection", lambda scan: known_scans.resected(scan, is_ct)),
        ("arms", lambda scan: known_scans.with_arms(scan, is_ct)),
    ):
        if trait in traits:
            side = pick([0, 1])
            scans[side] = change(scans[side])
    if "contrast" in traits:
        scans[1] = known_scans.other_contrast(scans[1])
    pet = known_scans.uptake(scans[1]) if "uptake" in traits else None
    kinds = is_ct, is_ct and "contrast" not in traits
    scans = [known_scans.as_scanned(scan, strength, kind) for scan, kind in zip(scans, kinds)]
    if "cone beam" in traits:
        side = pick([0, 1])
        scans[side] = known_scans.cone_beam(scans[side])
    if "thick" in traits:
        slices = 0 if is_ct or chance(0.6) else pick([1, 2]), uniform(3, 7), pick([0, 0, 0, 5])
        for side in pick([[0], [1], [0, 1], [0, 1]]):
            scans[side] = known_scans.resampled(scans[side], slices[0], slices[1], max(1, slices[2]))
    scans[1] = pet or scans[1]
    if "cut" in traits or "cut far" in traits:
        least_share = 0.3 if "cut far" in traits else 0.6 if fixed.dimension == 3 else 0.8
        for side in pick([[0], [1], [0, 1]]):
            scans[side] = known_scans.cut(scans[side], least_share)
    return scans[0], scans[1]


def _stored(image: Raster, is_ct: bool) -> sitk.Image:
    low, high = _WINDOW_HU if is_ct else (0, 1000)
    return sitk.Cast(to_image(image.with_values(low + (high - low) * image.values)), sitk.sitkInt16)
