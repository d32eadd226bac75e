"""report.html: one self-contained page."""

from html import escape
from typing import Any

import numpy as np

from cascadewarp.options import SIDES
from cascadewarp.results.display.film_legend import legend
from cascadewarp.results.display.markup import document, figure, paragraphs, table
from cascadewarp.results.display.palettes import jacobian_rgb
from cascadewarp.results.display.pictures import Panels
from cascadewarp.results.display.sheets import growth_sentences, spell, spell_interval, volume_notes, volume_table
from cascadewarp.results.metrics import HISTOGRAM_EDGES, INFORMATION_BINS
from cascadewarp.results.trust.quality import guide_table, quality_table

type Record = dict[str, Any]

_HEADLINES = {
    "ok": "Verdict: ok.",
    "check": "Verdict: check. Look at the result before you use it.",
    "failed": "Verdict: failed. Do not use this result.",
}
_CAPTIONS = {
    "fixed": "Fixed",
    "warped": "Moving, warped",
    "subtraction": "Fixed minus warped",
    "checkerboard": "Checkerboard",
    "before": "Before",
    "after": "After",
    "jacobian": "Jacobian",
    "uncertainty": "Possible error",
}
_SHOWN_ELSEWHERE = {"verdict", "warnings", "situation", "inputs", "metrics", "labels", "landmarks", "both_ways"}
_SHOWN_ELSEWHERE |= {"volume_change", "guides", "uncertainty"}
_FOR_PROGRAMS = {"format_version", "fingerprint", "files", "digests"}
_COLORS = (
    "Before and after: the fixed image is green and the moving one magenta; within one modality, what agrees is gray. "
    "Jacobian: red is larger in the moving image, blue is larger in the fixed image, and yellow is folding. "
    "Possible error: what the true error stays below nine times in ten, from blue (none) by yellow to red ({})."
)
_CONTOURS = "Contours of the fixed image are orange, and those carried from the moving image blue."
_GUIDES = "Guides steered the result, so they are no evidence of its accuracy."
_TOLERANCES = (
    "Tolerances are those of Table III of AAPM TG-132 (Brock et al., Med Phys 44:e43, 2017). For distances that is the "
    "longest side of a voxel, here in either image; the report expects 2 to 3 mm. For Dice it is 0.80 to 0.90, which "
    "a structure that is small or has grown cannot reach. Landmarks and contours measure accuracy; similarity does not."
)
_DEFINITIONS = {
    "Before": "As the images' headers place them.",
    "Similarity": f"Of stored intensities, where the images overlap. Mutual information uses {INFORMATION_BINS} bins.",
    "Jacobian": "Local size in the moving image over that in the fixed image, affine part included. "
    "SDlogJ is the standard deviation of ln J, not of ln(J + 3).",
    "Inverse consistency": "How far from its start a point ends after the transform and its numerical inverse. "
    "The consistency of both directions returns it by a second registration with the images exchanged.",
    "MDA, HD95": "The mean distance between two contours, and the larger of the two directed 95th percentiles.",
}
_UNCALIBRATED = "They are not calibrated, so distances are in pixels (px), and magnification is left out of sizes."
_REVIEW = "Reviewed by: ______________________ \u2003 Date: ______________ \u2003 Accepted for: ______________________"


def report_html(record: Record, planes: dict[str, Panels]) -> str:
    parts = [_summary(record)]
    if volumes := record.get("volume_change"):
        parts += ["<h2>Change in size</h2>", table(volume_table(volumes)), paragraphs(volume_notes(volumes), "note")]
    parts += ["<h2>Pictures</h2>", paragraphs(_legend(record), "note")]
    parts += [_slice(title, panels) for title, panels in planes.items()]
    parts += ["<h2>Quality</h2>", table(quality_table(record))]
    parts += [paragraphs([_TOLERANCES], "note")] * record["calibrated"]
    if guides := record.get("guides"):
        parts += ["<h2>Guides</h2>", paragraphs([_GUIDES]), table(guide_table(guides, record["distance_unit"]))]
    definitions = _DEFINITIONS | ({} if record["calibrated"] else {"Radiographs": _UNCALIBRATED})
    parts += [
        '<div class="columns"><section><h2>Jacobian histogram</h2>',
        _histogram(record["metrics"]["jacobian"]["histogram"]),
        "</section><section><h2>Definitions</h2><dl>",
        *(f"<dt>{term}.<dd>{escape(meaning)}" for term, meaning in definitions.items()),
        "</dl></section></div>",
        f'<h2>Settings and provenance</h2><div class="facts">{table(_facts(record))}</div>',
        f'<div class="review"><h2>Review</h2>{paragraphs([_REVIEW])}</div>',
    ]
    return document("Registration report", "\n".join(parts))


