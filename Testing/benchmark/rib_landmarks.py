"""Makes a training table from which CABN learns what the full registration of films finds, rib for rib."""

import csv
from pathlib import Path
from typing import Annotated

import numpy as np
import SimpleITK as sitk
import typer
from typer import Argument, Option

import cascadewarp
from cascadewarp.files.tables import read_file_table
from cascadewarp.results.result import Result

_POINTS = 400
_LEAST_READABLE_SHARE = 0.85  # of the lungs; below it, the wrong ribs have often been matched


def write_rib_landmarks(
    table: Annotated[Path, Argument(help="Follow-up pairs of chest films.", exists=True, dir_okay=False)],
    folder: Annotated[Path, Argument(help="A new folder, for pairs.csv and the landmarks.")],
    every: Annotated[int, Option(help="Register one row in so many. The others are copied without landmarks.")] = 1,
) -> None:
    folder.mkdir(parents=True)
    rng, lines = np.random.default_rng(0), [["fixed", "moving", "fixed_landmarks", "moving_landmarks"]]
    for number, row in enumerate(read_file_table(table)):
        names = ["", ""]
        result = None if number % every else cascadewarp.register(row["fixed"], row["moving"], patients="same")
        if result and (points_mm := _readable_points(result, rng)) is not None:
            names = [f"{number}-fixed.csv", f"{number}-moving.csv"]
            for name, points in zip(names, (points_mm, result.deformation.carry_points(points_mm, "moving"))):
                np.savetxt(folder / name, points, "%.2f", delimiter=",", header="x,y", comments="")
        lines.append([str(row["fixed"].resolve()), str(row["moving"].resolve()), *names])
    with (folder / "pairs.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(lines)


def _readable_points(result: Result, rng: np.random.Generator) -> np.ndarray | None:
    """In the fixed film's lungs, where the ribs match, in LPS millimeters; None if the result is in doubt."""
    if result.report.verdict != "ok" or not (subtraction := result.film_subtraction):
        return None
    lungs, unreadable = (sitk.GetArrayFromImage(mask) > 0 for mask in (subtraction.lungs, subtraction.unreadable))
    pixels = np.argwhere(lungs & ~unreadable)[:, ::-1]
    if len(pixels) < _LEAST_READABLE_SHARE * lungs.sum():
        return None
    chosen = rng.choice(pixels, _POINTS).tolist()
    return np.array([subtraction.lungs.TransformIndexToPhysicalPoint(pixel) for pixel in chosen])


typer.run(write_rib_landmarks)
