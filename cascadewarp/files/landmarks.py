"""Files of points: tables, and Slicer's markups."""

import csv
import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from cascadewarp.errors import InputError
from cascadewarp.files.tables import PAIR_COLUMNS, csv_text, read_sheet, read_text

_POINT_COLUMNS = {"xyz": "LPS", "lps": "LPS", "ras": "RAS"}  # Slicer exports control points under the last two
_NAME_COLUMNS = "lesion", "name", "label", "id"
_FCSV_LABEL = 11
_AVERAGES = {"mean", "average", "mittelwert", "moyenne"}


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
        self.names: list[str]  # of each point; "" where it has none
        parsers = {".json": self._parse_markups, ".fcsv": self._parse_fcsv}
        try:
            frame = parsers.get(path.suffix.lower(), self._parse_table)(path, dimension)
            self._signs = np.array({"LPS": [1, 1, 1], "RAS": [-1, -1, 1]}[frame][:dimension])
            self.points_mm = self._coordinates().reshape(-1, dimension) * self._signs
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

    def _coordinates(self) -> np.ndarray:
        return np.array([[self._number(entry, place) for place in self._places] for entry in self._entries])

    def _number(self, entry: list[Any], place: int) -> float:
        decimal, thousands = ",." if self._decimal_comma else ".,"
        text = unicodedata.normalize("NFKC", str(entry[place])).replace("\N{MINUS SIGN}", "-").strip()
        if re.fullmatch(rf"[+-]?\d{{1,3}}([{thousands} ']\d{{3}})+[{decimal}]\d+", text):
            text = re.sub(f"[{thousands} ']", "", text)
        with suppress(ValueError):
            if thousands not in text:
                return float(text.replace(decimal, "."))
        raise ValueError(f"'{entry[place]}' in the row '{' '.join(map(str, entry))}'")

    def _parse_markups(self, path: Path, dimension: int) -> str:
        document = json.loads(read_text(path))
        markup, *others = document["markups"]
        if others or markup.get("type") in ("ROI", "Plane") or markup.get("coordinateUnits", "mm") != "mm":
            raise InputError(f"{path} is not one list of points, line, angle or curve in millimeters; save it as one.")
        if any(point.get("positionStatus", "defined") != "defined" for point in markup["controlPoints"]):
            raise InputError(f"{path} has points that are not placed; place or delete them.")
        for measurement in markup.get("measurements", []):
            measurement.pop("value", None)  # a length or an angle does not survive the move
        self._entries, self._places = [point["position"] for point in markup["controlPoints"]], range(dimension)
        self.names = [str(point.get("label", "")) for point in markup["controlPoints"]]
        self._text = lambda: json.dumps(document, indent=2) + "\n"
        return str(markup["coordinateSystem"])

    def _parse_fcsv(self, path: Path, dimension: int) -> str:
        lines = [line.strip() for line in read_text(path).splitlines()]
        comments = [line for line in lines if line.startswith("#")]
        self._entries = list(csv.reader(line for line in lines if line and not line.startswith("#")))
        self._places = range(1, 1 + dimension)
        self.names = [entry[_FCSV_LABEL] if len(entry) > _FCSV_LABEL else "" for entry in self._entries]
        self._text = lambda: "".join(f"{line}\n" for line in comments) + csv_text(self._entries)
        frame = re.search(r"CoordinateSystem\s*=\s*(\w+)", "\n".join(comments), re.IGNORECASE)
        name = frame[1].upper() if frame else "RAS"
        return {"0": "RAS", "1": "LPS"}.get(name, name)

    def _parse_table(self, path: Path, dimension: int) -> str:
        frames = {tuple(axes[:dimension]): frame for axes, frame in _POINT_COLUMNS.items()}
        sheet = read_sheet(path, list(frames))
        self._entries, self._places = sheet.rows, [sheet.columns.index(axis) for axis in sheet.required]
        if len(sheet.rows) > 1 and {cell.lower().rstrip(":") for cell in sheet.rows[-1]} & _AVERAGES:
            sheet.rows.pop()
        for row in sheet.rows:
            if not all(row[place] for place in self._places):
                raise InputError(f"{path} lacks a coordinate in the row '{sheet.delimiter.join(row)}'; mend it.")
        # Where the cells are not parted by semicolons, 1,204 alone could be a thousand.
        comma = r",\d+([eE].*)?$" if sheet.delimiter == ";" else r"^[^,]*,(?!\d{3}$)\d+$"
        self._decimal_comma = any(re.search(comma, row[place]) for row in sheet.rows for place in self._places)
        if _ends_in_sums(self._coordinates()):
            last = sheet.delimiter.join(sheet.rows[-1])
            raise InputError(f"{path} ends in the row '{last}', which holds the sums of the others; remove it.")
        named = [sheet.columns.index(column) for column in _NAME_COLUMNS if column in sheet.columns]
        self.names = [row[named[0]] if named else "" for row in sheet.rows]
        self._text = lambda: csv_text([sheet.header, *sheet.rows], sheet.delimiter)
        return frames[tuple(sheet.required)]


def _ends_in_sums(points: np.ndarray) -> bool:
    """Whole numbers, such as the corners of a phantom, can add up by chance; measured coordinates do not."""
    return len(points) > 3 and bool((points[-1] % 1).any()) and np.allclose(points[:-1].sum(0), points[-1], 0, 0.011)
