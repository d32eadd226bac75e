"""A 4D scan as a batch: every phase is registered to one reference."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cascadewarp.cohorts.batch import Batch, FilePath, OnRow
from cascadewarp.cohorts.pair import Pair, Phase
from cascadewarp.cohorts.summary import Line
from cascadewarp.errors import InputError
from cascadewarp.files.reading import read_phases
from cascadewarp.progress import Progress


def register_phases(
    phases: FilePath | Iterable[FilePath],
    folder: FilePath,
    *,
    reference: int | FilePath = 1,
    progress: Progress | None = None,
    on_row: OnRow | None = None,
    **options: Any,
) -> list[Line]:
    """Registers phase n to the reference into ``folder/000n``, and returns the lines of ``folder/summary.csv``.

    `phases` is a 4D file or a Slicer sequence, or a file for each phase. `reference` is the fixed image: another file,
    or the number of a phase, counted from 1, which then has no row. The rest is as in `register_batch`.
    """
    sources: dict[int, Path | Phase]
    if isinstance(phases, str | os.PathLike):
        volumes = read_phases(phases, "4D scan")
        sources = {number: Phase(Path(phases), number, image) for number, image in enumerate(volumes, 1)}
    else:
        sources = {number: Path(path) for number, path in enumerate(phases, 1)}
    if isinstance(reference, str | os.PathLike):
        fixed: Path | Phase = Path(reference)
    elif reference in sources:
        fixed = sources.pop(reference)
    else:
        raise InputError(f"There is no phase {reference}; give the reference a number from 1 to {len(sources)}.")
    rows = {number: Pair({"fixed": fixed, "moving": moving}) for number, moving in sources.items()}
    return Batch(rows, Path(folder), options, both_ways=False).run(progress, on_row)
