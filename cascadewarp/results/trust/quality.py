"""A report's quality figures as tables of text, with the tolerances of AAPM TG-132. Imports no torch."""

from collections.abc import Iterator
from typing import Any

from cascadewarp.results.display.sheets import Table, spell

type Figure = tuple[str, Any, Any, str]  # its title, its values before and after, and its tolerance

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
_LEAST_DICE = 0.8  # the lower end of what two people's outlines reach


def quality_table(record: dict[str, Any]) -> Table:
    """The tolerances are in a last column, which films lack: their distances are not calibrated."""
    rows = [["Measure", "Before", "After", "TG-132 tolerance"], *(list(map(spell, row)) for row in _figures(record))]
    return rows if record["calibrated"] else [row[:-1] for row in rows]


def guide_table(guides: list[dict[str, Any]], unit: str) -> Table:
    rows = [["Guide", "Kind", "Before", "After", "Status"]]
    for guide in guides:
        pattern = "Dice {}" if guide["kind"] == "contour" else f"{{}} {unit}"
        values = ["" if guide[stage] is None else pattern.format(spell(guide[stage])) for stage in _STAGES]
        rows.append([guide["name"], guide["kind"], *values, guide["status"]])
    return rows


def _figures(record: dict[str, Any]) -> Iterator[Figure]:
    metrics, unit = record["metrics"], record["distance_unit"]
    voxel_mm = max(*record["fixed_grid"]["spacing"], *record["moving_grid"]["spacing"])

    def within_a_voxel(distance_mm: float | None) -> str:
        return _tolerance(f"≤ {voxel_mm:.2g} mm", distance_mm is not None and distance_mm <= voxel_mm)

    if (landmarks := record.get("landmarks")) and landmarks["count"]:
        for key, name in _SPREAD.items():
            before, after = (landmarks[stage][key] for stage in _STAGES)
            title = f"Error of {landmarks['count']} landmarks, {name} ({unit})"
            yield title, before, after, within_a_voxel(after) if key == "mean" else ""
    if labels := record.get("labels"):
        means = [labels | {"segment": "mean"}] if len(labels["segments"]) > 1 and "dice_after" in labels else []
        for key, pattern in (("dice", "Dice, {}"), ("mda", f"MDA, {{}} ({unit})"), ("hd95", f"HD95, {{}} ({unit})")):
            for row in (row for row in means + labels["segments"] if f"{key}_after" in row):
                before, after = (row[f"{key}_{stage}"] for stage in _STAGES)
                tolerance = within_a_voxel(after) if key == "mda" else ""
                if key == "dice":
                    tolerance = _tolerance(f"≥ {_LEAST_DICE}", after >= _LEAST_DICE)
                name = f"{row['segment']}, a guide" if row.get("guide") else row["segment"]
                yield pattern.format(name), before, after, "" if row.get("guide") else tolerance
    if errors := record.get("uncertainty"):
        for key, name in (("median", "median"), ("p90", "90th percentile")):
            yield f"Possible error, {name} ({unit})", "", errors[key], ""
    for key, name in _SIMILARITIES.items():
        yield name, metrics["before"][key], metrics["after"][key], ""
    for key, name in _JACOBIAN.items():
        value = metrics["jacobian"][key]
        yield name, "", value, _tolerance("none", value == 0) if key == "folding_percent" else ""
    for key, title in _ROUND_TRIPS.items():
        errors = metrics.get(key) or record.get(key) or {}
        for kind in ("mean", "max") if errors else ():
            tolerance = within_a_voxel(errors[kind]) if (key, kind) == ("both_ways", "mean") else ""
            yield f"{title}, {_SPREAD[kind]} ({unit})", "", errors[kind], tolerance


def _tolerance(limit: str, met: bool) -> str:
    return f"{limit}: {'met' if met else 'NOT met'}"
