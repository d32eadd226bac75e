"""Tables, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from pathlib import Path

from cascadewarp.errors import InputError

PAIR_COLUMNS = ("fixed", "moving")
SCORING_COLUMNS = ("fixed_labels", "moving_labels", "fixed_landmarks", "moving_landmarks")
FILE_COLUMNS = (*PAIR_COLUMNS, "fixed_mask", "moving_mask", *SCORING_COLUMNS)


def read_file_table(table: Path, required: Sequence[str] = PAIR_COLUMNS) -> list[dict[str, Path]]:
    """Each row's non-empty cells, by lower-case column name, as paths relative to the table."""
    sheet = read_sheet(table, [required])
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


def table_text(rows: Sequence[Mapping[str, object]], columns: Sequence[str] = ()) -> str:
    """CSV with a header. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    columns = columns or list(dict.fromkeys(name for row in rows for name in row))
    cells = [columns, *([row.get(name) for name in columns] for row in rows)]
    return csv_text([f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in cells)


def _is_formula(cell: object) -> bool:
    return isinstance(cell, str | Path) and re.match(r"(?![+-]?[\d.]+$)[=+\-@\t\r]", str(cell)) is not None


def csv_text(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check its path.") from error


@dataclass(frozen=True)
class Sheet:
    header: list[str]  # as it was written
    columns: list[str]  # in lower case, with underscores
    required: Sequence[str]
    rows: list[list[str]]  # each as long as the header
    delimiter: str


def read_sheet(table: Path, choices: Sequence[Sequence[str]]) -> Sheet:
    """The rows under the first line that, under some delimiter, names all the columns of one of the `choices`."""
    lines = read_text(table).splitlines(keepends=True)
    for required, delimiter in product(choices, ",;\t"):
        rows = _split(table, lines, delimiter)
        for header in rows:
            columns = ["_".join(cell.lower().replace("-", " ").split()) for cell in header]
            if set(required) <= set(columns):
                if repeated := [name for name in columns if name and columns.count(name) > 1]:
                    raise InputError(f"{table} has two columns called {repeated[0]}; remove one.")
                return Sheet(header, columns, required, _body(table, header, rows, delimiter), delimiter)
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
