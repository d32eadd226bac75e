"""Plants nodules in the lungs of real pairs, and measures how much of each the subtraction keeps."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
import SimpleITK as sitk
import typer
from scipy import ndimage
from typer import Argument, Option

import cascadewarp
from cascadewarp.files.reading import read_image, read_overlay
from cascadewarp.files.tables import read_file_table
from cascadewarp.results.result import Result
from Testing.benchmark.scoring import FILM_SIDE_MM

_DIAMETERS_MM = (5, 10, 15, 20)
_PROFILES = {  # of the distance from the center, in radii
    "solid": lambda distance: distance <= 1,
    "rounded": lambda distance: np.sqrt(np.maximum(1 - distance**2, 0)),
    "hazy": lambda distance: 0.5**distance**2,
}


def plant_nodules(
    table: Annotated[Path, Argument(help="Pairs with lung labels.", exists=True, dir_okay=False)],
    contrast: Annotated[float, Option(help="At a nodule's center, in the images' units.")],
    moving: Annotated[bool, Option(help="Plant them in the moving image.")] = False,
    gamma: Annotated[float, Option(help="Another exposure of the film that gets no nodule.")] = 1,
    seed: int = 0,
) -> None:
    """Print a Markdown row for each profile."""
    rng = np.random.default_rng(seed)
    side, other = ("moving", "fixed") if moving else ("fixed", "moving")
    kept: dict[str, list[tuple[float, float]]] = {profile: [] for profile in _PROFILES}
    for row in (row for row in read_file_table(table) if f"{side}_labels" in row):
        images = {name: sitk.Cast(read_image(row[name], name), sitk.sitkFloat32) for name in (side, other)}
        if gamma != 1:
            images[other] = 200 * sitk.RescaleIntensity(images[other], 0, 1) ** gamma
        image, plain = images[side], cascadewarp.register(images["fixed"], images["moving"])
        film_mm = (FILM_SIDE_MM / max(image.GetSize()),) * 2
        spacing_mm = film_mm if image.GetDimension() == 2 else image.GetSpacing()[::-1]
        labels = read_overlay(row[f"{side}_labels"], image, "labels")
        lungs = sitk.GetArrayFromImage(sitk.Resample(labels, image, interpolator=sitk.sitkNearestNeighbor)) > 0
        depth_mm = ndimage.distance_transform_edt(lungs, spacing_mm)
        for profile, diameter_mm in product(_PROFILES, _DIAMETERS_MM):
            center = rng.choice(np.argwhere(depth_mm > diameter_mm / 2 + 2))
            offsets_mm = (np.moveaxis(np.indices(lungs.shape), 0, -1) - center) * spacing_mm
            nodule = contrast * _PROFILES[profile](np.linalg.norm(offsets_mm, axis=-1) / (diameter_mm / 2))
            planted = sitk.GetImageFromArray((sitk.GetArrayViewFromImage(image) + nodule).astype(np.float32))
            planted.CopyInformation(image)
            if shares_kept := _kept(plain, *((plain.fixed, planted) if moving else (planted, plain.moving))):
                kept[profile].append(shares_kept)
    print("| Nodule | Kept | Median contrast | Lowest contrast | Diameter |\n" + "| --- " * 5 + "|")
    for profile, shares in kept.items():
        contrasts, diameters = np.transpose(shares)
        count = ((contrasts >= 0.8) & (np.abs(diameters - 1) <= 0.2)).sum()
        print(
            f"| {profile} | {count} of {len(shares)} | {np.median(contrasts):.0%} | {contrasts.min():.0%} |",
            f"{diameters.min():.0%} to {diameters.max():.0%} |",
        )


def _kept(plain: Result, fixed: sitk.Image, moving: sitk.Image) -> tuple[float, float] | None:
    """Contrast and diameter in the subtraction, as shares of those under the transform that never saw the nodule."""
    ideal, found = (
        _subtraction(result) - _subtraction(plain)
        for result in (replace(plain, fixed=fixed, moving=moving), cascadewarp.register(fixed, moving))
    )
    peak = ideal.flat[np.abs(ideal).argmax()]
    if not peak:  # outside the overlap, where the subtraction is blank
        return None
    core = ideal / peak > 0.5
    contrast = found[core].mean() / ideal[core].mean()
    nearby = ndimage.binary_dilation(core, iterations=round(core.sum() ** (1 / core.ndim) / 2))
    return contrast, ((found[nearby] / peak > contrast / 2).sum() / core.sum()) ** (1 / core.ndim)


def _subtraction(result: Result) -> np.ndarray:
    assert result.subtraction is not None
    return sitk.GetArrayFromImage(result.subtraction)


typer.run(plant_nodules)
