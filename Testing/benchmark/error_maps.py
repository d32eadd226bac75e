"""Holds the error map and the verdict against real landmarks, on good results and on ones made poor on purpose."""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from typer import Argument

import cascadewarp
from cascadewarp.anatomy.study import Study
from cascadewarp.files.landmarks import read_landmark_pair
from cascadewarp.files.tables import read_file_table
from cascadewarp.results.points import values_at
from Testing.benchmark.calibration import coverage_and_auc
from Testing.benchmark.known_pairs import wrong_start

_GOOD_MM, _BAD_MM = 2, 5


def measure(tables: Annotated[list[Path], Argument(help="Pairs of volumes with landmarks.", exists=True)]) -> None:
    """Print a Markdown row for each table, and then how many good and bad results are `ok`."""
    print("| Table | Covered | AUC | With poor results: covered | AUC |\n" + "| --- " * 5 + "|")
    outcomes = []
    for table in tables:
        default: list[tuple[np.ndarray, np.ndarray]] = []  # bounds and errors
        poor: list[tuple[np.ndarray, np.ndarray]] = []
        for seed, row in enumerate(read_file_table(table)):
            if not (landmarks := read_landmark_pair(row, 3)):
                continue
            torch.manual_seed(seed)
            studies, (fixed_mm, moving_mm) = (Study(row["fixed"]), Study(row["moving"])), landmarks
            own = cascadewarp.register(*studies)
            wrong = wrong_start(own.fixed, own.deformation.affine_mm, fixed_mm.mean(0))
            misled = cascadewarp.register(*studies, start=wrong, task="general", patients="same")
            for result in (own, misled, cascadewarp.register(*studies, rigid_only=True)):
                errors_mm = np.linalg.norm(result.deformation.carry_points(fixed_mm, "moving") - moving_mm, axis=1)
                bounds_mm = values_at(result.error_map.raster, fixed_mm)[:, 0]  # as in the file: the edge goes on
                (default if result is own else poor).append((bounds_mm, errors_mm))
                outcomes.append((errors_mm.mean(), result.report.verdict == "ok"))
        figures = (coverage_and_auc(*np.concatenate(found, axis=1)) for found in (default, default + poor))
        print(f"| {table.stem} |", *(f"{covered:.0%} | {auc:.2f} |" for covered, auc in figures), flush=True)
    good, bad = [ok for mm, ok in outcomes if mm <= _GOOD_MM], [ok for mm, ok in outcomes if mm > _BAD_MM]
    print(f"ok: {sum(good)} of {len(good)} within {_GOOD_MM} mm, {sum(bad)} of {len(bad)} over {_BAD_MM} mm off")


if __name__ == "__main__":
    typer.run(measure)
