"""What the panel says, as rich text in which names and messages stay plain text."""

import logging
from collections import Counter
from collections.abc import Sequence
from html import escape
from typing import Any

from cascadewarp import InputError
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs.client import WorkerError
from CascadeWarpLib.jobs.job import CanceledError
from CascadeWarpLib.jobs.phases import PhaseResult
from CascadeWarpLib.scene.views import View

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


def describePhases(result: PhaseResult) -> str:
    verdicts = Counter(report["verdict"] for report in result.reports.values())
    color = _RED if verdicts["failed"] else _AMBER if verdicts["check"] else _GREEN
    headline = _("Phases: {ok} registered, {check} to check, {failed} failed.").format_map(verdicts)
    return _paragraphs(color, headline, [_("Created the sequence '{name}'.").format(name=result.transforms.GetName())])


def describeError(error: Exception, headline: str) -> str:
    """Also logs what a refusal does not explain."""
    if isinstance(error, CanceledError):
        return describeNote(str(error))
    if isinstance(error, WorkerError):
        logging.error("%s\n%s", error, error.details)
    elif not isinstance(error, InputError):
        logging.error(headline, exc_info=error)
    return _paragraphs(_RED, headline, [str(error)])


def describeNote(text: str) -> str:
    return f'<p style="margin: 2px 0">{escape(text)}</p>'


def describeView(view: View, report: dict[str, Any], dimension: int) -> str:
    if view is View.SUBTRACTION:
        return _("Fixed minus warped moving image. Bright: brighter in the fixed image. Gray: no change.")
    if view is View.CHECKERBOARD:
        return _("Tiles of the fixed and the warped image in turn. Edges should run on from tile to tile.")
    if view is View.BLEND:
        return _("The warped moving image over the fixed image. Move the slider to compare them.")
    text = _("Red: larger in the moving image. Blue: smaller. Gray: same size. Yellow: folding.")
    if dimension == 2 and not report.get("calibrated"):
        text += " " + _("Overall magnification is left out.")
    return text


def _paragraphs(color: str, headline: str, sentences: Sequence[str]) -> str:
    return f'<b style="color: {color}">{escape(headline)}</b>' + "".join(map(describeNote, sentences))
