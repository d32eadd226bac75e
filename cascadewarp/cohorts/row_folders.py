"""The numbered folders of a batch. When the table changes, each result follows its pair to the new row."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from cascadewarp.cohorts.fingerprints import Fingerprint
from cascadewarp.errors import InputError
from cascadewarp.files.folders import complete_report, discard_result, move_result, saved_report

OUTDATED = "outdated"


@dataclass(frozen=True)
class _Stored:
    fingerprint: Fingerprint
    outdated: bool


class RowFolders:
    def __init__(self, root: Path, inputs: Iterable[Path]) -> None:
        self._root = root
        self._inputs: defaultdict[Path, set[Path]] = defaultdict(set)
        for path in inputs:
            with suppress(ValueError):  # a name that no file can have
                for place in {path.resolve(), path.parent.resolve() / path.name}:
                    for folder in (place, *place.parents):
                        self._inputs[folder].add(path)

    def __getitem__(self, number: int) -> Path:
        return self._root / f"{number:04d}"

    def inputs_in(self, path: Path) -> set[Path]:
        """The batch's inputs at or under `path`."""
        return self._inputs.get(path.resolve(), set())

    def numbers(self) -> list[int]:
        names = (path.name for path in self._root.glob("[0-9][0-9][0-9][0-9]*"))
        return sorted(int(name) for name in names if name.isdecimal() and name == self[int(name)].name)

    def rearrange(self, rows: Mapping[int, Fingerprint], batch: str, unmarked: Mapping[int, int]) -> None:
        """Gives each row the folder with its pair's result, and sets the results that have no row aside after them.

        Version 0.1 did not mark a result with its pair: `unmarked` gives the row for the number of such a folder.
        """
        stored = {number: found for number in self.numbers() if (found := self._stored(number))}
        claimed = _claims(stored, rows, unmarked)
        orphans = [number for number in stored if number not in claimed]
        for number in orphans:
            owner = stored[number].fingerprint.batch
            if not stored[number].outdated and (owner != batch if owner else not claimed):
                raise InputError(
                    f"{self[number]} holds a result of another batch; pick another output folder, or move it away."
                )
        # By way of spare numbers, where the next run finds whatever an interruption leaves.
        spare = count(max([0, *self.numbers(), *rows]) + 1)
        leaving = [
            number for number in stored if claimed.get(number) != number and (number in claimed or number in rows)
        ]
        places = {number: self._move(number, next(spare)) for number in leaving}
        for number, row in claimed.items():
            if number in places:
                self._move(places[number], row)
        free = self._free_numbers(max([0, *rows]) + 1)
        for number in orphans:
            if number in places and (target := next(free)) < places[number]:
                self._move(places[number], target)
        for number in self.numbers():
            if number not in rows:
                self._set_aside(number)

    def current_report(self, number: int, wanted: Fingerprint) -> dict[str, Any] | None:
        """The report of the row's result, if that is whole and current. Any other result is set aside."""
        folder = self[number]
        with suppress(InputError, OSError):  # the row meets these again when it runs, and reports them
            if not saved_report(folder) and _answers(complete_report(folder / OUTDATED), wanted):
                move_result(folder / OUTDATED, folder, self.inputs_in(folder))
                self.discard_outdated(number)
            if _answers(report := complete_report(folder), wanted):
                return report
        self._set_aside(number)
        return None

    def discard_outdated(self, number: int) -> None:
        discard_result(self[number] / OUTDATED, self.inputs_in(self[number]))

    def _stored(self, number: int) -> _Stored | None:
        for folder in (self[number], self[number] / OUTDATED):
            if (report := saved_report(folder)) and "files" in report:
                return _Stored(Fingerprint.parse(report.get("fingerprint", "")), folder.name == OUTDATED)
        return None

    def _set_aside(self, number: int) -> None:
        if saved_report(folder := self[number]):
            with suppress(InputError, OSError):
                move_result(folder, folder / OUTDATED, self.inputs_in(folder))

    def _move(self, number: int, target: int) -> int:
        """The whole folder, with what the user made of the result; only the result if the folder holds inputs."""
        source, destination = self[number], self[target]
        if not self.inputs_in(source) and not destination.exists():
            source.replace(destination)
            return target
        for part in ("", OUTDATED):
            if saved_report(source / part):
                destination.mkdir(exist_ok=True)
                move_result(source / part, destination / part, self.inputs_in(source) | self.inputs_in(destination))
        for folder in (source / OUTDATED, source):
            with suppress(OSError):
                folder.rmdir()
        return target

    def _free_numbers(self, start: int) -> Iterator[int]:
        return (number for number in count(start) if not self[number].exists())


def _answers(report: dict[str, Any] | None, wanted: Fingerprint) -> bool:
    return report is not None and Fingerprint.parse(report.get("fingerprint", "")).content == wanted.content


def _claims(
    stored: Mapping[int, _Stored], rows: Mapping[int, Fingerprint], unmarked: Mapping[int, int]
) -> dict[int, int]:
    """The row for each folder that has one: a row that it answers, or else a row of the same two images."""
    claimed: dict[int, int] = {}
    waiting = dict(rows)

    def claim(number: int, row: int) -> None:
        if number not in claimed and row in waiting:
            claimed[number] = row
            del waiting[row]

    for part in ("content", "pair"):
        folders = defaultdict(list)
        for number, found in stored.items():
            if number in waiting and getattr(found.fingerprint, part) == getattr(waiting[number], part):
                claim(number, number)
            if number not in claimed:
                folders[getattr(found.fingerprint, part)].append(number)
        for row, wanted in list(waiting.items()):
            if candidates := folders[getattr(wanted, part)]:
                claim(candidates.pop(0), row)
    for number, row in unmarked.items():
        if number in stored and not stored[number].fingerprint.pair:
            claim(number, row)
    return claimed
