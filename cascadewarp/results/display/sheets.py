"""A report's sizes as tables and sentences, worded once for the web page, the terminal and Slicer. Imports no torch."""

from typing import Any

Table = list[list[str]]  # the first row is the header

_VOLUMES = {
    "segment": "Segment",
    "growth_percent": "Growth (%)",
    "fixed_ml": "Fixed (mL)",
    "moving_ml": "Moving (mL)",
    "ratio": "Moving / fixed",
    "larger_in": "Larger in",
    "covered_percent": "In both images (%)",
    "measured_by": "Measured by",
    "uncertainty_mm": "Possible error (mm)",
    "uncertainty_px": "Possible error (px)",
}
_METHODS = {
    "outlines": "outlined on both images",
    "images": "estimated from one outline and the images",
    "deformation": "by the deformation",
}
_LESION_COLUMNS = {
    "lesion": "Lesion",
    "scan": "Scan",
    "days": "Days",
    "volume_ml": "Volume (mL)",
    "longest_diameter_mm": "Longest diameter (mm)",
    "growth_percent": "Growth (%)",
    "doubling_days": "Doubling time (days)",
    "status": "Status",
}
_MOST_SENTENCES = 5
_LEAST_SURE_GROWTH_PERCENT = 15
_DAYS_A_MONTH = 30.44


def volume_table(rows: list[dict[str, Any]]) -> Table:
    return _table(rows, _VOLUMES)


def lesion_table(rows: list[dict[str, Any]]) -> Table:
    """With no more digits than a measurement has."""
    spellings = {"volume_ml": spell_amount, "longest_diameter_mm": "{:.1f}".format}
    spellings |= {"growth_percent": "{:+z.0f}".format, "doubling_days": "{:.0f}".format}
    spelled = [row | {key: write(row[key]) for key, write in spellings.items() if row[key]} for row in rows]
    return _table(spelled, _LESION_COLUMNS)


def volume_notes(rows: list[dict[str, Any]]) -> list[str]:
    """Why cells are empty: each reason once, after the segments that it applies to."""
    titles: dict[str, list[str]] = {}
    for row in rows:
        if row.get("note"):
            titles.setdefault(row["note"], []).append(row["segment"])
    return [f"{', '.join(names)}: {note}" for note, names in titles.items()]


def growth_sentences(rows: list[dict[str, Any]], days_apart: int | None = None) -> list[str]:
    """What became of each segment from the earlier image to the later; of many, only those that changed most."""
    rows = [row for row in (rows[:-1] if len(rows) > 1 else rows) if "measured_by" in row]  # without the sum
    if len(rows) > _MOST_SENTENCES:
        rows = sorted(rows, key=lambda row: -abs(row["growth_percent"] or 0))[:_MOST_SENTENCES]
    return [growth_sentence(row, days_apart) for row in rows]


def growth_sentence(row: dict[str, Any], days_apart: int | None = None) -> str:
    name, growth = row["segment"], row["growth_percent"]
    volumes = sorted(volume for side in ("fixed", "moving") if (volume := row.get(f"{side}_ml")) is not None)
    if row["measured_by"] == "images" and volumes[0] == 0:
        change = "is new, at" if growth is None else "is no longer seen; it was"
        return f"{name} {change} {spell_amount(volumes[1])} mL."
    if growth is None:
        return f"{name}: growth unknown. {row['note']}".strip()
    sentence = f"{name} {_change(growth, days_apart)}"
    if volumes:
        sentence += ", from {} to {} mL".format(*map(spell_amount, volumes if growth > 0 else volumes[::-1]))
    return f"{sentence} ({_METHODS[row['measured_by']]})."


def course_sentence(rows: list[dict[str, Any]]) -> str:
    """One lesion over all its scans, from its rows of lesions.csv."""
    name, seen = rows[0]["lesion"], [row for row in rows if row["volume_ml"]]
    if not seen:
        return f"{name} could not be measured. {next((row['note'] for row in rows if row['note']), '')}".strip()
    first, last = seen[0], seen[-1]
    if first is last:
        sentences = [f"{name} measures {spell_amount(last['volume_ml'])} mL on scan {last['scan']}."]
    else:
        days = None if last["days"] is None else last["days"] - first["days"]
        volumes = f"from {spell_amount(first['volume_ml'])} to {spell_amount(last['volume_ml'])} mL"
        sentences = [f"{name} {_change(last['growth_percent'], days)}, {volumes}."]
        if 0 < abs(round(last["growth_percent"])) < _LEAST_SURE_GROWTH_PERCENT:
            sentences.append("That is within the error of measurement.")
        elif (last["doubling_days"] or 0) > 0 and round(last["growth_percent"]):
            sentences.append(f"Its volume doubles in {last['doubling_days']:.0f} days.")
    return " ".join(sentences + [f"Scan {row['scan']}: {row['status']}." for row in rows if not row["volume_ml"]])


def spell_interval(days: int) -> str:
    months = days / _DAYS_A_MONTH
    if months < 2:
        return "1 day" if days == 1 else f"{days} days"
    return f"{months:.0f} months" if months < 36 else f"{months / 12:.1f} years"


def _change(growth_percent: float, days: int | None) -> str:
    change = f"{'grew' if growth_percent > 0 else 'shrank'} by {abs(growth_percent):.0f} %"
    return (change if round(growth_percent) else "kept its size") + (f" in {spell_interval(days)}" if days else "")


def spell_amount(value: float) -> str:
    return f"{value:.0f}" if value >= 10 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"


def _table(rows: list[dict[str, Any]], titles: dict[str, str]) -> Table:
    keys = [key for key in titles if key in rows[0]]
    cells = (["" if row[key] is None else spell(row[key]) for key in keys] for row in rows)
    return [[titles[key] for key in keys], *cells]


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
