"""What the panel says, as rich text in which names and messages stay plain text."""

import logging
from collections import Counter
from collections.abc import Sequence
from html import escape
from typing import Any

from cascadewarp import InputError
from cascadewarp.results.display import film_legend
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs.client import WorkerError
from CascadeWarpLib.jobs.job import CanceledError
from CascadeWarpLib.jobs.phases import PhaseResult
from CascadeWarpLib.jobs.registration import Results
from CascadeWarpLib.scene import guides
from CascadeWarpLib.scene.results import Result
from CascadeWarpLib.scene.views import View

# Readable on Slicer's light and dark themes.
_GREEN, _AMBER, _RED = "#2e8b57", "#c77700", "#e03c31"


VERDICT_WORDS = {"ok": (_GREEN, _("ok")), "check": (_AMBER, _("check")), "failed": (_RED, _("failed"))}


def titles(results: Sequence[Result]) -> list[str]:
    """For a list. They name the fixed image only if there are several, and number the results of one pair."""
    severalFixed, seen, found = len({result.fixed for result in results}) > 1, Counter[str](), []
    for result in results:
        title = result.title
        if severalFixed and result.daysEarlier and result.moving is not None:
            names = {"moving": result.moving.GetName(), "fixed": result.fixed.GetName(), "when": result.when}
            title = _("{moving} on {fixed}, {when}").format_map(names)  # short, or the list would cut off the names
        elif severalFixed:
            title = _("{title} on {fixed}").format(title=title, fixed=result.fixed.GetName())
        seen[title] += 1
        found.append(title if seen[title] == 1 else f"{title}, {seen[title]}")
    return found


def describeReport(report: dict[str, Any], remark: str = "") -> str:
    color, headline = {
        "ok": (_GREEN, _("Registered.")),
        "check": (_AMBER, _("Registered, but check the result.")),
        "failed": (_RED, _("Registration failed. Do not use this result.")),
    }[report["verdict"]]
    situation = report.get("situation") or _("Task: {task}").format_map(report)
    time = _("{situation} ({seconds:.1f} s).").format(situation=situation.rstrip("."), seconds=report["seconds"])
    return _paragraphs(color, headline, [*filter(None, [remark]), *report["warnings"], time])


def describeRun(report: dict[str, Any]) -> str:
    return describeNote(_("Task: {task}. Device: {device}. Time: {seconds:.1f} s.").format_map(report))


def describeRefusals(outcome: Results) -> str:
    if not outcome.refusals:
        return ""
    if not outcome.results and len(outcome.refusals) == 1:
        return _paragraphs(_RED, _("Not registered."), list(outcome.refusals.values()))
    reasons = [f"{volume.GetName()}: {reason}" for volume, reason in outcome.refusals.items()]
    return _paragraphs(_RED, _("Not all were registered."), reasons)


def describeGuides(result: Result, hasNew: bool) -> str:
    found = guides.read(result)
    if not found:
        if result.failed:
            return _("Three pairs of points, far apart, give it a new start.")
        return _("Where the match is wrong, add a pair of points and click Correct.")
    names = [_("{count} pairs of points").format(count=len(found.fixed))] * (len(found.fixed) > 1)
    names += [_("one pair of points")] * (len(found.fixed) == 1) + list(found.segments)
    pattern = _("Guides: {names}. Click Correct to apply them.") if hasNew else _("Corrected by {names}.")
    return pattern.format(names=", ".join(names))


def describePhases(result: PhaseResult) -> str:
    verdicts = Counter(report["verdict"] for report in result.reports.values())
    color = _RED if verdicts["failed"] else _AMBER if verdicts["check"] else _GREEN
    headline = _("Phases: {ok} registered, {check} to check, {failed} failed.").format_map(verdicts)
    return _paragraphs(color, headline, [_("Created the sequence '{name}'.").format(name=result.transforms.GetName())])


def describeDiagnosis(ok: bool, lines: list[str]) -> str:
    return _paragraphs(_GREEN if ok else _AMBER, lines[-1], lines[:-1])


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


def describeView(view: View, result: Result, dimension: int) -> str:
    report = result.report
    if view is View.SUBTRACTION and result.marks is not None:
        legend = film_legend.legend(report.get("earlier", "moving"))
        return " ".join(f"{_(sentence)}." for sentence in (legend.brighter, legend.darker, legend.hatched))
    if view is View.SUBTRACTION:
        return _("Fixed minus warped moving image. Bright: brighter in the fixed image. Gray: no change.")
    if view is View.CHECKERBOARD:
        return _("Tiles of the fixed and the warped image in turn. Edges should run on from tile to tile.")
    if view is View.BLEND:
        return _("The warped moving image over the fixed image. Move the slider to compare them.")
    if view is View.FUSION:
        return _("One image in color over the other. Move the slider to compare them.")
    if view is View.ERROR:
        return _("How far off the match may be. Nine times in ten, the true error is smaller.")
    text = _("Red: larger in the moving image. Blue: smaller. Gray: same size.")
    if dimension == 2 and not report.get("calibrated"):
        text += " " + _("Overall magnification is left out.")
    return text


def _paragraphs(color: str, headline: str, sentences: Sequence[str]) -> str:
    return f'<b style="color: {color}">{escape(headline)}</b>' + "".join(map(describeNote, sentences))
