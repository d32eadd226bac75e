"""summary.csv: a line for each row of a batch."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cascadewarp.errors import InputError
from cascadewarp.files.folders import new_file
from cascadewarp.files.tables import table_text

Line = dict[str, Any]

_OPENING_COLUMNS = ("row", "fixed", "moving", "verdict", "task", "seconds")
_COLUMNS = (
    *_OPENING_COLUMNS,
    *("dice", "landmark_error", "hd95", "dice_before", "landmark_error_before", "hd95_before", "distance_unit"),
    *("ncc", "ncc_before", "folding_percent", "sd_log_jacobian", "volume_ratio", "message"),
)


def check_summary(path: Path) -> None:
    if path.exists() and not path.read_bytes().startswith(",".join(_OPENING_COLUMNS).encode()):
        raise InputError(f"{path} is not a CascadeWarp summary; move it, or pick another output folder.")


def write_summary(path: Path, lines: list[Line], inputs: Iterable[Path]) -> None:
    with new_file(path, overwrite=True, inputs=inputs) as staged:
        staged.write_bytes(table_text(lines, _COLUMNS).encode())


def summarize(record: dict[str, Any]) -> Line:
    """The cells that come from a result's report.json."""
    metrics, labels, landmarks = record["metrics"], record.get("labels", {}), record.get("landmarks", {})
    line = {name: record[name] for name in ("verdict", "task", "seconds", "distance_unit")}
    for stage, suffix in (("after", ""), ("before", "_before")):
        line[f"dice{suffix}"] = labels.get(f"dice_{stage}")
        line[f"hd95{suffix}"] = labels.get(f"hd95_{stage}")
        line[f"landmark_error{suffix}"] = landmarks.get(stage, {}).get("mean")
        line[f"ncc{suffix}"] = metrics[stage]["ncc"]
    return line | {
        "folding_percent": metrics["jacobian"]["folding_percent"],
        "sd_log_jacobian": metrics["jacobian"]["sd_log"],
        "volume_ratio": record["volume_change"][-1]["ratio"] if record.get("volume_change") else None,
        "message": " ".join(record["warnings"]),
    }
