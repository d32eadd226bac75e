"""The commands that follow a lesion over visits, and a contour over a breath."""

from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import cascadewarp
from cascadewarp.cli.choices import Output, with_options
from cascadewarp.cli.console import FAILED, progress_bar, warn
from cascadewarp.errors import InputError
from cascadewarp.results.display.sheets import course_sentence


@with_options("task", "quality", "device", "smoothness", "rigid_only", "weights")
def follow_up(
    scan: Annotated[list[Path], Argument(help="One patient's CT or MR volumes: by date, or oldest first as given.")],
    lesions: Annotated[Path, Option(help="A point in each lesion (.csv, .fcsv, .mrk.json), or their labels.")],
    output: Output,
    on: Annotated[int, Option(help="The scan that the lesions are marked on, counted from the oldest.")] = 1,
    corrected: Annotated[
        list[str] | None, Option(metavar="N=FILE", help="Labels that replace the outlines found on scan N.")
    ] = None,
    **choices: Any,
) -> None:
    """Find and measure solid lesions in every scan of a patient.

    Scans are ordered by date if all have one. If the lesions are given as labels, their volumes on the other scans are
    as generous as those. A corrected file keeps the lesions' numbers or names.

    In lesions.csv, a lesion that is gone or not yet present has a volume of 0. One that is out of view, unclear or not
    registered has none, and the reason is in the column note.
    """
    corrections = {}
    for number, _, file in (text.partition("=") for text in corrected or []):
        if not (number.isdecimal() and file) or int(number) in corrections:
            raise InputError("Give each scan's correction once, as its number and a file: --corrected 2=outlines.nrrd.")
        corrections[int(number)] = file
    with progress_bar() as progress:
        rows = cascadewarp.follow_up(
            scan, lesions, output, on=on, corrections=corrections, progress=progress, on_remark=warn, **choices
        )
    for _, own in groupby(rows, lambda row: row["lesion"]):
        print(course_sentence(list(own)))
    print(f"Report: {output / 'lesions.html'}")
    if any(row["status"] == "not registered" for row in rows):
        raise Exit(FAILED)


def motion(
    phases: Annotated[Path, Argument(help="The output folder of `cascadewarp phases`.")],
    output: Output,
    contours: Annotated[Path | None, Option(help="A label map or segmentation on the reference.")] = None,
) -> None:
    """Carry contours to every phase of a 4D scan, with their union and path, and map the lungs' ventilation."""
    from cascadewarp.cohorts.motion import write_motion

    for sentence in write_motion(phases, output, contours):
        print(sentence)
    print(f"Written to {output}")


COMMANDS = follow_up, motion
