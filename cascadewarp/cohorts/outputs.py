"""A folder of files that are known by one table among them, and are replaced together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cascadewarp.errors import InputError
from cascadewarp.files.folders import check_folder
from cascadewarp.files.staging import locked, recover, staging_in


def check_outputs(folder: Path, patterns: Sequence[str], header: str, inputs: Sequence[Path]) -> list[Path]:
    """The files of an earlier run. The first of `patterns` is the table, whose first line starts with `header`."""
    check_folder(folder)
    recover(folder)
    present, table = [path for pattern in patterns for path in sorted(folder.glob(pattern))], folder / patterns[0]
    for source in inputs:
        if source.exists() and any(path.exists() and source.samefile(path) for path in present):
            raise InputError(f"The result would overwrite the input {source}; pick another output folder.")
    ours = table.is_file() and header.encode() in table.read_bytes()[: len(header) + 3]
    if strangers := [path for path in present if not ours or not path.is_file()]:
        raise InputError(f"{strangers[0]} is not part of a CascadeWarp result; pick another output folder.")
    return present


@contextmanager
def replacing_outputs(folder: Path, patterns: Sequence[str], header: str, inputs: Sequence[Path]) -> Iterator[Path]:
    """Yields a staging folder, whose files take the place of the earlier ones only if the block succeeds."""
    earlier = check_outputs(folder, patterns, header, inputs)
    with staging_in(folder) as staging, locked(folder):
        with staging.writing() as path:
            yield path
        staging.commit(obsolete=[path.name for path in earlier])
