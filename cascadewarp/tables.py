"""Tables of files and of landmarks, as people and spreadsheets save them."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cascadewarp.errors import InputError

PAIR_COLUMNS = ("fixed", "moving")


def read_file_table(table: Path, required: Sequence[str] = PAIR_COLUMNS) -> list[dict[str, Path]]:
    """Each row's non-empty cells, by lower-case column name, as paths relative to the table."""
    rows, _ = _read_rows(table, required)
    return [{name: table.parent / cell.replace("\\", "/") for name, cell in row.items() if cell} for row in rows]


def read_landmark_pair(row: dict[str, Path], dimension: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The fixed and the moving landmarks of a row, if it has both."""
    if "fixed_landmarks" not in row or "moving_landmarks" not in row:
        return None
    fixed, moving = (read_landmarks(row[f"{side}_landmarks"], dimension) for side in PAIR_COLUMNS)
    if len(fixed) != len(moving):
        counts = f"{row['fixed_landmarks']} has {len(fixed)} points and {row['moving_landmarks']} has {len(moving)}"
        raise InputError(f"{counts}; list the same landmarks in both.")
    return fixed, moving


def read_landmarks(path: Path, dimension: int) -> np.ndarray:
    """Points in LPS millimetres, ``(count, dimension)``, from an x,y[,z] table or a Slicer .mrk.json or .fcsv file."""
    try:
        if path.suffix.lower() == ".json":
            markup = json.loads(_read_text(path))["markups"][0]
            points, frame = [point["position"] for point in markup["controlPoints"]], markup["coordinateSystem"]
        elif path.suffix.lower() == ".fcsv":
            lines = _read_text(path).splitlines()
            points = [row[1:4] for row in csv.reader(line for line in lines if line and not line.startswith("#"))]
            frame = "LPS" if {"# CoordinateSystem = LPS", "# CoordinateSystem = 1"} & set(lines) else "RAS"
        else:
            rows, delimiter = _read_rows(path, "xyz"[:dimension])
            decimal = "," if delimiter == ";" else "."
            points, frame = [[row[axis].replace(decimal, ".") for axis in "xyz"[:dimension]] for row in rows], "LPS"
        points_mm = np.array(points, dtype=float)[:, :dimension]
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"The landmarks in {path} cannot be read ({error}); give plain numbers.") from error
    if not np.isfinite(points_mm).all():
        raise InputError(f"The landmarks in {path} are not all finite; give plain numbers.")
    return points_mm * ([-1, -1, 1][:dimension] if frame == "RAS" else 1)


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check its path.") from error


def _read_rows(table: Path, required: Sequence[str]) -> tuple[list[dict[str, str]], str]:
    """The rows under the first line that names the `required` columns, and the delimiter under which it does."""
    lines = _read_text(table).splitlines(keepends=True)
    for delimiter in ",;\t":
        rows = ([cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        for row in rows:
            header = ["_".join(cell.lower().replace("-", " ").split()) for cell in row]
            if not set(required) <= set(header):
                continue
            if repeated := [name for name in header if name and header.count(name) > 1]:
                raise InputError(f"{table} has two columns called {repeated[0]}; remove one.")
            body = [cells for cells in rows if any(cells) and cells != row]
            if not body:
                raise InputError(f"{table} has no rows under its header; add some.")
            if wide := [cells for cells in body if any(cells[len(header) :])]:
                raise InputError(
                    f"{table} has more cells than columns in the row '{delimiter.join(wide[0])}'; mend it."
                )
            return [dict(zip(header, cells)) for cells in body], delimiter
    raise InputError(f"{table} has no header with the columns {', '.join(required)}; add one.")
