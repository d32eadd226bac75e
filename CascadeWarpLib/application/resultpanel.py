"""The panel's Result section: the verdict, the ways to review, and carrying and measuring."""

import functools
from collections.abc import Callable
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from CascadeWarpLib.application import layouts, summary
from CascadeWarpLib.application.logic import RegistrationLogic
from CascadeWarpLib.application.runner import Runner
from CascadeWarpLib.jobs.job import Job
from CascadeWarpLib.scene import review, views
from CascadeWarpLib.scene.results import Result
from CascadeWarpLib.scene.views import View

_FLICKER_MILLISECONDS = 500


class ResultPanel:
    """Works on the widgets in `ui`. `changed` is called after each click, and should lead to `update`."""

    def __init__(self, ui: Any, logic: RegistrationLogic, runner: Runner, changed: Callable[[], None]) -> None:
        self._ui, self._logic, self._runner, self._changed = ui, logic, runner, changed
        self._result: Result | None = None
        self._parameters: Any = None
        self._flicker = qt.QTimer(ui.resultSection)
        self._flicker.timeout.connect(self._onFlickerStep)
        self._viewButtons = {
            View.JACOBIAN: ui.jacobianButton,
            View.SUBTRACTION: ui.subtractionButton,
            View.BLEND: ui.blendButton,
            View.CHECKERBOARD: ui.checkerboardButton,
        }
        actions: list[tuple[qt.QPushButton, Callable[[Result], None]]] = [
            *((button, functools.partial(self._onView, view)) for view, button in self._viewButtons.items()),
            (ui.sideBySideButton, self._onSideBySide),
            (ui.flickerButton, self._onFlicker),
            (ui.gridButton, self._onGrid),
            (ui.toFixedButton, functools.partial(self._onCarry, "fixed")),
            (ui.toMovingButton, functools.partial(self._onCarry, "moving")),
            (ui.inverseButton, self._onInverse),
            (ui.volumesButton, self._onVolumes),
            (ui.qualityButton, self._onQuality),
            (ui.reportButton, self._onReport),
        ]
        for button, action in actions:
            button.connect("clicked()", functools.partial(self._run, action))
        ui.opacity.connect("valueChanged(int)", lambda percent: views.setOpacity(slicer.mrmlScene, percent / 100))
        if logic.dimension == 2:
            ui.volumesButton.text = _("Area change")

    def update(self, result: Result | None, parameters: Any, layers: slicer.vtkMRMLSliceCompositeNode | None) -> None:
        ui = self._ui
        if result != self._result:
            self._flicker.stop()
            self._say("")
            review.hideGrids(slicer.mrmlScene)
        self._result, self._parameters = result, parameters
        ui.resultSection.visible = result is not None
        ui.gridButton.checked = result is not None and review.hasGrid(result)
        if result is None:
            return
        ui.resultNameLabel.text = result.transform.GetName()
        ui.verdictLabel.text = summary.describeReport(result.report)
        self._updateReview(result, layers)
        ui.carrySection.enabled = ui.volumesButton.enabled = not result.failed
        ui.toFixedButton.enabled = ui.toMovingButton.enabled = parameters.carried is not None

    def stopFlicker(self) -> None:
        if self._flicker.isActive():
            self._flicker.stop()
            views.setOpacity(slicer.mrmlScene, 0.5)

    def _updateReview(self, result: Result, layers: slicer.vtkMRMLSliceCompositeNode | None) -> None:
        ui = self._ui
        shown = views.shownView(result, layers) if layers is not None else None
        if shown is not View.BLEND:
            self._flicker.stop()
        ui.sideBySideButton.checked, ui.flickerButton.checked = layouts.isSideBySide(), self._flicker.isActive()
        for view, button in self._viewButtons.items():
            button.enabled = (result.warped if view is View.CHECKERBOARD else view.volume(result)) is not None
            button.checked = view is shown and not (ui.sideBySideButton.checked or ui.flickerButton.checked)
        ui.sideBySideButton.enabled = ui.flickerButton.enabled = result.warped is not None
        ui.gridButton.enabled = not result.transform.IsLinear()
        ui.opacity.enabled = shown is not None
        if ui.sideBySideButton.checked:
            ui.captionLabel.text = _("The moving image over the fixed image, before and after. The views are linked.")
        elif ui.flickerButton.checked:
            ui.captionLabel.text = _("The fixed and the warped image in turn. What jumps is not aligned.")
        else:
            ui.captionLabel.text = summary.describeView(shown, result.report, self._logic.dimension) if shown else ""
        if layers is not None:
            wasBlocked = ui.opacity.blockSignals(True)
            ui.opacity.value = round(100 * layers.GetForegroundOpacity())
            ui.opacity.blockSignals(wasBlocked)

    def _run(self, action: Callable[[Result], None]) -> None:
        if self._result is None:
            return
        self._say("")
        try:
            with slicer.util.WaitCursor():
                action(self._result)
        except Exception as error:
            self._onFailed(error)
        self._changed()

    def _onFailed(self, error: Exception) -> None:
        self._say(summary.describeError(error, _("Not done.")))

    def _say(self, richText: str) -> None:
        self._ui.noteLabel.text = richText
        self._ui.noteLabel.visible = bool(richText)

    # Review

    def _onView(self, view: View, result: Result) -> None:
        self._flicker.stop()
        if view is View.CHECKERBOARD:
            review.updateCheckerboard(result)
        layers = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSliceCompositeNode")
        back = result.displayable("fixed")
        elsewhere = layouts.isSideBySide() or layers.GetNodeReference("backgroundVolume") is not back
        views.show(result, view)
        if elsewhere and back is not None:
            layouts.showImage(back)

    def _onSideBySide(self, result: Result) -> None:
        if layouts.isSideBySide():
            self._onView(View.BLEND, result)
        else:
            self._flicker.stop()
            layouts.showSideBySide(result)

    def _onFlicker(self, result: Result) -> None:
        if self._flicker.isActive():
            self.stopFlicker()
            return
        if not layouts.isSideBySide():
            self._onView(View.BLEND, result)
        views.setOpacity(slicer.mrmlScene, 1)
        self._flicker.start(_FLICKER_MILLISECONDS)

    def _onFlickerStep(self) -> None:
        views.setOpacity(slicer.mrmlScene, float(self._ui.opacity.value < 50))

    def _onGrid(self, result: Result) -> None:
        if review.hasGrid(result):
            review.hideGrids(slicer.mrmlScene)
        else:
            review.showGrid(result)

    # Carrying and measuring

    def _onCarry(self, to: str, result: Result) -> None:
        source = self._parameters.carried

        def show(copy: slicer.vtkMRMLNode) -> None:
            views.showCarried(copy, source, result.displayable(to))
            layouts.showImage(result.displayable(to))
            hidden = not source.IsA("vtkMRMLVolumeNode")
            self._sayCreated(copy, _("The original is hidden, and unchanged.") if hidden else "")

        self._start(self._logic.analyze(result).carry(source, to), show)

    def _onInverse(self, result: Result) -> None:
        self._start(self._logic.analyze(result).invert(), lambda node: self._sayCreated(node, node.GetDescription()))

    def _onVolumes(self, result: Result) -> None:
        fixed, moving = self._parameters.fixedLabels, self._parameters.movingLabels
        job = self._logic.analyze(result).volumeChange(fixed or moving, "fixed" if fixed else "moving")
        self._start(job, self._showTable)

    def _onQuality(self, result: Result) -> None:
        self._start(self._logic.analyze(result).quality(**self._parameters.scoring()), self._showTable)

    def _onReport(self, result: Result) -> None:
        qt.QApplication.changeOverrideCursor(qt.QCursor(qt.Qt.ArrowCursor))
        path = qt.QFileDialog.getSaveFileName(self._ui.resultSection, _("Save report"), "report.html", "*.html")
        if path:
            note = summary.describeNote(_("Saved the report as {path}.").format(path=path))
            job = self._logic.analyze(result).saveReport(path, **self._parameters.scoring())
            self._start(job, lambda _path: self._say(note))

    def _start[Outcome](self, job: Job[Outcome], done: Callable[[Outcome], None]) -> None:
        self.stopFlicker()
        self._runner.start(job, done, self._onFailed)

    def _showTable(self, table: slicer.vtkMRMLTableNode) -> None:
        layouts.showTable(table, self._logic.dimension)

    def _sayCreated(self, node: slicer.vtkMRMLNode, remark: str | None) -> None:
        self._say(summary.describeNote(_("Created '{name}'.").format(name=node.GetName()) + " " + (remark or "")))
