"""Tables of files and of landmarks, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cascadewarp.errors import InputError

PAIR_COLUMNS = ("fixed", "moving")


def read_file_table(table: Path, required: Sequence[str] = PAIR_COLUMNS) -> list[dict[str, Path]]:
    """Each row's non-empty cells, by lower-case column name, as paths relative to the table."""
    try:
        rows, _ = _read_rows(table, required)
    except csv.Error as error:
        raise InputError(f"{table} cannot be read ({error}); look for a quotation mark that is not closed.") from error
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
    """Points in LPS millimeters, ``(count, dimension)``, from an x,y[,z] table or a Slicer .mrk.json or .fcsv file."""
    return PointFile(path, dimension).points_mm


class PointFile:
    """A file of points that can be written again with the points elsewhere and all else, such as names, as it was."""

    def __init__(self, path: Path, dimension: int) -> None:
        self._entries: list[Any]  # each holds a point's coordinates under `_keys`
        self._keys: Sequence[int | str]
        self._text: Callable[[], str]
        try:
            parse = {".json": self._parse_markups, ".fcsv": self._parse_fcsv}.get(
                path.suffix.lower(), self._parse_table
            )
            frame = parse(path, dimension)
            self._signs = np.array({"LPS": [1, 1, 1], "RAS": [-1, -1, 1]}[frame][:dimension])
            points = np.array([[entry[key] for key in self._keys] for entry in self._entries], dtype=float)
            self.points_mm = points.reshape(-1, dimension) * self._signs
        except InputError:
            raise
        except (AttributeError, KeyError, IndexError, TypeError, ValueError, csv.Error) as error:
            raise InputError(f"The landmarks in {path} cannot be read ({error}); give plain numbers.") from error
        if not self._entries or not np.isfinite(self.points_mm).all():
            raise InputError(f"The landmarks in {path} are missing or not all finite; give plain numbers.")

    def text_with(self, points_mm: np.ndarray) -> str:
        for entry, point in zip(self._entries, (points_mm * self._signs).round(4).tolist()):
            for key, value in zip(self._keys, point):
                entry[key] = value
        return self._text()

    def _parse_markups(self, path: Path, dimension: int) -> str:
        document = json.loads(_read_text(path))
        markup, *others = document["markups"]
        if others or markup.get("type") in ("ROI", "Plane") or markup.get("coordinateUnits", "mm") != "mm":
            raise InputError(f"{path} is not one list of points, line, angle or curve in millimeters; save it as one.")
        if any(point.get("positionStatus", "defined") != "defined" for point in markup["controlPoints"]):
            raise InputError(f"{path} has points that are not placed; place or delete them.")
        for measurement in markup.get("measurements", []):
            measurement.pop("value", None)  # a length or an angle does not survive the move
        self._entries, self._keys = [point["position"] for point in markup["controlPoints"]], range(dimension)
        self._text = lambda: json.dumps(document, indent=2) + "\n"
        return str(markup["coordinateSystem"])

    def _parse_fcsv(self, path: Path, dimension: int) -> str:
        lines = [line.strip() for line in _read_text(path).splitlines()]
        comments = [line for line in lines if line.startswith("#")]
        self._entries = list(csv.reader(line for line in lines if line and not line.startswith("#")))
        self._keys = range(1, 1 + dimension)
        self._text = lambda: "".join(f"{line}\n" for line in comments) + _csv_text(self._entries)
        frame = re.search(r"CoordinateSystem\s*=\s*(\w+)", "\n".join(comments), re.IGNORECASE)
        name = frame[1].upper() if frame else "RAS"
        return {"0": "RAS", "1": "LPS"}.get(name, name)

    def _parse_table(self, path: Path, dimension: int) -> str:
        self._keys = axes = "xyz"[:dimension]
        self._entries, delimiter = _read_rows(path, axes)
        for row in self._entries:
            if not all(map(row.get, axes)):
                raise InputError(f"{path} lacks a coordinate in the row '{delimiter.join(row.values())}'; mend it.")
            if delimiter == ";":
                row.update({axis: row[axis].replace(",", ".") for axis in axes})
        self._text = lambda: table_text(self._entries)
        return "LPS"


def table_text(rows: Sequence[Mapping[str, object]], columns: Sequence[str] = ()) -> str:
    """CSV with a header. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    columns = columns or list(dict.fromkeys(name for row in rows for name in row))
    cells = [columns, *([row.get(name) for name in columns] for row in rows)]
    return _csv_text([f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in cells)


def _is_formula(cell: object) -> bool:
    return isinstance(cell, str | Path) and re.match(r"(?![+-]?[\d.]+$)[=+\-@\t\r]", str(cell)) is not None


def _csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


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
