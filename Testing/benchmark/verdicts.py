"""Makes good pairs hard until some alignments fail, and counts the verdicts that those get."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
import SimpleITK as sitk
import typer
from scipy.spatial.transform import Rotation
from typer import Argument, Option

import cascadewarp
from cascadewarp.files.conversion import cube_to_lps_mm
from cascadewarp.files.intensity import background_value
from cascadewarp.files.reading import read_overlay
from cascadewarp.files.tables import read_file_table
from cascadewarp.results.points import voxel_centers_mm, within
from Testing.benchmark.scoring import FILM_SIDE_MM, moved
from Testing.benchmark.timing import read_pair

_TURN_DEG = (15, 180)
_KEPT_SHARE = (0.3, 0.8)
_POINTS = 1000
_OUTCOMES = {"Within 10 mm": 10, "10 to 20 mm off": 20, "Over 20 mm off": np.inf}
_VERDICTS = ("ok", "check", "failed")


def count_verdicts(
    table: Annotated[Path, Argument(help="Pairs with labels.", exists=True, dir_okay=False)],
    trials: Annotated[int, Option(help="For each pair.", min=1)] = 4,
    seed: int = 0,
    turns: Annotated[bool, Option(help="Without them, images are only cut.")] = True,
) -> None:
    """Print a Markdown row for each outcome: how far labeled points land from where the intact pair puts them."""
    rng, counts = np.random.default_rng(seed), Counter[tuple[str, str]]()
    for row in (row for row in read_file_table(table) if "fixed_labels" in row):
        fixed, moving = read_pair(row)
        labels = read_overlay(row["fixed_labels"], fixed, "labels")
        points_mm = voxel_centers_mm(labels, rng.choice(np.argwhere(sitk.GetArrayViewFromImage(labels)), _POINTS))
        truth_mm = moved(cascadewarp.register(fixed, moving).transform, points_mm)
        longer_side = max(np.multiply(moving.GetSize(), moving.GetSpacing()))
        to_mm = FILM_SIDE_MM / longer_side if moving.GetDimension() == 2 else 1
        for _ in range(trials):
            hard_fixed, hard_moving, turn = _made_hard(fixed, moving, rng, turns)
            targets_mm = moved(turn, truth_mm)
            shared = within(hard_fixed, points_mm) & within(hard_moving, targets_mm)
            result = cascadewarp.register(hard_fixed, hard_moving)
            errors = np.linalg.norm(moved(result.transform, points_mm) - targets_mm, axis=1)[shared]
            error_mm = to_mm * errors.mean() if shared.any() else np.inf
            outcome = next(name for name, limit_mm in _OUTCOMES.items() if error_mm <= limit_mm)
            counts[outcome, result.report["verdict"]] += 1
    print("| Outcome |", *(f"`{verdict}` |" for verdict in _VERDICTS), "\n" + "| --- " * 4 + "|")
    for outcome in _OUTCOMES:
        print(f"| {outcome} |", *(f"{counts[outcome, verdict]} |" for verdict in _VERDICTS))


def _made_hard(
    fixed: sitk.Image, moving: sitk.Image, rng: np.random.Generator, turns: bool
) -> tuple[sitk.Image, sitk.Image, sitk.Transform]:
    """With the moving image turned, or either or both cut short; and where that takes the moving image's points."""
    n, way = fixed.GetDimension(), rng.choice(["turn"] * turns + ["fixed", "moving", "both"])
    if way == "turn":
        return fixed, *_turned(moving, rng)
    axis = int(rng.integers(n))
    fixed = _cut(fixed, axis, rng) if way != "moving" else fixed
    moving = _cut(moving, axis, rng) if way != "fixed" else moving
    return fixed, moving, sitk.AffineTransform(n)


def _turned(image: sitk.Image, rng: np.random.Generator) -> tuple[sitk.Image, sitk.Transform]:
    n = image.GetDimension()
    axis = rng.normal(size=3) * (1 if n == 3 else np.array([0, 0, 1]))
    angle_deg = np.exp(rng.uniform(*np.log(_TURN_DEG)))
    matrix = Rotation.from_rotvec(angle_deg * axis / np.linalg.norm(axis), degrees=True).as_matrix()[:n, :n]
    turn = sitk.AffineTransform(matrix.ravel().tolist(), [0] * n, cube_to_lps_mm(image)[:-1, -1].tolist())
    return sitk.Resample(image, turn.GetInverse(), sitk.sitkLinear, background_value(image)), turn


def _cut(image: sitk.Image, axis: int, rng: np.random.Generator) -> sitk.Image:
    kept = round(rng.uniform(*_KEPT_SHARE) * image.GetSize()[axis])
    return image[(slice(None),) * axis + (slice(kept) if rng.integers(2) else slice(-kept, None), ...)]


if __name__ == "__main__":
    typer.run(count_verdicts)