def _summary(record: Record) -> str:
    inputs, days, verdict = record.get("inputs", {}), record.get("days_apart"), record["verdict"]
    when = {record["earlier"]: f" ({spell_interval(days)} earlier)"} if days else {}
    images = "".join(
        f"<p><b>{side.title()}:</b> {escape(inputs[side])}{when.get(side, '')}</p>" for side in SIDES if side in inputs
    )
    rows = record.get("volume_change") if record.get("same_patient") is not False else None
    growth = growth_sentences(rows or [], days)
    undated = ["Without dates, the moving image counts as the earlier one."] * bool(growth and days is None)
    return (
        f"{images}{paragraphs(filter(None, [record.get('situation')]))}"
        f'<div class="verdict {escape(verdict)}"><b>{_HEADLINES[verdict]}</b>{paragraphs(record["warnings"])}</div>'
        f"{paragraphs(growth, 'lead')}{paragraphs(undated, 'note')}"
    )


def _legend(record: Record) -> list[str]:
    has_contours = record.get("labels") or {"fixed_labels", "moving_labels"} & record.get("inputs", {}).keys()
    top = "10 mm or more" if record["calibrated"] else "most"
    sentences = [_COLORS.format(top)] + [_CONTOURS] * bool(has_contours)
    if record["task"] == "chest-xray":
        words = legend(record["earlier"])
        sentences.append(f"Subtraction. {words.brighter}. {words.darker}. {words.hatched}.")
    return sentences


def _slice(title: str, panels: Panels) -> str:
    names = [name for name in _CAPTIONS if name in panels]
    figures = "".join(figure(panels[name], _CAPTIONS[name]) for name in names)
    heading = "" if title == "film" else f"<h3>{escape(title[0].upper() + title[1:])}</h3>"
    return f'<div class="slice">{heading}<div class="pictures">{figures}</div></div>'


def _facts(record: Record) -> list[list[str]]:
    facts = record.get("inputs", {}) | {
        name: _fact(name, value)
        for name, value in record.items()
        if value is not None and name not in _SHOWN_ELSEWHERE | _FOR_PROGRAMS
    }
    return [["Item", "Value"], *([name.replace("_", " "), text] for name, text in facts.items())]


def _fact(name: str, value: Any) -> str:
    if not name.endswith("_grid"):
        return spell(value)
    size, spacing = (" x ".join(map(spell, value[key])) for key in ("size", "spacing"))
    return f"{size} pixels" if len(value["size"]) == 2 else f"{size} voxels of {spacing} mm"


def _histogram(counts: list[int]) -> str:
    """The strip under the bars is the color scale of the Jacobian pictures."""
    colors = jacobian_rgb(np.sqrt(HISTOGRAM_EDGES[:-1] * HISTOGRAM_EDGES[1:])).astype(int).tolist()
    width, shapes = 400 / len(counts), []
    for index, (count, rgb) in enumerate(zip(counts, colors)):
        height, left = 130 * count / max(counts), f'x="{20 + index * width:.1f}" width="{width:.1f}"'
        shapes.append(f'<rect {left} y="{150 - height:.1f}" height="{height:.1f}" fill="#666" stroke="white"/>')
        shapes.append(f'<rect {left} y="153" height="12" fill="rgb{tuple(rgb)}"/>')
    shapes += [f'<text x="{20 + 100 * i}" y="180">{ratio}</text>' for i, ratio in enumerate(["≤ ¼", "½", 1, 2, "≥ 4"])]
    captions = {
        (220, 12): f"tallest bar: {max(counts) / sum(counts):.0%} of the overlap",
        (120, 198): "larger in the fixed image",
        (320, 198): "larger in the moving image",
    }
    shapes += [f'<text x="{x}" y="{y}">{text}</text>' for (x, y), text in captions.items()]
    return f'<svg viewBox="0 0 440 205" role="img" aria-label="Histogram of the Jacobian">{"".join(shapes)}</svg>'
