"""Every scored result in a folder, as tables and as a plot of accuracy against time."""

import json
from collections.abc import Callable
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from statistics import fmean, median
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from cascadewarp.files.tables import table_text
from Testing.benchmark.peers import PEERS
from Testing.benchmark.timing import VARIANTS

Line = dict[str, Any]

# Each figure's heading, its format, and how the pairs' values become one.
_FIGURES: dict[str, tuple[str, str, Callable[[list[float]], float]]] = {
    "seconds": ("Median seconds", ".3g", median),
    "peak_mib": ("Peak MiB", ".0f", max),
    "peak_gpu_mib": ("Peak GPU MiB", ".0f", max),
    "dice": ("Dice", ".3f", fmean),
    "landmark_error": ("Landmark error", ".2f", fmean),
    "ok": ("Verdict ok", "d", sum),
    "folding_percent": ("Folding %", ".2g", fmean),
}
_METHODS = [*VARIANTS, *PEERS]


def write_summary(folder: Path) -> str:
    """Writes pairs.csv, summary.csv, summary.md and accuracy-against-time.png, and returns the Markdown."""
    pairs = [
        {"table": table.name, "method": method, "row": int(path.parent.name), **report}
        | ({"ok": int(report["verdict"] == "ok")} if "verdict" in report else {})
        for table in sorted(folder.iterdir())
        for method in _METHODS
        for path in sorted(table.glob(f"{method}/*/report.json"))
        if "folding_percent" in (report := json.loads(path.read_text()))
    ]
    if not pairs:
        return "There are no results."
    lines = [_pooled(list(group)) for _, group in groupby(pairs, itemgetter("table", "method"))]
    tables = {name: list(group) for name, group in groupby(lines, itemgetter("table"))}
    markdown = "\n".join(_markdown(name, table) for name, table in tables.items())
    for name, text in {
        "pairs.csv": table_text(pairs),
        "summary.csv": table_text(lines),
        "summary.md": markdown,
    }.items():
        (folder / name).write_bytes(text.encode())
    columns = min(3, len(tables))
    rows = -(-len(tables) // columns)
    figure = Figure((4.5 * columns, 3.6 * rows), layout="constrained")
    for index, (name, table) in enumerate(tables.items(), 1):
        _plot(figure.add_subplot(rows, columns, index, title=name), table)
    markers = {line.get_label(): line for axes in figure.axes for line in axes.get_lines()}
    figure.legend(handles=list(markers.values()), loc="outside lower center", ncols=3 * columns)
    figure.savefig(folder / "accuracy-against-time.png", dpi=120)
    return markdown


def _pooled(pairs: list[Line]) -> Line:
    line = {"table": pairs[0]["table"], "method": pairs[0]["method"], "pairs": len(pairs)}
    for figure, (_, _, pool) in _FIGURES.items():
        for name in (figure, f"{figure}_before"):
            if values := [pair[name] for pair in pairs if name in pair]:
                line[name] = round(pool(values), 6)
    return line | {"hardware": pairs[0]["hardware"]}


def _markdown(name: str, lines: list[Line]) -> str:
    shown = {figure: style for figure, style in _FIGURES.items() if any(figure in line for line in lines)}
    fullest = max(lines, key=itemgetter("pairs"))
    before = {figure: fullest.get(f"{figure}_before") for figure in shown} | {"pairs": fullest["pairs"]}
    rows = [["Method", "Pairs", *(heading for heading, _, _ in shown.values())], ["---"] * (2 + len(shown))]
    for line in (before | {"method": "before"}, *lines):
        cells = ("" if line.get(figure) is None else format(line[figure], style[1]) for figure, style in shown.items())
        rows.append(
            [f"CascadeWarp {line['method']}" if line["method"] in VARIANTS else line["method"], line["pairs"], *cells]
        )
    hardware = "; ".join(dict.fromkeys(line["hardware"] for line in lines))
    table = "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)
    return f"### {name}\n\n{hardware}\n\n{table}{_lead(lines)}"


def _lead(lines: list[Line]) -> str:
    """Standard quality's speed against the most accurate peer, among those that finished as many pairs."""
    own = next((line for line in lines if line["method"] == "standard"), {})
    peers = [line for line in lines if line["method"] in PEERS and line["pairs"] == own.get("pairs")]
    if not peers or not own.keys() & {"landmark_error", "dice"}:
        return ""
    best = min(peers, key=lambda line: line["landmark_error"] if "landmark_error" in line else -line["dice"])
    ratio = best["seconds"] / own["seconds"]
    return f"\nStandard is {ratio:.1f} times as fast as {best['method']}, the most accurate peer.\n"


def _plot(axes: Axes, lines: list[Line]) -> None:
    figure = next(name for name in ("landmark_error", "dice", "folding_percent") if name in lines[0])
    for line in lines:
        if figure in line:
            marker = "o" if line["method"] in VARIANTS else "s"
            color = f"C{_METHODS.index(line['method'])}"
            axes.plot(line["seconds"], line[figure], marker, color=color, label=line["method"])
    axes.set(xscale="log", xlabel=_FIGURES["seconds"][0], ylabel=_FIGURES[figure][0])
    axes.yaxis.set_inverted(figure != "dice")  # better is always up and to the left
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    axes.grid(alpha=0.3)
