"""Writing a result folder so that no input, no stranger's file and no earlier result is ever lost to a fault."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cascadewarp.errors import InputError

# The report goes last: a folder that has one is complete.
RESULT_FILES = (
    "transform.h5",
    "warped.nrrd",
    "jacobian.nrrd",
    "subtraction.nrrd",
    "overview.png",
    "report.html",
    "report.json",
)


def saved_report(folder: Path) -> dict[str, Any] | None:
    """The report of the result in `folder`, if there is one."""
    try:
        report = json.loads((folder / "report.json").read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None
    return report if isinstance(report, dict) and "cascadewarp" in report else None


def check_result_folder(folder: Path, inputs: Iterable[Path]) -> None:
    if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
        raise InputError(f"The output {folder} is a file, or lies under one; name a folder.")
    present = [folder / name for name in RESULT_FILES if (folder / name).exists()]
    for source in inputs:
        if source.exists() and any(source.samefile(path) for path in present):
            raise InputError(f"The result would overwrite the input {source}; pick another output folder.")
    if present and not saved_report(folder):
        raise InputError(f"{present[0]} is not part of a CascadeWarp result; pick another output folder.")


@contextmanager
def replacing_results(folder: Path, inputs: Iterable[Path]) -> Iterator[Path]:
    """Yields a staging folder, whose files take the place of the earlier result only if the block succeeds."""
    check_result_folder(folder, inputs)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".unfinished-", dir=folder) as name:
        staging = Path(name)
        yield staging
        for file in RESULT_FILES:
            if (staging / file).exists():
                (staging / file).replace(folder / file)
            else:
                (folder / file).unlink(missing_ok=True)
