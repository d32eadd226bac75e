"""summary.csv: a line for each row of a batch."""

import math
import warnings
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from cascadewarp.errors import InputError, InputWarning
from cascadewarp.files.folders import new_file
from cascadewarp.files.tables import read_sheet, table_text

type Line = dict[str, Any]

_OPENING_COLUMNS = ("row", "fixed", "moving", "verdict", "task", "seconds")
_COLUMNS = (
    *_OPENING_COLUMNS,
    *("dice", "landmark_error", "hd95", "dice_before", "landmark_error_before", "hd95_before", "distance_unit"),
    *("ncc", "ncc_before", "folding_percent", "sd_log_jacobian", "volume_ratio", "message"),
    *("situation", "uncertainty_median", "uncertainty_p90"),
)
_MOST_REWRITES = 50  # during a run, which keeps the work linear in the rows


class Summary:
    def __init__(self, folder: Path, lines: dict[int, Line], inputs: Collection[Path]) -> None:
        """`lines`, by row, are the caller's to change. Refuses a summary.csv that is not ours to replace."""
        self._path, self._lines, self._inputs = folder / "summary.csv", lines, inputs
        self._stand_in = folder / "summary-new.csv"
        self._unwritten = 0
        self.earlier = _read(self._path)

    def row_finished(self) -> None:
        self._unwritten += 1
        if self._unwritten >= math.ceil(len(self._lines) / _MOST_REWRITES):
            self.write()

    def write(self) -> bool:
        """False if the file cannot be replaced, as on Windows while it is open in Excel."""
        self._unwritten = 0
        try:
            self._write_to(self._path)
        except PermissionError:
            return False
        with suppress(InputError, OSError):
            if _read(self._stand_in):
                self._stand_in.unlink()
        return True

    def finish(self) -> None:
        if not self.write():
            _read(self._stand_in)
            self._write_to(self._stand_in)
            sentence = f"{self._path} is open in another program and is out of date; this run's is {self._stand_in}."
            warnings.warn(sentence, InputWarning, stacklevel=2)

    def _write_to(self, path: Path) -> None:
        with new_file(path, overwrite=True, inputs=self._inputs) as staged:
            staged.write_bytes(table_text(list(self._lines.values()), _COLUMNS).encode())


def _read(path: Path) -> list[dict[str, str]]:
    """The lines of an earlier summary, also if a spreadsheet has saved it again."""
    if not path.exists():
        return []
    with suppress(InputError):
        sheet = read_sheet(path, [_OPENING_COLUMNS])
        if set(sheet.columns) <= {*_COLUMNS, ""}:
            return [dict(zip(sheet.columns, row)) for row in sheet.rows]
    raise InputError(f"{path} is not a CascadeWarp summary, or has columns of yours; move it, or pick another folder.")


def summarize(record: dict[str, Any]) -> Line:
    """The cells that come from a result's report.json."""
    metrics, labels, landmarks = record["metrics"], record.get("labels", {}), record.get("landmarks", {})
    line = {name: record[name] for name in ("verdict", "task", "seconds", "distance_unit")}
    for stage, suffix in (("after", ""), ("before", "_before")):
        line[f"dice{suffix}"] = labels.get(f"dice_{stage}")
        line[f"hd95{suffix}"] = labels.get(f"hd95_{stage}")
        line[f"landmark_error{suffix}"] = landmarks.get(stage, {}).get("mean")
        line[f"ncc{suffix}"] = metrics[stage]["ncc"]
    line |= {f"uncertainty_{name}": (record.get("uncertainty") or {}).get(name) for name in ("median", "p90")}
    return line | {
        "folding_percent": metrics["jacobian"]["folding_percent"],
        "sd_log_jacobian": metrics["jacobian"]["sd_log"],
        "volume_ratio": record["volume_change"][-1]["ratio"] if record.get("volume_change") else None,
        "message": " ".join(record["warnings"]),
        "situation": record.get("situation"),
    }
