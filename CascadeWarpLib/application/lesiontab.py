"""The Lesions tab: one lesion on every scan, with its figures."""

import numpy as np
import qt
import slicer
from slicer.i18n import tr as _

from CascadeWarpLib.application import controls, layouts, sliceviews
from CascadeWarpLib.application.desk import Desk
from CascadeWarpLib.application.mouse import Brush, Pointer
from CascadeWarpLib.jobs.followup import comparableResults
from CascadeWarpLib.scene import choosing, lesions, outlines, views
from CascadeWarpLib.scene.lesions import Lesion
from CascadeWarpLib.scene.results import Result

_SETTLE_MILLISECONDS = 800  # after the last stroke of the brush
_LEAST_FIELD_MM = 60


class LesionTab:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._ui = desk, desk.ui
        self._pointer, self._brush = Pointer(desk.changed), Brush()
        self._lesions: list[Lesion] = []
        self._segments: list[outlines.Listed] = []
        self._observed: dict[slicer.vtkSegmentation, int] = {}
        self._edited = qt.QTimer(desk.ui.tabs)
        self._edited.setSingleShot(True)
        self._edited.timeout.connect(desk.onResult(self._onEdited))

        form, on = desk.addTab(_("Lesions"), "lesionLabel"), desk.onResult
        segments = form.add("lesionSegment", qt.QComboBox(), _("Follow a lesion that is already outlined on one scan."))
        segments.connect("activated(int)", lambda _index: on(self._onSegment)())
        toolTip = _("Click the middle of a lesion on any scan. It is found and measured on all the others.")
        form.row(form.button("lesionButton", _("Click a lesion"), toolTip, on(self._onPoint), checkable=True), segments)
        chosen = form.add("lesionList", qt.QComboBox(), _("The lesions that are followed."))
        chosen.connect("activated(int)", lambda _index: desk.action(self._showChosen)())
        form.row(
            chosen,
            form.button(
                "showLesionButton",
                _("Show"),
                _("Show the lesion on every scan, or go back."),
                desk.action(self._onShow),
                checkable=True,
            ),
            form.button(
                "forgetLesionButton",
                _("Delete"),
                _("Remove this lesion and its outlines."),
                desk.action(self._onDelete),
            ),
        )
        toolTip = _("Drag in any view to correct the outline; the figures follow. Shift and the wheel size the brush.")
        form.row(
            form.button("paintButton", _("Paint"), toolTip, desk.action(self._onBrush, "Paint"), checkable=True),
            form.button("eraseButton", _("Erase"), toolTip, desk.action(self._onBrush, "Erase"), checkable=True),
            form.button(
                "lesionPageButton",
                _("Save page"),
                _("Write all lesions, with pictures and plots, as one web page."),
                on(self._onPage),
            ),
        )

    @property
    def lesion(self) -> Lesion | None:
        index = self._ui.lesionList.currentIndex
        return self._lesions[index] if 0 <= index < len(self._lesions) else None

    def update(self) -> None:
        ui, result, isIdle = self._ui, self._desk.result, self._desk.isIdle
        self._lesions = [] if result is None else lesions.allLesions(slicer.mrmlScene, result.fixed)
        controls.setItems(ui.lesionList, [lesion.name for lesion in self._lesions])
        isShown = layouts.isFollowingLesion()
        if isShown and (followed := lesions.followedLesion(slicer.mrmlScene)) in self._lesions:
            ui.lesionList.currentIndex = self._lesions.index(followed)  # as after a scene was opened
        lesion = self.lesion
        self._observe(lesion)
        if lesion is None or not isShown:
            self._brush.stop()
        if result is None:
            return
        own = {node for each in self._lesions for node in each.segmentations}
        listed = outlines.listed(choosing.usableResults(result.fixed) or [result])
        self._segments = [each for each in listed if each.node not in own]
        titles = [f"{each.name} ({each.image.GetName()})" for each in self._segments]
        controls.setItems(ui.lesionSegment, [_("or pick an outline"), *titles])
        ui.lesionButton.enabled, ui.lesionSegment.enabled = isIdle, isIdle and bool(titles)
        for widget in (ui.lesionList, ui.showLesionButton, ui.paintButton, ui.eraseButton):
            widget.enabled = lesion is not None
        ui.forgetLesionButton.enabled = ui.lesionPageButton.enabled = lesion is not None and isIdle
        ui.lesionButton.checked, ui.showLesionButton.checked = self._pointer.isActive, isShown
        ui.paintButton.checked, ui.eraseButton.checked = (self._brush.effect == name for name in ("Paint", "Erase"))
        prompt = _("Click the middle of the lesion. A right click stops.") if self._pointer.isActive else ""
        ui.lesionLabel.text = prompt or (lesion.sentence if lesion else "")

    def release(self) -> None:
        self._pointer.stop()
        self._brush.stop()

    def _onPoint(self, result: Result) -> None:
        if self._pointer.isActive:
            self._pointer.stop()
            return
        self._desk.logic.followUp(result.fixed)  # refuses before the user has looked for the lesion
        self._brush.stop()
        self._pointer.ask(lambda volume, point: self._desk.onResult(self._follow, volume, point)())

    def _follow(self, volume: slicer.vtkMRMLVolumeNode | None, point: np.ndarray, result: Result) -> None:
        self._desk.start(self._desk.logic.followUp(result.fixed).atPoint(volume, point), self._showNew)

    def _onSegment(self, result: Result) -> None:
        if index := self._ui.lesionSegment.currentIndex:
            self._ui.lesionSegment.currentIndex, chosen = 0, self._segments[index - 1]
            job = self._desk.logic.followUp(result.fixed).fromSegment(chosen.image, chosen.node, chosen.id)
            self._desk.start(job, self._showNew)

    def _showNew(self, lesion: Lesion) -> None:
        self.update()
        self._ui.lesionList.currentIndex = self._lesions.index(lesion)
        self._showChosen()

    def _onShow(self) -> None:
        if layouts.isFollowingLesion():
            layouts.leaveOwnLayout()
        else:
            self._showChosen()

    def _showChosen(self) -> None:
        self._brush.stop()
        if (lesion := self.lesion) is None or not (numbers := lesions.shownScans(lesion)):
            return
        rows = lesion.stored["rows"]
        fieldMm = max(_LEAST_FIELD_MM, *(3 * (row["longest_diameter_mm"] or 0) for row in rows))
        found = layouts.showLesion(list(map(lesion.scan, numbers)))
        lesions.displayOutlines(slicer.mrmlScene, lesion)
        for number, view in zip(numbers, found):
            sliceviews.zoomOn(view, lesion.centerWorld(number), fieldMm)
        self._showFigures(lesion)
        self._edited.start(0)  # it may have been edited, or a scan registered, while it was not shown

    def _showFigures(self, lesion: Lesion) -> None:
        if layouts.isFollowingLesion():
            layouts.showTable(lesion.table, 3)
            layouts.showChart(lesion.chart)

    def _onBrush(self, effect: str) -> None:
        self._pointer.stop()
        if self._brush.effect == effect or (lesion := self.lesion) is None:
            self._brush.stop()
            return
        if not layouts.isFollowingLesion():
            self._showChosen()
        shown = zip(views.STUDY_VIEWS, lesions.shownScans(lesion))
        targets = {name: (node, lesion.scan(n)) for name, n in shown if (node := lesion.segmentation(n)) is not None}
        self._brush.start(effect, targets)

    def _observe(self, lesion: Lesion | None) -> None:
        wanted = {node.GetSegmentation() for node in lesion.segmentations} if lesion else set()
        for segmentation in self._observed.keys() - wanted:
            segmentation.RemoveObserver(self._observed.pop(segmentation))
        for segmentation in wanted - self._observed.keys():
            self._observed[segmentation] = segmentation.AddObserver(
                segmentation.SourceRepresentationModified, lambda *_event: self._edited.start(_SETTLE_MILLISECONDS)
            )

    def _onEdited(self, result: Result) -> None:
        if (lesion := self.lesion) is None:
            return
        scans = list(map(lesion.scan, lesion.numbers))
        hasNewScans = any(each.moving not in scans for each in comparableResults(result.fixed))
        if not (hasNewScans or any(map(lesion.isEdited, lesion.numbers))):
            return

        def show(_lesion: Lesion) -> None:
            if layouts.isFollowingLesion() and scans != list(map(lesion.scan, lesion.numbers)):
                self._showChosen()
            elif lesion == self.lesion:
                self._showFigures(lesion)

        if self._desk.isIdle and qt.QApplication.mouseButtons() == qt.Qt.NoButton:
            self._desk.start(self._desk.logic.followUp(result.fixed).update(lesion), show)
        else:
            self._edited.start(_SETTLE_MILLISECONDS)

    def _onDelete(self) -> None:
        question = _("Delete this lesion and its outlines?")
        if self.lesion is not None and (slicer.app.testingEnabled() or slicer.util.confirmOkCancelDisplay(question)):
            self._brush.stop()
            lesions.remove(self.lesion)
            self._lesions = []
            if layouts.isFollowingLesion():
                layouts.leaveOwnLayout()

    def _onPage(self, result: Result) -> None:
        if path := self._desk.askForFile(_("Save page"), "lesions.html", "*.html"):
            job = self._desk.logic.followUp(result.fixed).savePage(path)
            self._desk.start(job, lambda _path: self._desk.say(_("Saved the page as {path}.").format(path=path)))
