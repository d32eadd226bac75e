"""The panel of both modules."""

import functools
import logging
from pathlib import Path
from typing import Any

import qt
import slicer
import vtk
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget
from slicer.util import VTKObservationMixin

from cascadewarp import InputError
from CascadeWarpLib import summary, views
from CascadeWarpLib.client import WorkerError
from CascadeWarpLib.images import dimensionOf
from CascadeWarpLib.logic import RegistrationLogic
from CascadeWarpLib.parameters import Parameters
from CascadeWarpLib.registration import MODULE_FOR_DIMENSION, CancelledError, Registration, checkInputs
from CascadeWarpLib.results import Result, isOutput
from CascadeWarpLib.views import View

_POLL_SECONDS = 0.025


class RegistrationWidget(ScriptedLoadableModuleWidget, VTKObservationMixin):
    logicClass: type[RegistrationLogic]

    def __init__(self, parent: qt.QWidget | None = None) -> None:
        VTKObservationMixin.__init__(self)
        self.logic = self.logicClass()
        self.parameters: Any = None
        self.registration: Registration | None = None
        self._guiTags: list[int] = []
        self._layers = None
        ScriptedLoadableModuleWidget.__init__(self, parent)

    def setup(self) -> None:
        ScriptedLoadableModuleWidget.setup(self)
        panel = slicer.util.loadUI(str(Path(__file__).parent / "Resources" / "UI" / "Panel.ui"))
        self.layout.addWidget(panel)
        self.ui = ui = slicer.util.childWidgetVariables(panel)
        panel.setMRMLScene(slicer.mrmlScene)
        unused = (ui.taskLabel, ui.task) if self.logic.dimension == 2 else (ui.polarityLabel, ui.polarity)
        for widget in (*unused, ui.messageLabel):
            widget.hide()

        self._pollTimer = qt.QTimer(panel)
        self._pollTimer.timeout.connect(self._onPoll)
        self._settleTimer = qt.QTimer(panel)  # changes come in bursts: a volume is added before its voxels are
        self._settleTimer.setSingleShot(True)
        self._settleTimer.timeout.connect(self._onSceneSettled)

        ui.registerButton.connect("clicked()", self._onRegister)
        ui.cancelButton.connect("clicked()", self._onCancel)
        ui.swapButton.connect("clicked()", self._onSwap)
        ui.otherModuleButton.connect("clicked()", self._onOtherModule)
        ui.opacity.connect("valueChanged(int)", lambda percent: views.setOpacity(slicer.mrmlScene, percent / 100))
        self._viewButtons = {
            View.JACOBIAN: ui.jacobianButton,
            View.SUBTRACTION: ui.subtractionButton,
            View.BLEND: ui.blendButton,
        }
        for view, button in self._viewButtons.items():
            button.connect("clicked()", functools.partial(self._onView, view))

        scene = slicer.mrmlScene
        self.addObserver(scene, scene.StartCloseEvent, self._onSceneStartClose)
        self.addObserver(scene, scene.EndCloseEvent, self._connectParameters)
        self.addObserver(scene, scene.EndImportEvent, self._connectParameters)
        self.addObserver(scene, scene.NodeAddedEvent, self._onSceneChanged)
        self.addObserver(scene, scene.NodeAboutToBeRemovedEvent, self._onNodeAboutToBeRemoved, priority=100)
        self.addObserver(scene, scene.NodeRemovedEvent, self._onSceneChanged)
        self._connectParameters()

    def enter(self) -> None:
        self._suggestInputs()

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
        self._endRun("")
        self._disconnectParameters()

    def _onSceneChanged(self, *_event: object) -> None:
        self._settleTimer.start(200)

    def _onLayersChanged(self, *_event: object) -> None:
        self._update()
        self._onSceneChanged()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _onNodeAboutToBeRemoved(self, _scene: object, _event: object, node: slicer.vtkMRMLNode) -> None:
        # Left alone, a selector would silently move on to a neighbouring node.
        for name in ("fixed", "moving", "fixedMask", "movingMask"):
            if self.parameters is not None and self.parameters.getValue(name) is node:
                self.parameters.setValue(name, None)

    def _onSceneSettled(self) -> None:
        self._suggestInputs()
        self._update()
        views.refreshLegends(slicer.mrmlScene)

    def _suggestInputs(self) -> None:
        """Fills empty selectors with images of the right kind, in the order in which they were loaded."""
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

    # The buttons

    def _onRegister(self) -> None:
        try:
            with slicer.util.WaitCursor():
                self.registration = self.logic.start(**self.parameters.arguments())
        except Exception as error:
            self._fail(error)
            return
        self._say("")
        self._showProgress(self.registration)
        self._update()
        self._pollTimer.start(0)

    def _onCancel(self) -> None:
        self._endRun(summary.describeNote(_("Cancelled.")))

    def _onSwap(self) -> None:
        p = self.parameters
        with slicer.util.NodeModify(p):
            p.fixed, p.moving, p.fixedMask, p.movingMask = p.moving, p.fixed, p.movingMask, p.fixedMask

    def _onOtherModule(self) -> None:
        name = MODULE_FOR_DIMENSION[dimensionOf(self.parameters.fixed)]
        other = slicer.util.getModuleWidget(name).parameters
        other.fixed, other.moving = self.parameters.fixed, self.parameters.moving
        slicer.util.selectModule(name)

    def _onView(self, view: View) -> None:
        if self.result is not None:
            views.show(self.result, view)
        self._update()

    # The run

    def _onPoll(self) -> None:
        if self.registration is None or slicer.mrmlScene.IsBatchProcessing():
            return
        try:
            result = self.registration.poll(_POLL_SECONDS)
            if result is None:
                self._showProgress(self.registration)
                return
            self._endRun("")
            self.parameters.resultTransform = result.transform
            with slicer.util.RenderBlocker():
                self.logic.show(result)
        except CancelledError as reason:
            self._endRun(summary.describeNote(str(reason)))
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        if isinstance(error, WorkerError):
            logging.error("%s\n%s", error, error.details)
        elif not isinstance(error, InputError):
            logging.error("The registration could not be completed.", exc_info=error)
        self._endRun(summary.describeError(error))

    def _endRun(self, message: str) -> None:
        self._pollTimer.stop()
        if self.registration is not None:
            self.registration.cancel()
        self.registration = None
        self._say(message)
        self._update()

    # What is shown

    def _say(self, richText: str) -> None:
        self.ui.messageLabel.text = richText
        self.ui.messageLabel.visible = bool(richText)

    def _showProgress(self, registration: Registration) -> None:
        self.ui.progressBar.value = round(100 * registration.fraction)
        pattern = _("{stage} on {device}") if registration.device else "{stage}"
        self.ui.stageLabel.text = pattern.format(stage=registration.stage, device=registration.device)

    def _update(self, *_event: object) -> None:
        if self.parameters is not None:
            self._updateInputs(self.parameters)
            self._updateResult(self.result)

    def _updateInputs(self, parameters: Parameters) -> None:
        ui, running = self.ui, self.registration is not None
        try:
            checkInputs(parameters.fixed, parameters.moving, self.logic.dimension)
            obstacle = ""
        except InputError as error:
            obstacle = str(error)
        dimensions = {dimensionOf(volume) if volume else 0 for volume in (parameters.fixed, parameters.moving)}
        ui.otherModuleButton.visible = dimensions == set(MODULE_FOR_DIMENSION) - {self.logic.dimension}
        ui.obstacleLabel.text = obstacle
        ui.obstacleLabel.visible = bool(obstacle)
        ui.registerButton.enabled = not obstacle and not running
        ui.inputsFrame.enabled = ui.advancedSection.enabled = not running
        ui.progressFrame.visible = running
        ui.smoothness.enabled = not parameters.affineOnly

    def _updateResult(self, result: Result | None) -> None:
        ui = self.ui
        ui.resultSection.visible = result is not None
        ui.resultSection.enabled = self.registration is None
        if result is None:
            return
        superseded = self.registration is not None or ui.messageLabel.text
        ui.resultSection.text = _("Previous result") if superseded else _("Result")
        report = result.report
        ui.resultNameLabel.text = result.transform.GetName()
        ui.verdictLabel.text = summary.describeReport(report)
        shown = views.shownView(result, self._layers) if self._layers is not None else None
        for view, button in self._viewButtons.items():
            button.enabled = view.volume(result) is not None
            button.checked = view is shown
        ui.opacity.enabled = shown is not None
        ui.captionLabel.text = summary.describeView(shown, report, self.logic.dimension) if shown else ""
        if self._layers is not None:
            wasBlocked = ui.opacity.blockSignals(True)
            ui.opacity.value = round(100 * self._layers.GetForegroundOpacity())
            ui.opacity.blockSignals(wasBlocked)
