"""The part of the panel for a 4D CT whose phases are registered."""

import qt
import slicer
from slicer.i18n import tr as _

from CascadeWarpLib.application import controls, layouts, sliceviews
from CascadeWarpLib.application.desk import Desk
from CascadeWarpLib.jobs import phases
from CascadeWarpLib.jobs.breathing import Track
from CascadeWarpLib.scene import choosing, views


class PhaseSection:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._ui = desk, desk.ui
        self._segments: list[tuple[slicer.vtkMRMLSegmentationNode, str]] = []
        form = controls.Form(desk.ui, desk.ui.phasesSection)
        form.row(
            form.add("trackedSegment", qt.QComboBox(), _("A segment that is drawn on the reference phase.")),
            label=_("Contour:"),
        )
        form.row(
            form.button(
                "trackButton",
                _("Carry to all phases"),
                _("Make the contour of each phase, their union and the path of their center."),
                desk.action(self._onTrack),
            ),
            form.button(
                "ventilationButton",
                _("Ventilation"),
                _("Show how much air each part of the lung gains."),
                desk.action(self._onVentilation),
            ),
        )

    def update(self) -> None:
        ui = self._ui
        ui.phasesSection.visible = self._moves() is not None and self._desk.logic.dimension == 3
        ui.phasesSection.enabled = self._desk.isIdle
        own = choosing.ownSegmentations(slicer.mrmlScene)
        self._segments = [(node, id) for node in own for id in node.GetSegmentation().GetSegmentIDs()]
        controls.setItems(
            ui.trackedSegment, [node.GetSegmentation().GetSegment(id).GetName() for node, id in self._segments]
        )
        ui.trackButton.enabled = bool(self._segments)

    def _moves(self) -> slicer.vtkMRMLSequenceNode | None:
        return phases.latestMoves(self._desk.phasedVolume)

    def _onTrack(self) -> None:
        def show(track: Track) -> None:
            if (display := node.GetDisplayNode()) is not None:
                display.SetSegmentOpacity2DFill(segmentId, 0)  # it would hide the one that moves
            layouts.showTable(track.table, 3)
            sliceviews.centerOn(track.path.GetNthControlPointPositionWorld(0))
            self._desk.say(track.table.GetDescription(), _("Play the sequence to see the contour move."))

        node, segmentId = self._segments[self._ui.trackedSegment.currentIndex]
        self._desk.start(self._desk.logic.breathing(self._moves()).track(node, segmentId), show)

    def _onVentilation(self) -> None:
        moves = self._moves()

        def show(volume: slicer.vtkMRMLScalarVolumeNode) -> None:
            views.showVolumes(slicer.mrmlScene, phases.referenceOf(moves), volume, 0.5)
            self._desk.say(_("Yellow parts of the lung gain the most air. This is an estimate from motion alone."))

        self._desk.start(self._desk.logic.breathing(moves).ventilation(), show)
