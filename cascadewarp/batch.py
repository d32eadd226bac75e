"""Registering every row of a pairs table."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from cascadewarp.errors import InputError
from cascadewarp.folders import check_result_folder
from cascadewarp.images.reading import read_overlay
from cascadewarp.options import Options
from cascadewarp.pipeline import register
from cascadewarp.quality.scores import dice, landmark_error
from cascadewarp.result import Result
from cascadewarp.tables import read_landmark_pair

SUMMARY_COLUMNS = ("row", "fixed", "moving", "verdict", "task", "seconds", "dice", "landmark_error", "message")
Line = dict[str, object]


def register_rows(rows: Sequence[dict[str, Path]], folder: Path, options: Options) -> Iterator[Line]:
    """Row n goes to ``folder/000n``. Yields its line of ``summary.csv``; a bad row does not stop the others."""
    inputs = {path for row in rows for path in row.values()}
    summary = folder / "summary.csv"
    check_result_folder(folder / "0001", inputs)
    if summary.exists() and not summary.read_bytes().startswith(",".join(SUMMARY_COLUMNS).encode()):
        raise InputError(f"{summary} is not a CascadeWarp summary; pick another output folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with summary.open("w", newline="", encoding="utf-8", buffering=1) as file:
        writer = csv.DictWriter(file, SUMMARY_COLUMNS)
        writer.writeheader()
        for number, row in enumerate(rows, 1):
            line: Line = {"row": number, "fixed": row.get("fixed", ""), "moving": row.get("moving", "")}
            try:
                check_result_folder(folder / f"{number:04d}", inputs)
                line |= _register_row(row, folder / f"{number:04d}", options)
            except InputError as error:
                line |= {"verdict": "refused", "message": str(error)}
            except (ArithmeticError, MemoryError, OSError, RuntimeError) as error:
                line |= {"verdict": "error", "message": " ".join(str(error).split())}
            writer.writerow({name: _as_text(value) for name, value in line.items()})
            yield line


def _register_row(row: dict[str, Path], folder: Path, options: Options) -> Line:
    if "fixed" not in row or "moving" not in row:
        raise InputError("The row lacks a fixed or a moving image; name both.")
    masks = {"fixed_mask": row.get("fixed_mask"), "moving_mask": row.get("moving_mask")}
    result = register(row["fixed"], row["moving"], **masks, **asdict(options))  # type: ignore[arg-type]
    scores = _scores(row, result)
    result.report.update(scores)
    result.save(folder)
    report = result.report
    return (
        {name: report[name] for name in ("verdict", "task", "seconds")}
        | scores
        | {"message": " ".join(report["warnings"])}
    )


def _scores(row: dict[str, Path], result: Result) -> dict[str, float]:
    scores = {}
    if "fixed_labels" in row and "moving_labels" in row:
        fixed = read_overlay(row["fixed_labels"], result.fixed, "fixed labels")
        moving = read_overlay(row["moving_labels"], result.moving, "moving labels")
        scores["dice"] = round(dice(fixed, moving, result.transform), 4)
    if landmarks := read_landmark_pair(row, result.fixed.GetDimension()):
        scores["landmark_error"] = round(landmark_error(*landmarks, result.transform), 3)
    return scores


def _as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str | Path) and str(value).startswith(tuple("=+-@\t\r")) else value
