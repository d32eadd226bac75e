"""What the panel says, as rich text in which names and messages stay plain text."""

from collections.abc import Sequence
from html import escape
from typing import Any

from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.views import View

# Readable on Slicer's light and dark themes.
_GREEN, _AMBER, _RED = "#2e8b57", "#c77700", "#e03c31"


def describeReport(report: dict[str, Any]) -> str:
    color, headline = {
        "ok": (_GREEN, _("Registered.")),
        "check": (_AMBER, _("Registered, but check the result.")),
        "failed": (_RED, _("Registration failed. Do not use this result.")),
    }[report["verdict"]]
    facts = _("Task: {task}. Device: {device}. Time: {seconds:.1f} s.").format_map(report)
    return _paragraphs(color, headline, [*report["warnings"], facts])


def describeError(error: Exception) -> str:
    return _paragraphs(_RED, _("Not registered."), [str(error)])


def describeNote(text: str) -> str:
    return f'<p style="margin: 2px 0">{escape(text)}</p>'


def describeView(view: View, report: dict[str, Any], dimension: int) -> str:
    if view is View.SUBTRACTION:
        return _("Fixed minus warped moving image. Bright: brighter in the fixed image. Gray: no change.")
    if view is View.BLEND:
        return _("The warped moving image over the fixed image. Move the slider to compare them.")
    text = _("Red: larger in the moving image. Blue: smaller. Gray: same size. Yellow: folding.")
    if dimension == 2 and not report.get("calibrated"):
        text += " " + _("Overall magnification is left out.")
    return text


def _paragraphs(color: str, headline: str, sentences: Sequence[str]) -> str:
    return f'<b style="color: {color}">{escape(headline)}</b>' + "".join(map(describeNote, sentences))
