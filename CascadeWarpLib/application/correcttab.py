"""The Correct tab: where a result may be wrong, and the guides that put it right."""

from collections.abc import Callable

import numpy as np
import qt
import slicer
from slicer.i18n import tr as _

from cascadewarp import InputError
from CascadeWarpLib.application import controls, layouts, sliceviews, summary
from CascadeWarpLib.application.desk import Desk
from CascadeWarpLib.application.mouse import Pointer
from CascadeWarpLib.application.viewer import Viewer
from CascadeWarpLib.jobs.job import Job
from CascadeWarpLib.scene import choosing, guides, outlines
from CascadeWarpLib.scene.results import Result
from CascadeWarpLib.scene.review import worstPlaces
from CascadeWarpLib.scene.views import View, Viewpoint


class CorrectTab:
    def __init__(self, desk: Desk, viewer: Viewer) -> None:
        self._desk, self._ui, self._viewer = desk, desk.ui, viewer
        self._pointer = Pointer(desk.changed)
        self._clicks: dict[str, tuple[slicer.vtkMRMLVolumeNode, np.ndarray]] = {}
        self._shown: Result | None = None
        self._crosshair: slicer.vtkMRMLCrosshairNode | None = None  # while it is on only to mark a place
        self._visited = 0  # how many of the worst places
        form, on = desk.addTab(_("Correct"), "guidesLabel"), desk.onResult
        form.row(
            form.button(
                "errorButton",
                View.ERROR.title,
                _("Show in color how far off the match may be."),
                on(viewer.showView, View.ERROR),
                checkable=True,
            ),
            form.button(
                "worstButton",
                _("Worst place"),
                _("Go to where the match is least sure. Click again for the next place."),
                on(self._onWorst),
            ),
            form.button(
                "pairButton",
                _("Add points"),
                _("Click one feature on the fixed image, and the same on the moving one."),
                on(self._onPair),
                checkable=True,
            ),
        )
        kinds = form.add("guideKind", qt.QComboBox(), _("How the segment steers the correction."))
        kinds.addItems(list(guides.KINDS.values()))
        form.row(
            form.add("guideSegment", qt.QComboBox(), _("A segment of the fixed or the moving image, or of both.")),
            kinds,
            form.button("segmentButton", _("Add segment"), _("Make this segment a guide."), on(self._onSegment)),
        )
        form.row(
            form.button(
                "correctButton", _("Correct"), _("Make the result follow the guides near them."), on(self._onCorrect)
            ),
            form.button(
                "undoButton", _("Undo"), _("Take back the new guides, or the last correction."), on(self._onUndo)
            ),
            form.button("redoButton", _("Redo"), _("Repeat the correction that was taken back."), on(self._onRedo)),
        )

    def update(self) -> None:
        ui, result = self._ui, self._desk.result
        if result != self._shown:
            self.release()
            self._shown, self._visited = result, 0
            for each in choosing.listedResults(slicer.mrmlScene, self._desk.logic.dimension):
                guides.display(each, isVisible=each == result)
        if result is None:
            return
        corrections, names = (
            self._desk.logic.corrections(result),
            sorted({each.name for each in outlines.listed([result])}),
        )
        ui.correctButton.parent().enabled = self._desk.isIdle
        ui.errorButton.checked, ui.pairButton.checked = self._viewer.shownView() is View.ERROR, self._pointer.isActive
        if not ui.errorButton.checked:
            self._hideCross()
        controls.setItems(ui.guideSegment, names)
        ui.guideSegment.visible = ui.guideKind.visible = ui.segmentButton.visible = bool(names)
        ui.correctButton.enabled = bool(guides.read(result))
        ui.undoButton.enabled, ui.redoButton.enabled = corrections.canUndo, corrections.canRedo
        ui.guidesLabel.text = self._prompt() or summary.describeGuides(result, corrections.hasNewGuides)

    def release(self) -> None:
        self._pointer.stop()
        self._hideCross()

    def _hideCross(self) -> None:
        if self._crosshair is not None:
            self._crosshair.SetCrosshairMode(self._crosshair.NoCrosshair)
            self._crosshair = None

    def _prompt(self) -> str:
        if not self._pointer.isActive:
            return ""
        if "fixed" in self._clicks:
            return _("Now click the same feature in view 2. Scroll to find it.")
        return _("Click a feature in view 1. A right click stops.")

    def _onWorst(self, result: Result) -> None:
        if View.ERROR.lacks(result):
            self._desk.start(self._desk.logic.analyze(result).addImages(View.ERROR.value), self._onWorst)
            return
        self._viewer.showView(View.ERROR, result)
        if not (places := worstPlaces(result)):
            raise InputError(_("The two images show no tissue in common."))
        point, error = places[self._visited % len(places)]
        self._visited += 1
        sliceviews.centerOn(point)
        crosshair = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLCrosshairNode")
        crosshair.SetCrosshairRAS(point)
        if crosshair.GetCrosshairMode() == crosshair.NoCrosshair:
            crosshair.SetCrosshairMode(crosshair.ShowSmallBasic)
            self._crosshair = crosshair
        self._desk.say(_("At the cross, the match may be {error} off.").format(error=error))

    def _onPair(self, result: Result) -> None:
        if self._pointer.isActive:
            self._pointer.stop()
            return
        self._hideCross()
        if not layouts.isReading():
            seen = [Viewpoint.of(view.mrmlSliceNode()).centerWorld for view in sliceviews.visibleViews()]
            self._viewer.toggleReading(result, self._viewer.shownView())
            if self._visited and seen:  # the narrow views would else show the worst place at their edge, or not at all
                sliceviews.centerOn(seen[0])
        self._clicks = {}
        guides.display(result)
        self._pointer.ask(self._onClick)

    def _onClick(self, volume: slicer.vtkMRMLVolumeNode | None, point: np.ndarray) -> None:
        self._desk.onResult(self._addClick, volume, point)()

    def _addClick(self, volume: slicer.vtkMRMLVolumeNode | None, point: np.ndarray, result: Result) -> None:
        if side := guides.sideClicked(result, volume):
            self._clicks[side] = volume, point
        if len(self._clicks) < 2:
            self._pointer.ask(self._onClick)
            return
        onMoving, movingPoint = self._clicks["moving"]
        guides.addPair(result, self._clicks["fixed"][1], movingPoint, onWarped=onMoving is result.warped)

    def _onSegment(self, result: Result) -> None:
        name, kind = self._ui.guideSegment.currentText, list(guides.KINDS)[self._ui.guideKind.currentIndex]
        if kind == "contours" and len({each.image for each in outlines.listed([result]) if each.name == name}) < 2:
            raise InputError(_("Outline '{name}' on both images first, under this name.").format(name=name))
        guides.addSegment(result, name, kind)

    def _onCorrect(self, result: Result) -> None:
        self._run(self._desk.logic.corrections(result).correct)

    def _onUndo(self, result: Result) -> None:
        self._run(self._desk.logic.corrections(result).undo)

    def _onRedo(self, result: Result) -> None:
        self._run(self._desk.logic.corrections(result).redo)

    def _run(self, begin: Callable[[], Job[Result] | None]) -> None:
        self._pointer.stop()
        view, self._visited = self._viewer.shownView() or View.BLEND, 0

        def show(result: Result) -> None:
            self._viewer.display(View.BLEND if view.lacks(result) else view, result)

        if (job := begin()) is not None:
            self._desk.runner.start(job, show, self._desk.fail, show)
