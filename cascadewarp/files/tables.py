"""Tables of files and of landmarks, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from cascadewarp.errors import InputError

PAIR_COLUMNS = ("fixed", "moving")
SCORING_COLUMNS = ("fixed_labels", "moving_labels", "fixed_landmarks", "moving_landmarks")
FILE_COLUMNS = (*PAIR_COLUMNS, "fixed_mask", "moving_mask", *SCORING_COLUMNS)
_POINT_COLUMNS = {"xyz": "LPS", "lps": "LPS", "ras": "RAS"}  # Slicer exports control points under the last two


def read_file_table(table: Path, required: Sequence[str] = PAIR_COLUMNS) -> list[dict[str, Path]]:
    """Each row's non-empty cells, by lower-case column name, as paths relative to the table."""
    sheet = _read_sheet(table, [required])
    check_columns(sheet.columns)
    return [
        {column: table.parent / cell.replace("\\", "/") for column, cell in zip(sheet.columns, row) if cell}
        for row in sheet.rows
    ]


def check_columns(columns: Iterable[str]) -> None:
    """Other columns are the user's own, unless they look like a misspelling."""
    for column in columns:
        if column not in FILE_COLUMNS and (meant := get_close_matches(column, FILE_COLUMNS, 1, 0.9)):
            raise InputError(f"The column {column} would be ignored; call it {meant[0]}, or something unlike that.")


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
        self._entries: list[list[Any]]  # each holds a point's coordinates at `_places`
        self._places: Sequence[int]
        self._text: Callable[[], str]
        self._decimal_comma = False
        parsers = {".json": self._parse_markups, ".fcsv": self._parse_fcsv}
        try:
            frame = parsers.get(path.suffix.lower(), self._parse_table)(path, dimension)
            self._signs = np.array({"LPS": [1, 1, 1], "RAS": [-1, -1, 1]}[frame][:dimension])
            points = np.array([[self._number(entry[place]) for place in self._places] for entry in self._entries])
            self.points_mm = points.reshape(-1, dimension) * self._signs
        except InputError:
            raise
        except (AttributeError, KeyError, IndexError, TypeError, ValueError, csv.Error) as error:
            raise InputError(f"The landmarks in {path} cannot be read ({error}); give plain numbers.") from error
        if not self._entries or not np.isfinite(self.points_mm).all():
            raise InputError(f"The landmarks in {path} are missing or not all finite; give plain numbers.")

    def text_with(self, points_mm: np.ndarray) -> str:
        for entry, point in zip(self._entries, (points_mm * self._signs).round(4).tolist()):
            for place, value in zip(self._places, point):
                entry[place] = str(value).replace(".", ",") if self._decimal_comma else value
        return self._text()

    def _number(self, cell: Any) -> float:
        return float(cell.replace(",", ".") if self._decimal_comma else cell)

    def _parse_markups(self, path: Path, dimension: int) -> str:
        document = json.loads(_read_text(path))
        markup, *others = document["markups"]
        if others or markup.get("type") in ("ROI", "Plane") or markup.get("coordinateUnits", "mm") != "mm":
            raise InputError(f"{path} is not one list of points, line, angle or curve in millimeters; save it as one.")
        if any(point.get("positionStatus", "defined") != "defined" for point in markup["controlPoints"]):
            raise InputError(f"{path} has points that are not placed; place or delete them.")
        for measurement in markup.get("measurements", []):
            measurement.pop("value", None)  # a length or an angle does not survive the move
        self._entries, self._places = [point["position"] for point in markup["controlPoints"]], range(dimension)
        self._text = lambda: json.dumps(document, indent=2) + "\n"
        return str(markup["coordinateSystem"])

    def _parse_fcsv(self, path: Path, dimension: int) -> str:
        lines = [line.strip() for line in _read_text(path).splitlines()]
        comments = [line for line in lines if line.startswith("#")]
        self._entries = list(csv.reader(line for line in lines if line and not line.startswith("#")))
        self._places = range(1, 1 + dimension)
        self._text = lambda: "".join(f"{line}\n" for line in comments) + _csv_text(self._entries)
        frame = re.search(r"CoordinateSystem\s*=\s*(\w+)", "\n".join(comments), re.IGNORECASE)
        name = frame[1].upper() if frame else "RAS"
        return {"0": "RAS", "1": "LPS"}.get(name, name)

    def _parse_table(self, path: Path, dimension: int) -> str:
        frames = {tuple(axes[:dimension]): frame for axes, frame in _POINT_COLUMNS.items()}
        sheet = _read_sheet(path, list(frames))
        self._entries, self._places = sheet.rows, [sheet.columns.index(axis) for axis in sheet.required]
        for row in sheet.rows:
            if not all(row[place] for place in self._places):
                raise InputError(f"{path} lacks a coordinate in the row '{sheet.delimiter.join(row)}'; mend it.")
        if sheet.delimiter == ";":
            self._decimal_comma = any("," in row[place] for row in sheet.rows for place in self._places)
        self._text = lambda: _csv_text([sheet.header, *sheet.rows], sheet.delimiter)
        return frames[tuple(sheet.required)]


def table_text(rows: Sequence[Mapping[str, object]], columns: Sequence[str] = ()) -> str:
    """CSV with a header. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    columns = columns or list(dict.fromkeys(name for row in rows for name in row))
    cells = [columns, *([row.get(name) for name in columns] for row in rows)]
    return _csv_text([f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in cells)


def _is_formula(cell: object) -> bool:
    return isinstance(cell, str | Path) and re.match(r"(?![+-]?[\d.]+$)[=+\-@\t\r]", str(cell)) is not None


def _csv_text(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check its path.") from error


@dataclass(frozen=True)
class _Sheet:
    header: list[str]  # as it was written
    columns: list[str]  # in lower case, with underscores
    required: Sequence[str]
    rows: list[list[str]]  # each as long as the header
    delimiter: str


def _read_sheet(table: Path, choices: Sequence[Sequence[str]]) -> _Sheet:
    """The rows under the first line that, under some delimiter, names all the columns of one of the `choices`."""
    lines = _read_text(table).splitlines(keepends=True)
    for required, delimiter in product(choices, ",;\t"):
        rows = _split(table, lines, delimiter)
        for header in rows:
            columns = ["_".join(cell.lower().replace("-", " ").split()) for cell in header]
            if set(required) <= set(columns):
                if repeated := [name for name in columns if name and columns.count(name) > 1]:
                    raise InputError(f"{table} has two columns called {repeated[0]}; remove one.")
                return _Sheet(header, columns, required, _body(table, header, rows, delimiter), delimiter)
    raise InputError(f"{table} has no header with the columns {', '.join(choices[0])}; add one.")


def _split(table: Path, lines: list[str], delimiter: str) -> Iterator[list[str]]:
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            yield [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(f"{table} cannot be read ({error}); look for a quotation mark that is not closed.") from error


def _body(table: Path, header: list[str], rows: Iterable[list[str]], delimiter: str) -> list[list[str]]:
    body = [row for row in rows if any(row) and row != header]
    if not body:
        raise InputError(f"{table} has no rows under its header; add some.")
    for row in body:
        if any(row[len(header) :]):
            raise InputError(f"{table} has more cells than columns in the row '{delimiter.join(row)}'; mend it.")
    return [(row + [""] * len(header))[: len(header)] for row in body]
