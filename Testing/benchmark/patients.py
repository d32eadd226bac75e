"""How often films of one patient, and films of two, get the verdict `ok`; and the fit of the rule behind that."""

from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import numpy as np
import typer
from scipy import optimize
from typer import Argument, Option

import cascadewarp
from cascadewarp.anatomy import likeness
from cascadewarp.anatomy.study import Study
from cascadewarp.files.tables import read_file_table

_STRANGERS_PASSED = 0.07


def tell_patients_apart(
    table: Annotated[Path, Argument(help="Follow-up pairs; a patient's rows stand together.", exists=True)],
    offset: Annotated[int, Option(help="Each fixed film also meets the moving film so many rows on.")] = 7,
    fit: Annotated[bool, Option(help="Also print the weights for anatomy/likeness.py.")] = False,
) -> None:
    rows, signs = read_file_table(table), []
    passed: dict[bool, list[bool]] = {True: [], False: []}
    measure = likeness.likeness_signs
    for number, row in enumerate(rows):
        fixed = Study(row["fixed"])
        for same, other in ((True, row), (False, rows[(number + offset) % len(rows)])):
            with patch.object(likeness, "likeness_signs", wraps=measure) as spy:
                passed[same].append(cascadewarp.register(fixed, other["moving"]).report.verdict == "ok")
            if fit and spy.called:
                signs.append([*measure(*spy.call_args.args), same])
    print(f"ok: {sum(passed[True])} pairs of one patient and {sum(passed[False])} of two, each of {len(rows)}")
    if fit:
        _print_regression(np.array(signs)[:, :-1], np.array(signs)[:, -1] > 0)


def _print_regression(signs: np.ndarray, same: np.ndarray) -> None:
    design = np.column_stack([signs, np.ones(len(signs))])

    def loss(weights: np.ndarray) -> float:
        penalty = np.square(weights[:-1] * signs.std(0)).sum() / 2
        return np.logaddexp(0, np.where(same, -1, 1) * (design @ weights)).sum() + penalty

    weights = optimize.minimize(loss, np.zeros(design.shape[1])).x
    log_odds = design @ weights
    limit = np.quantile(log_odds[~same], 1 - _STRANGERS_PASSED)
    print(f"weights: {weights.round(2).tolist()}")
    print(f"above {limit:.2f}: {_STRANGERS_PASSED:.0%} of two, {(log_odds[same] > limit).mean():.0%} of one")
    for low in (-2, -3):
        print(f"below {low}: {(log_odds[~same] < low).mean():.0%} of two, {(log_odds[same] < low).mean():.1%} of one")


typer.run(tell_patients_apart)
