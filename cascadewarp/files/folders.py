"""Writing a result folder so that no input, no stranger's file and no earlier result is ever lost to a fault."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any
from uuid import uuid4

from cascadewarp.errors import InputError

# The report goes last, and lists the others: a folder whose report lists its files is complete.
RESULT_FILES = (
    "transform.h5",
    "warped.nrrd",
    "jacobian.nrrd",
    "subtraction.nrrd",
    "overview.png",
    "volumes.csv",
    "report.html",
    "report.json",
)
_STAGING = ".unfinished-"
_FILE_STAGING = ".writing-"


def saved_report(folder: Path) -> dict[str, Any] | None:
    """The report of the result in `folder`, if there is one."""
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
    present = [folder / name for name in RESULT_FILES if (folder / name).exists()]
    for source in inputs if present else ():
        if source.exists() and any(source.samefile(path) for path in present):
            raise InputError(f"The result would overwrite the input {source}; pick another output folder.")
    if present and not saved_report(folder):
        raise InputError(f"{present[0]} is not part of a CascadeWarp result; pick another output folder.")


@contextmanager
def replacing_results(folder: Path, inputs: Iterable[Path]) -> Iterator[Path]:
    """Yields a staging folder, whose files take the place of the earlier result only if the block succeeds."""
    check_result_folder(folder, inputs)
    for abandoned in folder.glob(f"{_STAGING}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with _staging(folder, _STAGING) as staging:
        with _noticing_a_full_disk(folder):
            yield staging
        # Stopped halfway, the folder must be known as ours, and as neither the old result nor the new one.
        (staging / "marker").write_text('{"cascadewarp": "unfinished"}\n', encoding="utf-8")
        (staging / "marker").replace(folder / "report.json")
        _move_results(staging, folder)


def set_aside(folder: Path, inputs: Iterable[Path]) -> None:
    """Moves a result that no longer answers to its inputs into the subfolder ``outdated``."""
    if saved_report(folder):
        for each in (folder, folder / "outdated"):
            check_result_folder(each, inputs)
        (folder / "outdated").mkdir(exist_ok=True)
        _move_results(folder, folder / "outdated")


def discard_outdated(folder: Path, inputs: Iterable[Path]) -> None:
    with suppress(InputError, OSError):  # what is not ours, or is now an input, stays
        check_result_folder(folder / "outdated", inputs)
        for file in RESULT_FILES:
            (folder / "outdated" / file).unlink(missing_ok=True)
        (folder / "outdated").rmdir()


@contextmanager
def new_file(path: Path, overwrite: bool = False, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yields a path to write to. The file appears at `path` whole, and only if the block succeeds."""
    inputs = list(inputs)
    _check_replaceable(path, overwrite, inputs)
    with _staging(path.parent, _FILE_STAGING) as staging:
        with _noticing_a_full_disk(path.parent):
            yield staging / path.name
        written = list(staging.iterdir())  # some formats have a header and a data file
        for file in written:
            _check_replaceable(path.with_name(file.name), overwrite, inputs)
        for file in written:
            file.replace(path.with_name(file.name))


@contextmanager
def _staging(folder: Path, prefix: str) -> Iterator[Path]:
    """Not a `TemporaryDirectory`, which Ctrl-C leaves behind if it comes while that is being made."""
    staging = folder / f"{prefix}{uuid4().hex[:8]}"
    try:
        staging.mkdir(parents=True)
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _check_replaceable(path: Path, overwrite: bool, inputs: list[Path]) -> None:
    if path.exists():
        if any(source.exists() and source.samefile(path) for source in inputs):
            raise InputError(f"The output would overwrite the input {path}; pick another name.")
        if path.is_dir() or not overwrite:
            raise InputError(f"{path} exists already; pick another name, or pass --overwrite to replace a file.")


@contextmanager
def _noticing_a_full_disk(folder: Path) -> Iterator[None]:
    """On a full disk, ITK's NIfTI and TIFF writers leave a cut file without complaint, and its others name no cause."""
    try:
        yield
    finally:
        try:
            with TemporaryFile(dir=folder) as probe:
                probe.write(os.urandom(65_536))
        except OSError as error:
            raise OSError(
                f"{folder} cannot be written ({error.strerror}); free some space, or pick another."
            ) from error


def _move_results(source: Path, target: Path) -> None:
    for file in RESULT_FILES:
        if (source / file).exists():
            (source / file).replace(target / file)
        else:
            (target / file).unlink(missing_ok=True)
