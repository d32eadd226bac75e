"""A report's figures as tables of text, worded once for the web page, the terminal and Slicer. Imports no torch."""

from typing import Any

Table = list[list[str]]  # the first row is the header

_STAGES = ("before", "after")
_SIMILARITIES = {
    "overlap_percent": "Fixed image covered (%)",
    "mse": "Mean squared error (intensity²)",
    "ncc": "Normalized cross-correlation",
    "mutual_information_bits": "Mutual information (bits)",
}
_JACOBIAN = {
    "min": "Jacobian, minimum",
    "p1": "Jacobian, 1st percentile",
    "median": "Jacobian, median",
    "p99": "Jacobian, 99th percentile",
    "max": "Jacobian, maximum",
    "sd_log": "SDlogJ (SD of ln J)",
    "folding_percent": "Folding (% with J ≤ 0)",
}
_ROUND_TRIPS = {"inverse_consistency": "Inverse consistency", "both_ways": "Consistency of both directions"}
_SPREAD = {"mean": "mean", "p95": "95th percentile", "max": "maximum"}
_VOLUMES = {
    "segment": "Segment",
    "fixed_ml": "Fixed (mL)",
    "moving_ml": "Moving (mL)",
    "ratio": "Moving / fixed",
    "change_percent": "Change (%)",
    "larger_in": "Larger in",
    "covered_percent": "In both images (%)",
}


def quality_table(record: dict[str, Any]) -> Table:
    figures, unit = record["metrics"], record["distance_unit"]
    rows: list[list[Any]] = [["Measure", "Before", "After"]]
    if landmarks := record.get("landmarks"):
        for key, name in _SPREAD.items():
            title = f"Error of {landmarks['count']} landmarks, {name} ({unit})"
            rows.append([title, *(landmarks[stage][key] for stage in _STAGES)])
    if labels := record.get("labels"):
        means = [labels | {"segment": "mean"}] if len(labels["segments"]) > 1 else []
        for key, pattern in (("dice", "Dice, {}"), ("hd95", f"HD95, {{}} ({unit})")):
            for row in means + labels["segments"]:
                rows.append([pattern.format(row["segment"]), *(row[f"{key}_{stage}"] for stage in _STAGES)])
    rows += [[name, *(figures[stage][key] for stage in _STAGES)] for key, name in _SIMILARITIES.items()]
    rows += [[name, "", figures["jacobian"][key]] for key, name in _JACOBIAN.items()]
    for key, title in _ROUND_TRIPS.items():
        if errors := figures.get(key) or record.get(key):
            rows += [[f"{title}, {_SPREAD[kind]} ({unit})", "", errors[kind]] for kind in ("mean", "max")]
    return [[spell(cell) for cell in row] for row in rows]


def volume_table(rows: list[dict[str, Any]]) -> Table:
    return [[_VOLUMES[key] for key in rows[0]], *([spell(cell) for cell in row.values()] for row in rows)]


def describe_residual(errors: dict[str, float] | None, unit: str) -> str:
    if errors is None:
        return "The images do not overlap, so the inverse has no residual error to measure."
    return f"Residual error of the inverse: mean {errors['mean']:.2f} {unit}, maximum {errors['max']:.2f} {unit}."


def spell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(spell, value)) or "none"
    if isinstance(value, dict):
        return ", ".join(f"{name} {spell(entry)}" for name, entry in value.items())
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "n/a" if value is None else str(value)
