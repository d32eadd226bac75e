"""The panel of both modules."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import qt
import slicer
import vtk
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget
from slicer.util import VTKObservationMixin

from cascadewarp import InputError
from CascadeWarpLib.application import layouts, samples, summary
from CascadeWarpLib.application.logic import RegistrationLogic
from CascadeWarpLib.application.parameters import SCORING, Parameters
from CascadeWarpLib.application.resultpanel import ResultPanel
from CascadeWarpLib.application.runner import Runner
from CascadeWarpLib.jobs.job import Job
from CascadeWarpLib.jobs.phases import PhaseResult, findSequence
from CascadeWarpLib.jobs.registration import MODULE_FOR_DIMENSION, checkInputs
from CascadeWarpLib.scene import views
from CascadeWarpLib.scene.images import dimensionOf
from CascadeWarpLib.scene.nodes import isOutput
from CascadeWarpLib.scene.results import Result

_SETTLE_MILLISECONDS = 200


class RegistrationWidget(ScriptedLoadableModuleWidget, VTKObservationMixin):
    logicClass: type[RegistrationLogic]

    def __init__(self, parent: qt.QWidget | None = None) -> None:
        VTKObservationMixin.__init__(self)
        self.logic = self.logicClass()
        self.parameters: Any = None
        self._guiTags: list[int] = []
        self._layers = None
        self._registering = False
        ScriptedLoadableModuleWidget.__init__(self, parent)

    def setup(self) -> None:
        ScriptedLoadableModuleWidget.setup(self)
        panel = slicer.util.loadUI(str(Path(__file__).parents[1] / "Resources" / "UI" / "Panel.ui"))
        self.layout.addWidget(panel)
        self.ui = ui = slicer.util.childWidgetVariables(panel)
        panel.setMRMLScene(slicer.mrmlScene)
        unused = (ui.taskLabel, ui.task) if self.logic.dimension == 2 else (ui.polarityLabel, ui.polarity)
        for widget in (*unused, ui.messageLabel, ui.noteLabel):
            widget.hide()

        self._settleTimer = qt.QTimer(panel)  # changes come in bursts: a volume is added before its voxels are
        self._settleTimer.setSingleShot(True)
        self._settleTimer.timeout.connect(self._onSceneSettled)

        ui.registerButton.connect("clicked()", self._onRegister)
        ui.exampleButton.connect("clicked()", self._onExample)
        ui.swapButton.connect("clicked()", self._onSwap)
        ui.otherModuleButton.connect("clicked()", self._onOtherModule)
        ui.phasesButton.connect("clicked()", self._onPhases)
        self.runner = Runner(ui, self._update)
        self._resultPanel = ResultPanel(ui, self.logic, self.runner, self._update)

        scene = slicer.mrmlScene
        self.addObserver(scene, scene.StartCloseEvent, self._onSceneStartClose)
        self.addObserver(scene, scene.EndCloseEvent, self._onSceneEndClose)
        self.addObserver(scene, scene.EndImportEvent, self._connectParameters)
        self.addObserver(scene, scene.NodeAddedEvent, self._onSceneChanged)
        self.addObserver(scene, scene.NodeAboutToBeRemovedEvent, self._onNodeAboutToBeRemoved, priority=100)
        self.addObserver(scene, scene.NodeRemovedEvent, self._onSceneChanged)
        self._connectParameters()

    def enter(self) -> None:
        self._onSceneSettled()

    def exit(self) -> None:
        self._resultPanel.stopFlicker()

    def cleanup(self) -> None:
        self._onSceneStartClose()
        self._settleTimer.stop()
        self.removeObservers()

    @property
    def result(self) -> Result | None:
        transform = self.parameters.resultTransform if self.parameters else None
        return Result(transform) if transform is not None and transform.GetScene() is not None else None

    # The scene

    def _connectParameters(self, *_event: object) -> None:
        self._disconnectParameters()
        parameters: Any = self.logic.getParameterNode()
        self._guiTags = [
            parameters.connectGui(self.ui),
            # As text, because an empty path would show as ".".
            parameters.connectParametersToGui({"weights": self.ui.weights.findChild(qt.QLineEdit)}),
        ]
        self.parameters = parameters
        self.addObserver(parameters.parameterNode, vtk.vtkCommand.ModifiedEvent, self._update)
        self._layers = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSliceCompositeNode")
        if self._layers is not None:
            self.addObserver(self._layers, vtk.vtkCommand.ModifiedEvent, self._onLayersChanged)
        self._update()

    def _disconnectParameters(self) -> None:
        self.removeObservers(self._update)
        self.removeObservers(self._onLayersChanged)
        while self._guiTags:
            self.parameters.disconnectGui(self._guiTags.pop())
        self.parameters = None

    def _onSceneStartClose(self, *_event: object) -> None:
        self._resultPanel.stopFlicker()
        self.runner.cancel()
        self._say("")
        self._disconnectParameters()

    def _onSceneEndClose(self, *_event: object) -> None:
        self._connectParameters()
        layouts.leaveOwnLayout()

    def _onSceneChanged(self, *_event: object) -> None:
        self._settleTimer.start(_SETTLE_MILLISECONDS)

    def _onLayersChanged(self, *_event: object) -> None:
        self._update()
        self._onSceneChanged()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _onNodeAboutToBeRemoved(self, _scene: object, _event: object, node: slicer.vtkMRMLNode) -> None:
        # Left alone, a selector would silently move on to a neighboring node.
        for name in ("fixed", "moving", "fixedMask", "movingMask", "carried", *SCORING):
            if self.parameters is not None and self.parameters.getValue(name) is node:
                self.parameters.setValue(name, None)

    def _onSceneSettled(self) -> None:
        self._suggestInputs()
        self._update()
        views.refreshLegends(slicer.mrmlScene)
        if self.parent.isEntered and (self.ui.registerButton.enabled or self.ui.phasesButton.visible):
            self.logic.warmUp()

    def _suggestInputs(self) -> None:
        """Fills empty selectors with images of the right kind, in the order of loading, and with a segmentation."""
        if self.parameters is None or not self.parent.isEntered or slicer.mrmlScene.IsBatchProcessing():
            return
        unused = [
            node
            for node in map(self.ui.fixed.nodeFromIndex, range(self.ui.fixed.nodeCount()))
            if dimensionOf(node) == self.logic.dimension
            and not isOutput(node)
            and node not in (self.parameters.fixed, self.parameters.moving)
        ]
        for name in ("fixed", "moving"):
            if unused and self.parameters.getValue(name) is None:
                self.parameters.setValue(name, unused.pop(0))
        if self.parameters.carried is None:
            self.parameters.carried = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSegmentationNode")

    # The buttons

    def _onRegister(self) -> None:
        self._start(self.logic.start, self.parameters.arguments())

    def _onPhases(self) -> None:
        arguments = self.parameters.arguments() | {
            "moving": self._phasedVolume(),
            "fixedMask": None,
            "movingMask": None,
        }
        self._start(self.logic.startPhases, arguments)

    def _phasedVolume(self) -> slicer.vtkMRMLScalarVolumeNode | None:
        """The moving image if it shows a sequence, or else the fixed one if it does and is the only image."""
        volume = self.parameters.moving or self.parameters.fixed
        return volume if self.parameters.fixed and findSequence(volume) else None

    def _start(self, begin: Callable[..., Job[Any]], arguments: dict[str, Any]) -> None:
        self._resultPanel.stopFlicker()
        self._say("")
        try:
            with slicer.util.WaitCursor():
                job = begin(**arguments)
            self._registering = True
            self.runner.start(job, self._onRegistered, self._onFailed)
        except Exception as error:
            self._onFailed(error)
            self._update()

    def _onRegistered(self, result: Result | PhaseResult) -> None:
        self._registering = False
        if isinstance(result, Result):
            self.parameters.resultTransform = result.transform
        else:
            self._say(summary.describePhases(result))
        self.logic.show(result)

    def _onFailed(self, error: Exception) -> None:
        self._registering = False
        self._say(summary.describeError(error, _("Not registered.")))

    def _onExample(self) -> None:
        fixed, moving = samples.loadExample(self.logic.dimension)
        with slicer.util.NodeModify(self.parameters):
            self.parameters.fixed, self.parameters.moving = fixed, moving
            self.parameters.fixedMask = self.parameters.movingMask = None

    def _onSwap(self) -> None:
        parameters = self.parameters
        with slicer.util.NodeModify(parameters):
            parameters.fixed, parameters.moving = parameters.moving, parameters.fixed
            parameters.fixedMask, parameters.movingMask = parameters.movingMask, parameters.fixedMask

    def _onOtherModule(self) -> None:
        name = MODULE_FOR_DIMENSION[dimensionOf(self.parameters.fixed)]
        other = slicer.util.getModuleWidget(name).parameters
        other.fixed, other.moving = self.parameters.fixed, self.parameters.moving
        slicer.util.selectModule(name)

    # What is shown

    def _say(self, richText: str) -> None:
        self.ui.messageLabel.text = richText
        self.ui.messageLabel.visible = bool(richText)

    def _update(self, *_event: object) -> None:
        if self.parameters is not None:
            self._updateInputs(self.parameters)
            self._updateResult(self.result)

    def _updateInputs(self, parameters: Parameters) -> None:
        ui, running = self.ui, self.runner.job is not None
        try:
            checkInputs(parameters.fixed, parameters.moving, self.logic.dimension)
            obstacle = ""
        except InputError as error:
            obstacle = str(error)
        dimensions = {dimensionOf(volume) if volume else 0 for volume in (parameters.fixed, parameters.moving)}
        ui.otherModuleButton.visible = dimensions == set(MODULE_FOR_DIMENSION) - {self.logic.dimension}
        ui.obstacleLabel.text = obstacle
        phased = findSequence(self._phasedVolume())
        ui.obstacleLabel.visible = bool(obstacle) and not phased
        ui.phasesButton.visible, ui.phasesButton.enabled = bool(phased), not running
        if phased:
            ui.phasesButton.text = _("Register all {count} phases").format(count=phased[1].GetNumberOfDataNodes())
        ui.registerButton.enabled = not obstacle and not running
        ui.inputsFrame.enabled = ui.advancedSection.enabled = not running
        ui.smoothness.enabled = not parameters.affineOnly

    def _updateResult(self, result: Result | None) -> None:
        superseded = self._registering or self.ui.messageLabel.text
        self.ui.resultSection.text = _("Previous result") if superseded else _("Result")
        self.ui.resultSection.enabled = self.runner.job is None
        self._resultPanel.update(result, self.parameters, self._layers)
