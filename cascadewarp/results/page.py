"""report.html: one self-contained page."""

import base64
import io
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from PIL import Image

from cascadewarp.results.metrics import HISTOGRAM_EDGES, INFORMATION_BINS
from cascadewarp.results.palettes import jacobian_rgb
from cascadewarp.results.pictures import Panels
from cascadewarp.results.sheets import Table, growth_sentences, quality_table, spell, volume_notes, volume_table

_SIDES = ("fixed", "moving")
_HEADLINES = {
    "ok": "Verdict: ok.",
    "check": "Verdict: check. Look at the result before you use it.",
    "failed": "Verdict: failed. Do not use this result.",
}
_CAPTIONS = {
    "before": "Before",
    "after": "After",
    "jacobian": "Jacobian",
    "fixed": "Fixed",
    "warped": "Moving, warped",
    "subtraction": "Fixed minus warped",
    "checkerboard": "Checkerboard",
}
_SHOWN_ELSEWHERE = {"verdict", "warnings", "inputs", "metrics", "labels", "landmarks", "both_ways", "volume_change"}
_FOR_PROGRAMS = {"format_version", "fingerprint", "files"}
_UNCALIBRATED = (
    "<dt>Radiographs.<dd>They are not calibrated, so distances are in pixels (px), and overall magnification is left "
    "out of the Jacobian."
)


def report_html(record: dict[str, Any], planes: dict[str, Panels]) -> str:
    inputs = record.get("inputs", {})
    facts = [[name.replace("_", " "), title] for name, title in inputs.items()]
    for name, value in record.items():
        if name not in _SHOWN_ELSEWHERE | _FOR_PROGRAMS:
            facts.append([name.replace("_", " "), _fact(name, value)])
    volumes, one_patient = record.get("volume_change"), record["same_patient"] is not False
    return Template(Path(__file__).with_suffix(".html").read_text(encoding="utf-8")).substitute(
        images="".join(f"<p><b>{side.title()}:</b> {escape(inputs[side])}</p>" for side in _SIDES if side in inputs),
        verdict=escape(record["verdict"]),
        headline=_HEADLINES[record["verdict"]],
        warnings=_lines(record["warnings"]),
        growth=_lines(growth_sentences(volumes, record["days_apart"]) if volumes and one_patient else []),
        pictures=_figures(planes),
        quality=_table(quality_table(record)),
        histogram=_histogram(record["metrics"]["jacobian"]["histogram"]),
        samples=f"{record['metrics']['samples']:,}",
        bins=INFORMATION_BINS,
        calibration="" if record["calibrated"] else _UNCALIBRATED,
        volumes=f"<h2>Change in size</h2>{_table(volume_table(volumes))}{_lines(volume_notes(volumes))}"
        if volumes
        else "",
        facts=_table([["Item", "Value"], *facts]),
    )


def _lines(sentences: list[str]) -> str:
    return "".join(f"<p>{escape(sentence)}</p>" for sentence in sentences)


def _fact(name: str, value: Any) -> str:
    if not name.endswith("_grid"):
        return spell(value)
    size, spacing = (" x ".join(map(spell, value[key])) for key in ("size", "spacing"))
    return f"{size} pixels" if len(value["size"]) == 2 else f"{size} voxels of {spacing} mm"


def _table(table: Table) -> str:
    header, *rows = ([escape(cell) for cell in row] for row in table)
    lines = ["<tr><th>" + "<th>".join(header), *("<tr><td>" + "<td>".join(row) for row in rows)]
    return f"<table>{''.join(lines)}</table>"


def _figures(planes: dict[str, Panels]) -> str:
    """Before, after and the Jacobian in each plane, and then the images themselves in the first."""
    first = next(iter(planes))
    shown = [(plane, name) for plane in planes for name in ("before", "after", "jacobian")]
    shown += [(first, name) for name in _CAPTIONS if name in planes[first] and (first, name) not in shown][:3]
    return "".join(
        _figure(planes[plane][name], _CAPTIONS[name] + (f", {plane}" if len(planes) > 1 else ""))
        for plane, name in shown
    )


def _figure(picture: Image.Image, caption: str) -> str:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=90, subsampling=0)
    source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<figure><img alt="{caption}" src="{source}"><figcaption>{caption}</figcaption></figure>'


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
