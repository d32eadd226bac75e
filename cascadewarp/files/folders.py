"""Writing a result folder so that no input, no stranger's file and no earlier result is ever lost to a fault."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cascadewarp.errors import InputError
from cascadewarp.files.staging import locked, recover, staging_in

# The report goes last, and lists the others: a folder whose report lists its files is complete.
RESULT_FILES = (
    "transform.h5",
    "warped.nrrd",
    "jacobian.nrrd",
    "subtraction.nrrd",
    "uncertainty.nrrd",
    "overview.png",
    "volumes.csv",
    "report.html",
    "report.json",
)
_UNFINISHED = {"cascadewarp": "unfinished"}


def saved_report(folder: Path) -> dict[str, Any] | None:
    """The report of the result in `folder`, if there is one."""
    recover(folder)
    try:
        report = json.loads((folder / "report.json").read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None
    return report if isinstance(report, dict) and "cascadewarp" in report else None


def complete_report(folder: Path, names: Iterable[str] | None = None) -> dict[str, Any] | None:
    """The report of a finished result, if its files, or those in `names`, still have the size it gives them."""
    report = saved_report(folder)
    sizes = report.get("files") if report else None
    if not isinstance(sizes, dict):
        return None
    paths = [folder / name for name in names or sizes]
    return report if all(path.is_file() and path.stat().st_size == sizes.get(path.name) for path in paths) else None


def check_folder(folder: Path) -> None:
    if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
        raise InputError(f"The output {folder} is a file, or lies under one; name a folder.")


def check_result_folder(folder: Path, inputs: Iterable[Path]) -> None:
    check_folder(folder)
    report = saved_report(folder)
    present = [folder / name for name in RESULT_FILES if (folder / name).exists()]
    for source in inputs if present else ():
        if source.exists() and any(source.samefile(path) for path in present):
            raise InputError(f"The result would overwrite the input {source}; pick another output folder.")
    if strangers := [path for path in present if not report or path.is_dir()]:
        raise InputError(f"{strangers[0]} is not part of a CascadeWarp result; pick another output folder.")


@contextmanager
def replacing_results(folder: Path, inputs: Iterable[Path]) -> Iterator[Path]:
    """Yields a staging folder, whose files take the place of the earlier result only if the block succeeds."""
    check_result_folder(folder, inputs)
    with staging_in(folder) as staging, locked(folder):
        with staging.writing() as path:
            yield path
        staging.commit(obsolete=RESULT_FILES)


@contextmanager
def new_file(path: Path, overwrite: bool = False, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yields a path to write to. The file appears at `path` whole, and only if the block succeeds."""
    inputs = list(inputs)
    _check_replaceable(path, overwrite, inputs)
    with staging_in(path.parent) as staging:
        with staging.writing() as folder:
            yield folder / path.name
        for name in staging.written():  # some formats have a header and a data file
            _check_replaceable(path.with_name(name), overwrite, inputs)
        staging.commit()


def move_result(source: Path, target: Path, inputs: Collection[Path]) -> None:
    """Moves a result's files, and no others, in place of any result in `target`. If stopped, call it again."""
    for folder in (source, target):
        check_result_folder(folder, inputs)
    if saved_report(target) != _UNFINISHED:
        target.mkdir(exist_ok=True)
        for name in RESULT_FILES[:-1]:
            (target / name).unlink(missing_ok=True)
        with new_file(target / "report.json", overwrite=True) as marker:  # so that the folder is known as ours
            marker.write_text(json.dumps(_UNFINISHED), encoding="utf-8")
    for name in RESULT_FILES:
        if (source / name).exists():
            (source / name).replace(target / name)


def discard_result(folder: Path, inputs: Iterable[Path]) -> None:
    with suppress(InputError, OSError):  # what is not ours, or is now an input, stays
        check_result_folder(folder, inputs)
        for name in RESULT_FILES:
            (folder / name).unlink(missing_ok=True)
        folder.rmdir()


def _check_replaceable(path: Path, overwrite: bool, inputs: list[Path]) -> None:
    if path.exists():
        if any(source.exists() and source.samefile(path) for source in inputs):
            raise InputError(f"The output would overwrite the input {path}; pick another name.")
        if path.is_dir() or not overwrite:
            raise InputError(f"{path} exists already; pick another name, or pass --overwrite to replace a file.")
