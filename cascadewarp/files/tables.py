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
GUIDE_COLUMNS = ("fixed_guide_labels", "moving_guide_labels", "fixed_guide_landmarks", "moving_guide_landmarks")
FILE_COLUMNS = (*PAIR_COLUMNS, "fixed_mask", "moving_mask", *SCORING_COLUMNS, *GUIDE_COLUMNS)

_NUMBER = re.compile(r"[+-]?[\d.,]+(e[+-]?\d+)?", re.IGNORECASE)
# What spreadsheets and their users call a row of sums
_TOTAL = re.compile(
    r"((grand |sub-?)?totals?|sum|totale|totaal|somme|suma|summe|gesamt\w*|ergebnis|合计|合計)\s*:?", re.IGNORECASE
)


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
    """CSV with a header, which has the `columns`, or else every key of the `rows`."""
    columns = columns or list(dict.fromkeys(name for row in rows for name in row))
    return csv_text([columns, *([row.get(name) for name in columns] for row in rows)])


def csv_text(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    cells = ([f"'{cell}" if _is_formula(cell) else cell for cell in row] for row in rows)
    csv.writer(text, delimiter=delimiter).writerows(cells)
    return text.getvalue().encode(errors="backslashreplace").decode()  # a path need not be UTF-8


def _is_formula(cell: object) -> bool:
    text = str(cell) if isinstance(cell, str | Path) else ""
    return text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text.strip())


def read_text(path: Path) -> str:
    """The content of a file in one of the encodings that Excel saves."""
    from charset_normalizer import from_path

    try:
        readings = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=float("inf"))
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check its path.") from error
    if not readings:
        raise InputError(f"{path} is not text; save it as 'CSV UTF-8'.")
    return str(max(readings, key=lambda reading: reading.multi_byte_usage))  # `best` can garble short UTF-8


@dataclass(frozen=True)
class Sheet:
    header: list[str]  # as it was written
    columns: list[str]  # in lower case, with underscores
    required: Sequence[str]
    rows: list[list[str]]  # each as long as the header; without empty rows, repeated headers and totals
    delimiter: str


@dataclass(frozen=True)
class _Record:
    cells: list[str]
    line: int  # on which it begins, from 1
    lines: list[str]  # more than one only within quotation marks


def read_sheet(table: Path, choices: Sequence[Sequence[str]]) -> Sheet:
    """The rows under the first line that, under some delimiter, names all the columns of one of the `choices`."""
    lines = [*io.StringIO(read_text(table), newline=None), "\n", "\n"]  # an open quotation then always spans lines
    for required, delimiter in product(choices, ",;\t"):
        records = _records(table, lines, delimiter)
        for header in records:
            columns = ["_".join(cell.lower().replace("-", " ").split()) for cell in header.cells]
            if set(required) <= set(columns):
                if repeated := [name for name in columns if name and columns.count(name) > 1]:
                    raise InputError(f"{table} has two columns called {repeated[0]}; remove one.")
                _check_quotation(table, header, delimiter)
                return Sheet(header.cells, columns, required, _body(table, header.cells, records, delimiter), delimiter)
    raise InputError(f"{table} is not a CSV table with the columns {', '.join(choices[0])}: it has no header for them.")


def _records(table: Path, lines: list[str], delimiter: str) -> Iterator[_Record]:
    reader, done = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    try:
        for row in reader:
            yield _Record([cell.strip() for cell in row], done + 1, lines[done : reader.line_num])
            done = reader.line_num
    except csv.Error as error:
        raise _unclosed_quotation(table, done + 1) from error


def _body(table: Path, header: list[str], records: Iterable[_Record], delimiter: str) -> list[list[str]]:
    body = []
    for record in records:
        _check_quotation(table, record, delimiter)
        row = record.cells
        if any(row[len(header) :]):
            raise InputError(f"{table} has more cells than columns in line {record.line}, '{delimiter.join(row)}'.")
        if any(row) and row != header and not _is_total(row):
            body.append((row + [""] * len(header))[: len(header)])
    if not body:
        raise InputError(f"{table} has no rows under its header; add some.")
    return body


def _check_quotation(table: Path, record: _Record, delimiter: str) -> None:
    """A cell may hold line breaks, but not the rows that follow a stray quotation mark."""
    if len(record.lines) == 1:
        return
    try:
        next(csv.reader(record.lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise _unclosed_quotation(table, record.line) from error
    # A second stray mark closes the first, and between them are lines that are each as wide as the record.
    if all(line.count(delimiter) == len(record.cells) - 1 for line in record.lines if line.strip()):
        raise _unclosed_quotation(table, record.line)


def _unclosed_quotation(table: Path, line: int) -> InputError:
    return InputError(f"{table} has a quotation mark in line {line} that is not closed; remove or close it.")


def _is_total(row: list[str]) -> bool:
    words = [cell for cell in row if cell and not _NUMBER.fullmatch(cell)]
    return len(words) == 1 and _TOTAL.fullmatch(words[0]) is not None
