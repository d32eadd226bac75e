"""Lending the mouse to the panel: one click on an image, or a brush."""

from collections.abc import Callable

import numpy as np
import qt
import slicer
import vtk

type Clicked = Callable[[slicer.vtkMRMLVolumeNode | None, np.ndarray], None]

_BRUSH_MM = 4


class Pointer:
    """Asks for a click in a slice view. `changed` is called when it has come, or the user has given up."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._node: slicer.vtkMRMLMarkupsFiducialNode | None = None
        self._clicked: Clicked | None = None
        self._tag = 0

    @property
    def isActive(self) -> bool:
        return self._node is not None

    def ask(self, clicked: Clicked) -> None:
        """`clicked` gets the view's background volume, and the point in the world."""
        self.stop()
        node, logic = slicer.vtkMRMLMarkupsFiducialNode(), slicer.app.applicationLogic()
        node.SaveWithSceneOff()
        node.HideFromEditorsOn()
        node.SetControlPointLabelFormat("")
        slicer.mrmlScene.AddNode(node).CreateDefaultDisplayNodes()
        logic.GetSelectionNode().SetReferenceActivePlaceNodeClassName(node.GetClassName())
        logic.GetSelectionNode().SetActivePlaceNodeID(node.GetID())
        interaction = logic.GetInteractionNode()
        interaction.SwitchToSinglePlaceMode()
        self._node, self._clicked = node, clicked
        # Later, since the node must outlive the event that Slicer is handling.
        self._tag = interaction.AddObserver(
            interaction.InteractionModeChangedEvent, lambda *_event: qt.QTimer.singleShot(0, self._onModeChanged)
        )

    def stop(self) -> None:
        if (node := self._node) is None:
            return
        self._node, interaction = None, slicer.app.applicationLogic().GetInteractionNode()
        interaction.RemoveObserver(self._tag)
        interaction.SwitchToViewTransformMode()
        if node.GetScene() is not None:
            slicer.mrmlScene.RemoveNode(node)

    def _onModeChanged(self) -> None:
        node, clicked, interaction = self._node, self._clicked, slicer.app.applicationLogic().GetInteractionNode()
        if node is None or clicked is None or interaction.GetCurrentInteractionMode() == interaction.Place:
            return
        if node.GetNumberOfDefinedControlPoints():
            volume = slicer.mrmlScene.GetNodeByID(node.GetNthControlPointAssociatedNodeID(0) or "")
            point = np.array(node.GetNthControlPointPositionWorld(0))
            self.stop()
            clicked(volume, point)
        else:
            self.stop()
        self._changed()


class Brush:
    """The Segment Editor's Paint or Erase, on whichever view's segment the mouse is over."""

    def __init__(self) -> None:
        self.effect: str | None = None
        self._editor: slicer.qMRMLSegmentEditorWidget | None = None
        self._targets: dict[str, tuple[slicer.vtkMRMLSegmentationNode, slicer.vtkMRMLVolumeNode]] = {}
        self._observed: tuple[vtk.vtkObject, int] | None = None

    def start(
        self, effect: str, targets: dict[str, tuple[slicer.vtkMRMLSegmentationNode, slicer.vtkMRMLVolumeNode]]
    ) -> None:
        """`targets` has, by the name of a view, a segmentation of one segment and its volume."""
        self.stop()
        settings = slicer.vtkMRMLSegmentEditorNode()
        settings.SaveWithSceneOff()
        self._editor = editor = slicer.qMRMLSegmentEditorWidget()
        editor.autoShowSourceVolumeNode = False
        editor.setEffectNameOrder(["Paint", "Erase"])
        editor.setMRMLScene(slicer.mrmlScene)
        editor.setMRMLSegmentEditorNode(slicer.mrmlScene.AddNode(settings))
        self.effect, self._targets = effect, targets
        crosshair = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLCrosshairNode")
        self._observed = crosshair, crosshair.AddObserver(crosshair.CursorPositionModifiedEvent, self._onCursor)
        self._aimAt(next(reversed(targets)))

    def stop(self) -> None:
        if self._editor is None or self._observed is None:
            return
        self._observed[0].RemoveObserver(self._observed[1])
        editor, settings = self._editor, self._editor.mrmlSegmentEditorNode()
        self.effect = self._editor = self._observed = None
        editor.setActiveEffect(None)
        editor.removeViewObservations()
        editor.setMRMLScene(None)
        editor.deleteLater()
        slicer.mrmlScene.RemoveNode(settings)

    def _onCursor(self, crosshair: slicer.vtkMRMLCrosshairNode, _event: object) -> None:
        view = crosshair.GetCursorPositionXYZ([0.0, 0.0, 0.0])
        if view is not None and view.GetLayoutName() in self._targets:
            self._aimAt(view.GetLayoutName())

    def _aimAt(self, viewName: str) -> None:
        (segmentation, volume), editor = self._targets[viewName], self._editor
        if editor is None or editor.segmentationNode() is segmentation:
            return
        editor.setSegmentationNode(segmentation)
        editor.setSourceVolumeNode(volume)
        editor.setCurrentSegmentID(segmentation.GetSegmentation().GetNthSegmentID(0))
        editor.setActiveEffectByName(self.effect)
        if not editor.activeEffect().integerParameter("BrushSphere"):
            for name, value in (
                ("BrushSphere", 1),
                ("BrushDiameterIsRelative", 0),
                ("BrushAbsoluteDiameter", _BRUSH_MM),
            ):
                editor.activeEffect().setCommonParameter(name, value)
