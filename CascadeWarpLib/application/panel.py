"""The panel of both modules. It joins its parts to the scene; each part is a file of its own."""

from pathlib import Path
from typing import Any

import qt
import slicer
import vtk
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget
from slicer.util import VTKObservationMixin

from CascadeWarpLib.application import controls, layouts, sliceviews
from CascadeWarpLib.application.carrytab import CarryTab
from CascadeWarpLib.application.correcttab import CorrectTab
from CascadeWarpLib.application.desk import Desk
from CascadeWarpLib.application.inputs import Inputs
from CascadeWarpLib.application.lesiontab import LesionTab
from CascadeWarpLib.application.logic import RegistrationLogic, sharedWorker
from CascadeWarpLib.application.measuretab import MeasureTab
from CascadeWarpLib.application.phasesection import PhaseSection
from CascadeWarpLib.application.resultlist import ResultList
from CascadeWarpLib.application.reviewtab import ReviewTab
from CascadeWarpLib.application.viewer import Viewer
from CascadeWarpLib.scene import choosing, colors, nodes, placement, views
from CascadeWarpLib.scene.results import Result, allResults

_SETTLE_MILLISECONDS = 200
_NARROWEST_PIXELS = 320
_ROOMY_WINDOW_PIXELS = 950


class RegistrationWidget(ScriptedLoadableModuleWidget, VTKObservationMixin):
    logicClass: type[RegistrationLogic]

    def __init__(self, parent: qt.QWidget | None = None) -> None:
        VTKObservationMixin.__init__(self)
        self.logic = self.logicClass()
        self._guiTags: list[int] = []
        self._knownViews: set[str] = set()
        self._isUpdating = False
        self._probe: qt.QWidget | None = None  # while it is folded to make room
        ScriptedLoadableModuleWidget.__init__(self, parent)

    def setup(self) -> None:
        ScriptedLoadableModuleWidget.setup(self)
        panel = slicer.util.loadUI(str(Path(__file__).parents[1] / "Resources" / "UI" / "Panel.ui"))
        panel.minimumWidth = _NARROWEST_PIXELS
        self.layout.addWidget(panel)
        panel.layout().addStretch(1)
        self.ui = ui = slicer.util.childWidgetVariables(panel)
        for label in (ui.obstacleLabel, ui.stageLabel):
            controls.wrapping(label, qt.Qt.PlainText)
        for label in (ui.messageLabel, ui.verdictLabel, ui.noteLabel):
            controls.wrapping(label, qt.Qt.RichText)
        ui.messageLabel.visible = ui.noteLabel.visible = False

        self.desk = desk = Desk(ui, self.logic, self._update)
        self.runner = desk.runner
        self._viewer = Viewer(desk)
        self._review = ReviewTab(desk, self._viewer)
        self._inputs = Inputs(desk, self._viewer.showNew)
        self._results = ResultList(desk, self._viewer.showChosen)
        self._parts: list[Any] = [self._inputs, self._results, self._viewer, self._review, PhaseSection(desk)]
        self._mouseUsers: list[Any] = [LesionTab(desk)] if self.logic.dimension == 3 else []
        self._parts += [CarryTab(desk), MeasureTab(desk)]
        self._mouseUsers.append(CorrectTab(desk, self._viewer))
        self._parts += self._mouseUsers
        keys = {
            "PgUp": desk.action(self._results.step, -1),
            "PgDown": desk.action(self._results.step, 1),
            "K": desk.onResult(self._viewer.flicker),
        }
        self.shortcuts = {key: self._shortcut(key, action) for key, action in keys.items()}
        for selector in (ui.fixed, ui.moving):
            selector.connect("nodeActivated(vtkMRMLNode*)", lambda _node: self._onImagePicked())

        self._settleTimer = qt.QTimer(panel)  # changes come in bursts: a volume is added before its voxels are
        self._settleTimer.setSingleShot(True)
        self._settleTimer.timeout.connect(self._onSceneSettled)
        scene = slicer.mrmlScene
        self.addObserver(scene, scene.StartCloseEvent, self._onSceneStartClose, priority=100)
        self.addObserver(scene, scene.EndCloseEvent, self._connectParameters)
        self.addObserver(scene, scene.EndImportEvent, self._onSceneImported)
        self.addObserver(scene, scene.NodeAddedEvent, self._onSceneChanged)
        self.addObserver(scene, scene.NodeAboutToBeRemovedEvent, self._onNodeAboutToBeRemoved, priority=100)
        self.addObserver(scene, scene.NodeRemovedEvent, self._onSceneChanged)
        if slicer.app.layoutManager() is not None:
            slicer.app.layoutManager().connect("layoutChanged(int)", self._onSceneChanged)
        self._onSceneImported()  # one may have been opened before the module

    def enter(self) -> None:
        self._onSceneSettled()
        window = slicer.util.mainWindow()
        if window is not None and window.height < _ROOMY_WINDOW_PIXELS:
            probe = window.findChild("ctkCollapsibleButton", "DataProbeCollapsibleWidget")
            if probe is not None and not probe.collapsed:
                self._probe, probe.collapsed = probe, True
        for shortcut in self.shortcuts.values():
            shortcut.enabled = True

    def exit(self) -> None:
        self._viewer.stopFlicker()
        self._releaseMouse()
        if self._probe is not None:
            self._probe.collapsed, self._probe = False, None
        for shortcut in self.shortcuts.values():
            shortcut.enabled = False

    def cleanup(self) -> None:
        self.exit()
        self._onSceneStartClose()
        self._settleTimer.stop()
        self.removeObservers()
        if slicer.app.layoutManager() is not None:
            slicer.app.layoutManager().disconnect("layoutChanged(int)", self._onSceneChanged)

    @property
    def parameters(self) -> Any:
        return self.desk.parameters

    @property
    def result(self) -> Result | None:
        return self.desk.result

    def _shortcut(self, key: str, action: object) -> qt.QShortcut:
        shortcut = qt.QShortcut(qt.QKeySequence(key), slicer.util.mainWindow() or self.parent)
        shortcut.enabled = False
        shortcut.connect("activated()", action)
        return shortcut

    def _releaseMouse(self) -> None:
        for part in self._mouseUsers:
            part.release()

    def _connectParameters(self, *_event: object) -> None:
        self._disconnectParameters()
        parameters: Any = self.logic.getParameterNode()
        self._guiTags = [
            parameters.connectGui(self.ui),
            parameters.connectParametersToGui({"weights": self.ui.weights.findChild(qt.QLineEdit)}),
        ]
        self.desk.connect(parameters)
        self._knownViews.clear()
        self.addObserver(parameters.parameterNode, vtk.vtkCommand.ModifiedEvent, self._update)
        self._onSceneChanged()
        self._update()

    def _disconnectParameters(self) -> None:
        self.removeObservers(self._update)
        self.removeObservers(self._onLayersChanged)
        while self._guiTags:
            self.parameters.disconnectGui(self._guiTags.pop())
        self.desk.connect(None)

    def _onSceneStartClose(self, *_event: object) -> None:
        self._viewer.release()
        self._releaseMouse()
        self.runner.cancel()
        self._inputs.say("")
        self.desk.say()
        self._disconnectParameters()
        sharedWorker().forget()
        layouts.resetLayout()  # before Slicer notes the layout, to restore it afterwards

    def _onSceneImported(self, *_event: object) -> None:
        self._connectParameters()
        for volume in choosing.pictures(slicer.mrmlScene):
            colors.reapplyThreshold(volume)
        for result in allResults(slicer.mrmlScene):
            placement.restoreInterpolation(result)

    def _onSceneChanged(self, *_event: object) -> None:
        self._settleTimer.start(_SETTLE_MILLISECONDS)

    def _onLayersChanged(self, *_event: object) -> None:
        if self.parameters is not None and not slicer.mrmlScene.IsBatchProcessing():
            self._viewer.update()
            self._review.update()
        self._onSceneChanged()

    def _onImagePicked(self) -> None:
        self._inputs.say("")
        self.desk.onResult(self._viewer.showChosen)()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _onNodeAboutToBeRemoved(self, _scene: object, _event: object, node: slicer.vtkMRMLNode) -> None:
        # Left alone, a selector would silently move on to a neighboring node.
        for name in self.parameters.allParameters if self.parameters is not None else ():
            if self.parameters.getValue(name) is node:
                self.parameters.setValue(name, None)

    def _onSceneSettled(self) -> None:
        if self.parameters is None or slicer.mrmlScene.IsBatchProcessing():
            return
        for layers in nodes.nodesOfClass("vtkMRMLSliceCompositeNode", slicer.mrmlScene):
            if not self.hasObserver(layers, vtk.vtkCommand.ModifiedEvent, self._onLayersChanged):
                self.addObserver(layers, vtk.vtkCommand.ModifiedEvent, self._onLayersChanged)
        if self.parent.isEntered:
            self._inputs.suggest()
        self._update()
        if not (shown := {view.sliceViewName for view in sliceviews.visibleViews()}) <= self._knownViews:
            self._knownViews |= shown
            colors.renewLegends(slicer.mrmlScene)
        views.refreshLegends(slicer.mrmlScene)
        if self.parent.isEntered and self._inputs.isReady:
            self.logic.warmUp()

    def _update(self, *_event: object) -> None:
        if self.parameters is None or self._isUpdating or slicer.mrmlScene.IsBatchProcessing():
            return
        self._isUpdating = True
        try:
            self.desk.dropStale()
            for part in self._parts:
                part.update()
        finally:
            self._isUpdating = False
