"""A 4D scan as a batch: every phase is registered to one reference."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cascadewarp.cohorts.batch import Batch, FilePath, OnRow
from cascadewarp.cohorts.pair import Input, Pair, Phase
from cascadewarp.cohorts.phase_order import pair_phases, warn_if_out_of_order
from cascadewarp.cohorts.summary import Line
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
    scan, sources = None, list[Input]()
    if isinstance(phases, str | os.PathLike):
        scan = Path(phases)
        sources += [Phase(scan, number, image) for number, image in enumerate(read_phases(scan, "4D scan"), 1)]
    else:
        warn_if_out_of_order(files := [Path(path) for path in phases])
        sources += files
    fixed, moving = pair_phases(
        sources, Path(reference) if isinstance(reference, str | os.PathLike) else int(reference)
    )
    rows = {number: Pair({"fixed": fixed, "moving": phase}) for number, phase in moving.items()}
    return Batch(rows, Path(folder), options, both_ways=False, source=scan).run(progress, on_row)
