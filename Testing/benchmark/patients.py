"""How often films of one patient, and films of two, get the verdict `ok`, and why the others do not."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import cascadewarp
from cascadewarp.files.tables import read_file_table


def tell_patients_apart(
    table: Annotated[Path, Argument(help="Follow-up pairs; a patient's rows stand together.", exists=True)],
    offset: Annotated[int, Option(help="Each fixed film also meets the moving film so many rows on.")] = 7,
) -> None:
    rows = read_file_table(table)
    for name, others in (("One patient", rows), ("Two patients", rows[offset:] + rows[:offset])):
        reports = [cascadewarp.register(row["fixed"], other["moving"]).report for row, other in zip(rows, others)]
        print(f"{name}: {sum(report.verdict == 'ok' for report in reports)} of {len(rows)} are ok")
        for warning, count in Counter(warning for report in reports for warning in report.warnings).most_common():
            print(f"{count:5} {warning}")


typer.run(tell_patients_apart)
