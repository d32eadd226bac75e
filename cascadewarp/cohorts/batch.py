"""Registering every row of a table, so that a run can be stopped and taken up again."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import distributed

from cascadewarp.cohorts.fingerprints import pair_fingerprint, recipe_fingerprint
from cascadewarp.cohorts.pair import Pair, register_pair
from cascadewarp.cohorts.summary import Line, check_summary, summarize, write_summary
from cascadewarp.errors import InputError
from cascadewarp.files.folders import check_folder, check_result_folder, complete_report, discard_outdated, set_aside
from cascadewarp.files.tables import FILE_COLUMNS, check_columns, read_file_table
from cascadewarp.hardware.processes import gathered, process_count, process_group, process_rank
from cascadewarp.options import Options
from cascadewarp.progress import Progress

FilePath = str | os.PathLike[str]
OnRow = Callable[[Line], None]

_REGISTRATION_SHARE = 0.9  # of a row's progress; saving takes the rest


def register_batch(
    pairs: FilePath | Iterable[Mapping[str, FilePath]],
    folder: FilePath,
    *,
    both_ways: bool = False,
    progress: Progress | None = None,
    on_row: OnRow | None = None,
    **options: Any,
) -> list[Line]:
    """Registers row n of `pairs` into ``folder/000n``, and returns the lines of ``folder/summary.csv``.

    `pairs` is a table, or its rows. `options` are those of `register`. A bad row does not stop the others. A row
    whose saved result came from the same files, options, weights and engine is not done again. Under ``torchrun``,
    each process takes a share of the rows. `on_row` is called with each line that this process finishes.
    """
    table = None
    if isinstance(pairs, str | os.PathLike):
        table = Path(pairs)
        pairs = read_file_table(table)
    rows = {}
    for number, row in enumerate(pairs, 1):
        check_columns(row)
        rows[number] = Pair({column: Path(row[column]) for column in FILE_COLUMNS if row.get(column)})
    return Batch(rows, Path(folder), options, both_ways, table).run(progress, on_row)


class Batch:
    """One run over `rows`, whose keys number the result folders."""

    def __init__(
        self, rows: dict[int, Pair], folder: Path, options: dict[str, Any], both_ways: bool, table: Path | None = None
    ) -> None:
        if options.get("weights"):
            options = options | {"weights": Path(options["weights"])}
        self._rows, self._folder, self._both_ways = rows, folder, both_ways
        self._options = Options(**options)
        self._recipe = recipe_fingerprint(self._options, both_ways)
        self._inputs = {path for pair in rows.values() for path in pair.files.values()} | ({table} if table else set())
        self._lines: dict[int, Line] = {
            number: {"row": number, "verdict": "pending"}
            | {side: pair.title(side, with_folder=True) for side in ("fixed", "moving")}
            for number, pair in rows.items()
        }

    def run(self, progress: Progress | None, on_row: OnRow | None) -> list[Line]:
        check_folder(self._folder)
        check_summary(self._folder / "summary.csv")
        with process_group("gloo"):
            share = list(self._rows)[process_rank() :: process_count()]
            self._write_summary()
            if process_rank() == 0:
                self._set_aside_surplus()
            for number in share:  # first, so that an interruption leaves no stale result in place
                self._lines[number] |= self._resume(number)
            self._write_summary()
            for number in share:
                if self._lines[number]["verdict"] == "pending":
                    self._lines[number] |= self._register(number, _row_progress(progress, number, share))
                    self._write_summary()
                if on_row:
                    on_row(self._lines[number])
            if process_count() > 1:
                for lines in gathered([self._lines[number] for number in share]):
                    self._lines |= {line["row"]: line for line in lines}
                self._write_summary()
                distributed.barrier()  # torchrun ends every process as soon as one exits with an error
        return list(self._lines.values())

    def _row_folder(self, number: int) -> Path:
        return self._folder / f"{number:04d}"

    def _write_summary(self) -> None:
        if process_rank() == 0:
            write_summary(self._folder / "summary.csv", list(self._lines.values()), self._inputs)

    def _set_aside_surplus(self) -> None:
        """The results of rows that an earlier run had and this one has not."""
        for folder in self._folder.glob("[0-9][0-9][0-9][0-9]*"):
            if folder.name.isdecimal() and int(folder.name) not in self._rows:
                with suppress(InputError):
                    set_aside(folder, self._inputs)

    def _resume(self, number: int) -> Line:
        """The line of a saved result that is still current. Any other result is set aside."""
        folder = self._row_folder(number)
        with suppress(InputError, OSError):  # the row meets these again when it runs, and reports them
            saved = complete_report(folder)
            if saved and saved.get("fingerprint") == pair_fingerprint(self._rows[number], self._recipe):
                return summarize(saved) | {"resumed": True}
        with suppress(InputError, OSError):
            set_aside(folder, self._inputs)
        return {}

    def _register(self, number: int, progress: Progress) -> Line:
        pair, folder = self._rows[number], self._row_folder(number)
        try:
            check_result_folder(folder, self._inputs)
            fingerprint = pair_fingerprint(pair, self._recipe)
            result = register_pair(pair, self._options, self._both_ways, progress)
            result = replace(result, report=replace(result.report, fingerprint=fingerprint))
            result.save(folder)
            discard_outdated(folder, self._inputs)
            return summarize(result.record)
        except Exception as error:  # whatever one pair raises, the others are still wanted
            message = " ".join(str(error).split()) or type(error).__name__
            return {"verdict": "refused" if isinstance(error, InputError) else "error", "message": message}


def _row_progress(progress: Progress | None, number: int, share: list[int]) -> Progress:
    done = share.index(number)

    def advance(fraction: float, stage: str) -> None:
        if progress:
            progress((done + _REGISTRATION_SHARE * fraction) / len(share), f"Row {number}: {stage}")

    return advance
