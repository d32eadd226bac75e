"""Registering every row of a table, so that a run can be stopped and taken up again."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from cascadewarp.anatomy.study import Study
from cascadewarp.cohorts.fingerprints import Fingerprint, Fingerprints
from cascadewarp.cohorts.pair import Input, Pair, read_study, register_pair
from cascadewarp.cohorts.row_folders import RowFolders
from cascadewarp.cohorts.summary import Line, Summary, summarize
from cascadewarp.errors import InputError
from cascadewarp.files.choice import stored_path
from cascadewarp.files.folders import check_folder, check_result_folder
from cascadewarp.files.staging import locked
from cascadewarp.files.tables import FILE_COLUMNS, check_columns, read_file_table
from cascadewarp.hardware.processes import gathered, process_count, process_group, process_rank
from cascadewarp.options import SIDES
from cascadewarp.progress import Progress

type FilePath = str | os.PathLike[str]
type OnRow = Callable[[Line], None]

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

    `pairs` is a table, or its rows. `options` are those of `register`. A bad row does not stop the others. A pair
    whose saved result came from the same files, options, weights and engine is not done again, even in another row.
    Under ``torchrun``, each process takes a share of the rows. `on_row` is called with each line that this process
    finishes.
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
    """One run over `rows`, whose keys number the result folders. They came from the file `source`, if from any."""

    def __init__(
        self, rows: dict[int, Pair], folder: Path, choices: dict[str, Any], both_ways: bool, source: Path | None
    ) -> None:
        if not rows:
            raise InputError("There is no pair to register; name at least one.")
        check_folder(folder)
        self._rows, self._folder, self._choices, self._both_ways = rows, folder, choices, both_ways
        self._fingerprints = Fingerprints(folder, source, choices, both_ways)
        inputs = [stored_path(path) for pair in rows.values() for path in pair.files.values()]
        self._row_folders = RowFolders(folder, {*inputs, *self._fingerprints.option_files, *filter(None, [source])})
        self._lines: dict[int, Line] = {
            number: {"row": number, "verdict": "pending"} | {side: pair.title(side, with_folder=True) for side in SIDES}
            for number, pair in rows.items()
        }

    def run(self, progress: Progress | None, on_row: OnRow | None) -> list[Line]:
        with process_group("gloo"):
            share = list(self._rows)[process_rank() :: process_count()]
            with ExitStack() as stack:
                summary = self._take_folder(stack) if process_rank() == 0 else None
                self._resume(share, summary)
                if summary:
                    stack.callback(summary.finish)
                    summary.write()
                self._register_pending(share, summary, progress, on_row)
                for lines in gathered([self._lines[number] for number in share]):
                    self._lines.update({line["row"]: line for line in lines})
            gathered(None)  # a wait for the summary: torchrun ends every process as soon as one exits with an error
        return list(self._lines.values())

    def _take_folder(self, stack: ExitStack) -> Summary:
        self._folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(locked(self._folder))
        return Summary(self._folder, self._lines, self._row_folders.inputs_in(self._folder / "summary.csv"))

    def _resume(self, share: list[int], summary: Summary | None) -> None:
        """Before any row runs, so that an interruption leaves no stale result in place."""
        if not any(gathered(bool(self._row_folders.numbers()))):
            return
        own = [(number, self._fingerprints.of(self._rows[number])) for number in share]
        wanted = {number: Fingerprint(*parts) for some in gathered(own) for number, parts in some}
        if summary:
            rows = {(line["fixed"], line["moving"]): number for number, line in self._lines.items()}
            earlier = {
                int(line["row"]): (line["fixed"], line["moving"]) for line in summary.earlier if line["row"].isdecimal()
            }
            unmarked = {number: rows[images] for number, images in earlier.items() if images in rows}
            self._row_folders.rearrange(wanted, self._fingerprints.batch, unmarked)
        gathered(None)
        for number in share:
            if report := self._row_folders.current_report(number, wanted[number]):
                self._lines[number] |= summarize(report) | {"resumed": True}

    def _register_pending(
        self, share: list[int], summary: Summary | None, progress: Progress | None, on_row: OnRow | None
    ) -> None:
        pending = {number: self._rows[number] for number in share if self._lines[number]["verdict"] == "pending"}
        studies = _RecurringStudies(pending.values())
        for done, number in enumerate(share):
            if number in pending:
                self._lines[number] |= self._register(
                    number, studies, _row_progress(progress, number, done, len(share))
                )
                studies.finished(pending[number])
                if summary:
                    summary.row_finished()
            if on_row:
                on_row(self._lines[number])

    def _register(self, number: int, studies: "_RecurringStudies", progress: Progress) -> Line:
        pair, folder = self._rows[number], self._row_folders[number]
        try:
            check_result_folder(folder, self._row_folders.inputs_in(folder))
            fingerprint = str(self._fingerprints.of(pair))
            result = register_pair(pair, self._choices, self._both_ways, progress, studies.get)
            result = replace(result, report=replace(result.report, fingerprint=fingerprint))
            result.save(folder)
            self._row_folders.discard_outdated(number)
            return summarize(result.record)
        except Exception as error:  # whatever one pair raises, the others are still wanted
            message = " ".join(str(error).split()) or type(error).__name__
            return {"verdict": "refused" if isinstance(error, InputError) else "error", "message": message}


class _RecurringStudies:
    """Reads and prepares an image once for all its rows. Between rows it holds two studies at most, as a row does."""

    def __init__(self, pairs: Iterable[Pair]) -> None:
        self._uses_left = Counter(image for pair in pairs for image in pair.images)
        self._held: dict[Input, Study] = {}  # the latest last

    def get(self, given: Input, role: str) -> Study:
        study = self._held.pop(given, None) or read_study(given, role)
        study.role = role
        self._held[given] = study
        return study

    def finished(self, pair: Pair) -> None:
        self._uses_left.subtract(pair.images)
        self._held = dict([(given, study) for given, study in self._held.items() if self._uses_left[given]][-2:])


def _row_progress(progress: Progress | None, number: int, done: int, count: int) -> Progress:
    def advance(fraction: float, stage: str) -> None:
        if progress:
            progress((done + _REGISTRATION_SHARE * fraction) / count, f"Row {number}: {stage}")

    return advance
