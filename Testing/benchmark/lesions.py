"""Plants solid lesions in real scans, moves and registers them, and measures how well their volumes are found."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import SimpleITK as sitk
import typer
from scipy import ndimage
from typer import Argument, Option

import cascadewarp
from cascadewarp.files.segments import Segment
from cascadewarp.results.follow_up.course import Visit, follow_lesion
from cascadewarp.results.follow_up.page import strip
from cascadewarp.results.resampling import image_like
from Testing.engine.measures import known_warp
from Testing.engine.planting import planted

type Organ = Literal["lung", "liver", "brain"]
type Planted = tuple[str, np.ndarray, Segment, np.ndarray]

_LABELS = {"lung": [1], "liver": [1], "brain": [1, 2, 20, 21]}  # the brain's are its white matter and cortex
_SITES = {"lung": ("free", "on the wall", "on a vessel"), "liver": ("free",), "brain": ("free",)}
_DIAMETERS_MM = 6, 30
_PER_PAIR, _GROWING = 9, 6  # the others are gone in the second scan


def measure_lesions(
    organ: Organ,
    files: Annotated[list[Path], Argument(help="Each scan, followed by the labels of its organ.", exists=True)],
    pairs: Annotated[int, Option(help="For each scan.")] = 2,
    seed: int = 0,
    pictures: Annotated[Path | None, Option(help="A folder for the strips of those over 15 % off.")] = None,
) -> None:
    """Print a Markdown row for each site and way of marking."""
    rng, errors = np.random.default_rng(seed), defaultdict(list)
    gone, cut_off = Counter[str](), Counter[str]()
    for scan_file, labels_file in zip(files[::2], files[1::2], strict=True):
        scan = sitk.ReadImage(scan_file, sitk.sitkFloat32)
        inside = np.isin(sitk.GetArrayFromImage(sitk.ReadImage(labels_file)), _LABELS[organ])
        depth_mm = ndimage.distance_transform_edt(np.pad(inside, 1), scan.GetSpacing()[::-1])[1:-1, 1:-1, 1:-1]
        for _ in range(pairs):
            first, second, lesions = _pair(scan, inside, depth_mm, organ, rng)
            result = cascadewarp.register(first, second)
            visits = [Visit(first), Visit(second, deformation=result.deformation)]
            rows = result.scored([segment for _, _, segment, _ in lesions]).report["volume_change"]
            for (site, center_mm, segment, diameters_mm), row in zip(lesions, rows):
                true_ml = np.pi / 6000 * diameters_mm**3
                click_mm = center_mm + rng.normal(0, diameters_mm[0] / 10, 3)
                course = follow_lesion(visits, segment.title, {0: click_mm})
                findings = course.findings
                if not true_ml[1]:
                    gone[findings[1].status] += 1
                    continue
                errors[site, "one outline"].append((row["moving_ml"] or np.nan) / true_ml[1] - 1)
                errors[site, "one click"] += [
                    (each.volume_ml or np.nan) / ml - 1 for each, ml in zip(findings, true_ml)
                ]
                last = *errors[site, "one click"][-2:], errors[site, "one outline"][-1]
                if pictures and not np.abs(last).max() <= 0.15:
                    pictures.mkdir(parents=True, exist_ok=True)
                    strip(course).save(pictures / f"{'_'.join(f'{error:+.2f}' for error in last)}.png")
                if findings[0].volume_ml:
                    ending = replace(visits[1], image=_cut_at(second, result.deformation, center_mm))
                    cut_off[follow_lesion([visits[0], ending], "", {0: click_mm}).findings[1].status] += 1
                gone["though it is not"] += findings[1].status == "gone" or row["moving_ml"] == 0
    print("| Site | From | Volumes | Within 15 % | Farther off | Left empty | Worst |\n" + "| --- " * 7 + "|")
    for (site, way), found in sorted(errors.items()):
        sizes = np.abs(found)
        counts = len(sizes), (sizes <= 0.15).sum(), (sizes > 0.15).sum(), np.isnan(sizes).sum()
        print(f"| {organ}, {site} | {way} | {' | '.join(map(str, counts))} | {np.nanmax(sizes):.0%} |")
    print("Of those that are gone:", dict(gone))
    print("Of those that the second scan cuts in half:", dict(cut_off))


def _cut_at(moving: sitk.Image, deformation: cascadewarp.Deformation, fixed_mm: np.ndarray) -> sitk.Image:
    """The slices up to the one that holds a point of the fixed image."""
    point_mm = deformation.carry_points(fixed_mm[None], "moving")[0]
    return moving[:, :, : moving.TransformPhysicalPointToIndex(point_mm.tolist())[2] + 1]


def _pair(
    scan: sitk.Image, inside: np.ndarray, depth_mm: np.ndarray, organ: Organ, rng: np.random.Generator
) -> tuple[sitk.Image, sitk.Image, list[Planted]]:
    """Two visits, and for each lesion its site, its center and outline at the first, and its two diameters."""
    values = sitk.GetArrayFromImage(scan)
    steps = np.abs(np.diff(values))
    tissue, noise = np.median(values[inside]), np.median(steps[inside[..., 1:]])
    warp = known_warp(scan, 0.01 if organ == "brain" else 3, rng.integers(1000))
    back = sitk.InvertDisplacementField(
        sitk.TransformToDisplacementField(warp, sitk.sitkVectorFloat64, *_geometry(sitk.Shrink(scan, [4] * 3)))
    )
    back = sitk.DisplacementFieldTransform(back)
    first, second, lesions = scan, sitk.Resample(scan, warp, sitk.sitkLinear, float(values.min())), list[Planted]()
    second = image_like(
        sitk.GetArrayFromImage(second) + rng.normal(0, noise / 2, values.shape).astype(np.float32), scan
    )
    for _ in range(10 * _PER_PAIR):
        site = _SITES[organ][len(lesions) % len(_SITES[organ])]
        diameters_mm = np.exp(rng.uniform(*np.log(_DIAMETERS_MM)) + np.array([0, rng.uniform(-0.5, 0.5)]))
        diameters_mm = diameters_mm.clip(*_DIAMETERS_MM)
        radius_mm = diameters_mm.max() / 2
        suits = depth_mm > radius_mm + 1.5
        if site == "on the wall":
            suits = np.abs(depth_mm - radius_mm) < 1.5
        elif site == "on a vessel":
            suits &= values > -400
        if len(lesions) == _PER_PAIR or not suits.any():
            continue
        index = rng.choice(np.argwhere(suits)) + rng.uniform(-0.5, 0.5, 3)
        center_mm = np.array(scan.TransformContinuousIndexToPhysicalPoint(index[::-1].tolist()))
        if any(np.linalg.norm(center_mm - other) < radius_mm + sizes.max() / 2 + 12 for _, other, _, sizes in lesions):
            continue
        value = {"lung": 30, "liver": tissue - rng.uniform(40, 70), "brain": tissue * rng.choice([0.45, 1.5, 1.8])}[
            organ
        ]
        shapes = rng.integers(1, 10**6, 2)
        first, outline = planted(first, center_mm, diameters_mm[0], value, shapes[0], noise)
        if len(lesions) >= _GROWING:
            diameters_mm[1] = 0
        else:
            second = planted(second, back.TransformPoint(center_mm.tolist()), diameters_mm[1], value, shapes[1], noise)[
                0
            ]
        lesions.append((site, center_mm, Segment(outline, 1, f"Lesion {len(lesions) + 1}"), diameters_mm))
    return first, second, lesions


def _geometry(image: sitk.Image) -> tuple[tuple[float, ...], ...]:
    return image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()


if __name__ == "__main__":
    typer.run(measure_lesions)
