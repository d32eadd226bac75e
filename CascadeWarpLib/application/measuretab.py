"""The Measure tab: growth, the quality table and the report."""

import slicer
from slicer.i18n import tr as _

from CascadeWarpLib.application import layouts, sliceviews
from CascadeWarpLib.application.desk import Desk
from CascadeWarpLib.scene.results import Result


class MeasureTab:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        form, on = desk.addTab(_("Measure")), desk.onResult
        for name, label, toolTip in (
            (
                "fixedLabels",
                _("Fixed segments:"),
                _("Optional. Regions of the fixed image. Without any, a chest CT's lungs are measured."),
            ),
            (
                "movingLabels",
                _("Moving segments:"),
                _("Optional. Regions of the moving image; those outlined on both need the same name."),
            ),
            (
                "fixedLandmarks",
                _("Fixed landmarks:"),
                _("Optional. Points in the fixed image, for the landmark error."),
            ),
            (
                "movingLandmarks",
                _("Moving landmarks:"),
                _("Optional. The same points in the moving image, in the same order."),
            ),
        ):
            form.row(form.selector(name, toolTip), label=label)
        form.row(
            form.button(
                "volumesButton",
                _("Growth"),
                _("Make a table of how much each segment, or each lung, changes in size."),
                on(self._onVolumes),
            ),
            form.button(
                "qualityButton",
                _("Quality"),
                _("Make a table of similarity, Jacobian, overlap and landmark error."),
                on(self._onQuality),
            ),
            form.button(
                "reportButton",
                _("Save report"),
                _("Write the slices on screen, the figures and the settings as one web page."),
                on(self._onReport),
            ),
        )
        self._page = desk.ui.reportButton.parent()

    def update(self) -> None:
        if (result := self._desk.result) is not None:
            self._page.enabled = self._desk.isIdle
            self._desk.ui.volumesButton.enabled = not result.failed

    def _onVolumes(self, result: Result) -> None:
        parameters = self._desk.parameters
        job = self._desk.logic.analyze(result).volumeChange(parameters.fixedLabels, "fixed", parameters.movingLabels)
        self._desk.start(job, self._showTable)

    def _onQuality(self, result: Result) -> None:
        self._desk.start(self._desk.logic.analyze(result).quality(**self._desk.parameters.scoring()), self._showTable)

    def _onReport(self, result: Result) -> None:
        if path := self._desk.askForFile(_("Save report"), "report.html", "*.html"):
            job = self._desk.logic.analyze(result).saveReport(
                path, sliceviews.shownSlices(result), **self._desk.parameters.scoring()
            )
            self._desk.start(job, lambda _path: self._desk.say(_("Saved the report as {path}.").format(path=path)))

    def _showTable(self, table: slicer.vtkMRMLTableNode) -> None:
        layouts.showTable(table, self._desk.logic.dimension)
        self._desk.say(*(table.GetDescription() or "").splitlines())
