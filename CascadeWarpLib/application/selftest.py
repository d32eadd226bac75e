"""The modules' self-test, which clicks the real buttons. It needs no download."""

import os
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import qt
import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from CascadeWarpLib.application.logic import sharedWorker
from CascadeWarpLib.application.parameters import Quality
from CascadeWarpLib.application.samples import loadExample
from CascadeWarpLib.jobs.registration import MODULE_FOR_DIMENSION
from CascadeWarpLib.scene import images, review
from CascadeWarpLib.scene.nodes import isOutput
from CascadeWarpLib.scene.results import Result

_TIMEOUT_SECONDS = 300


class RegistrationTest(ScriptedLoadableModuleTest):
    dimension: int

    def setUp(self) -> None:
        slicer.mrmlScene.Clear()
        slicer.util.selectModule(MODULE_FOR_DIMENSION[self.dimension])
        self.widget = slicer.util.getModuleWidget(MODULE_FOR_DIMENSION[self.dimension])
        self.ui = self.widget.ui
        self.ui.exampleButton.click()
        self.fixed, self.moving = slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")

    def tearDown(self) -> None:
        self.ui.cancelButton.click()

    def test_oneClickShowsAResultThatSurvivesSaving(self) -> None:
        self.assertEqual((self.ui.fixed.currentNode(), self.ui.moving.currentNode()), (self.fixed, self.moving))
        self.ui.quality.currentIndex = list(Quality).index(Quality.FAST)
        self.ui.smoothness.value = 0.7
        result = self._register()
        self.assertIn("Registered", self.ui.verdictLabel.text)
        self.assertLess(_difference(result.warped, self.fixed), 0.8 * _difference(self.moving, self.fixed))

        layers = slicer.app.layoutManager().sliceWidget("Red").mrmlSliceCompositeNode()
        self.assertEqual(layers.GetBackgroundVolumeID(), self.fixed.GetID())
        self.assertEqual(layers.GetForegroundVolumeID(), result.jacobian.GetID())
        for button, volume in ((self.ui.subtractionButton, result.subtraction), (self.ui.blendButton, result.warped)):
            button.click()
            self.assertEqual(layers.GetForegroundVolumeID(), volume.GetID())
        self.ui.opacity.value = 20
        self.assertAlmostEqual(layers.GetForegroundOpacity(), 0.2)

        self.ui.fixedMask.setCurrentNode(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "lungs"))
        self.ui.weights.currentPath = "mine.npz"
        self._saveCloseAndReload()
        self.assertEqual(self.ui.fixedMask.currentNode().GetName(), "lungs")
        self.assertEqual(self.ui.moving.currentNode().GetName(), self.moving.GetName())
        self.assertEqual((self.ui.smoothness.value, self.ui.weights.currentPath), (0.7, "mine.npz"))
        self.assertEqual(self.widget.parameters.quality, Quality.FAST)
        self.assertTrue(self.ui.blendButton.checked)
        result = self.widget.result
        unregistered = _difference(result.moving, result.warped)
        result.moving.SetAndObserveTransformNodeID(result.transform.GetID())
        self.assertLess(_difference(result.moving, result.warped), 0.1 * unregistered)

    def test_aResultIsReviewedCarriedAndMeasured(self) -> None:
        ui, layouts = self.ui, slicer.app.layoutManager()
        result, layers = self._register(), layouts.sliceWidget("Red").mrmlSliceCompositeNode()
        ui.sideBySideButton.click()
        shown = [view for view in map(layouts.sliceWidget, layouts.sliceViewNames()) if view.visible]
        inFront = {view.mrmlSliceCompositeNode().GetForegroundVolumeID() for view in shown}
        self.assertEqual(inFront, {self.moving.GetID(), result.warped.GetID()})
        ui.checkerboardButton.click()
        self.assertEqual(layers.GetForegroundVolumeID(), result.checkerboard.GetID())
        ui.flickerButton.click()
        self._waitUntil(lambda: layers.GetForegroundOpacity() == 0)
        for isOn in (True, False):
            ui.gridButton.click()
            self.assertEqual(review.hasGrid(result), isOn)

        ui.carried.setCurrentNode(self.moving)
        self._clickAndWait(ui.toFixedButton)
        self.assertFalse(ui.flickerButton.checked)
        self.assertLess(_difference(slicer.util.getNode("* carried to *"), result.warped), 1)
        ui.inverseButton.click()
        self.assertTrue(ui.cancelButton.visible)
        ui.cancelButton.click()
        self.assertEqual((result.inverse, ui.resultSection.enabled), (None, True))
        self._clickAndWait(ui.inverseButton)
        self.assertIn("Residual error", ui.noteLabel.text)
        self._clickAndWait(ui.qualityButton)
        self.assertEqual(layouts.tableWidget(0).tableView().mrmlTableNode(), result.quality)
        self._clickAndWait(ui.volumesButton)
        if self.dimension == 2:
            self.assertIn("Choose the segments", ui.noteLabel.text)
        else:
            self.assertEqual(result.volumes.GetCellText(0, 0), "Right lung")

    def test_interruptionsLoseNothing(self) -> None:
        self.ui.quality.currentIndex = list(Quality).index(Quality.BEST)
        self._startRun()
        self.assertTrue(self.ui.progressBar.visible and self.ui.stageLabel.text)
        start = time.monotonic()
        self.ui.cancelButton.click()
        self.assertLess(time.monotonic() - start, 1)
        self.assertFalse(sharedWorker().busy)

        self._startRun()
        os.kill(sharedWorker().processId or self.fail("No worker is running."), signal.SIGTERM)
        self._waitUntil(lambda: self.ui.registerButton.enabled)
        self.assertIn("ended unexpectedly", self.ui.messageLabel.text)
        self.assertFalse(any(map(isOutput, slicer.mrmlScene.GetNodes())))

        self._startRun()
        slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode")
        slicer.mrmlScene.RemoveNode(self.moving)
        self._waitUntil(lambda: self.widget.runner.job is None)
        self.assertIn("was deleted", self.ui.messageLabel.text)
        self.assertIsNone(self.ui.moving.currentNode())

        self.setUp()
        self.ui.quality.currentIndex = list(Quality).index(Quality.BEST)
        self._startRun()
        self.setUp()  # closes the scene
        self.ui.affineOnly.click()
        self.ui.quality.currentIndex = list(Quality).index(Quality.FAST)
        self.assertTrue(self._register().transform.IsLinear())

    def test_theOtherKindOfImageLeadsToTheOtherModule(self) -> None:
        (otherDimension,) = set(MODULE_FOR_DIMENSION) - {self.dimension}
        fixed, moving = loadExample(otherDimension)
        self.ui.fixed.setCurrentNode(moving)
        self.ui.moving.setCurrentNode(fixed)
        self.ui.swapButton.click()
        self.assertFalse(self.ui.registerButton.enabled)
        self.assertTrue(self.ui.otherModuleButton.visible)
        self.ui.otherModuleButton.click()
        self.assertEqual(slicer.util.selectedModule(), MODULE_FOR_DIMENSION[otherDimension])
        other = slicer.util.getModuleWidget(MODULE_FOR_DIMENSION[otherDimension]).ui
        self.assertEqual((other.fixed.currentNode(), other.moving.currentNode()), (fixed, moving))

    def test_longNamesDoNotWidenThePanel(self) -> None:
        self.ui.quality.currentIndex = list(Quality).index(Quality.FAST)
        self._register()
        for section in (self.ui.advancedSection, self.ui.carrySection, self.ui.measureSection):
            section.collapsed = False
            self.addCleanup(setattr, section, "collapsed", True)
        slicer.app.processEvents()
        width = self.ui.registerButton.parent().minimumSizeHint.width()
        self.moving.SetName("x" * 200)
        self.ui.fixedMask.setCurrentNode(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "y" * 200))
        self._clickAndWait(self.ui.registerButton)
        self.assertIn("y" * 200, self.ui.messageLabel.text)
        slicer.app.processEvents()
        self.assertEqual(self.ui.registerButton.parent().minimumSizeHint.width(), width)

    def test_everyControlHasATooltip(self) -> None:
        kinds = qt.QPushButton, qt.QToolButton, qt.QCheckBox, qt.QComboBox, qt.QSlider, slicer.qMRMLNodeComboBox
        # Those within a compound widget show their parent's.
        controls = {name: each for name, each in vars(self.ui).items() if isinstance(each, kinds)}
        self.assertIn("registerButton", controls)
        self.assertEqual([name for name, each in controls.items() if not (each.toolTip or each.parent().toolTip)], [])

    def _clickAndWait(self, button: qt.QPushButton) -> None:
        button.click()
        self._waitUntil(lambda: self.widget.runner.job is None)

    def _register(self) -> Result:
        self._clickAndWait(self.ui.registerButton)
        self.assertIsNotNone(self.widget.result, self.ui.messageLabel.text)
        return self.widget.result

    def _startRun(self) -> None:
        self.ui.registerButton.click()
        self._waitUntil(lambda: self.widget.runner.job is None or self.widget.runner.job.device)
        self.assertIsNotNone(self.widget.runner.job, self.ui.messageLabel.text)

    def _waitUntil(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            slicer.app.processEvents()

    def _saveCloseAndReload(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder) / "scene.mrb")
            self.assertTrue(slicer.util.saveScene(path))
            slicer.mrmlScene.Clear()
            self.assertIsNone(self.widget.result)
            self.assertEqual(self.ui.smoothness.value, 0.5)
            slicer.util.loadScene(path)


def _difference(volume: slicer.vtkMRMLScalarVolumeNode, reference: slicer.vtkMRMLScalarVolumeNode) -> float:
    """Mean absolute difference on screen in the middle of `reference`, which has no parent."""
    shown = images.resample(volume, images.worldGrid(reference)).astype(float)
    middle = tuple(slice(size // 6, size - size // 6) for size in shown.shape)
    return float(np.abs(shown - slicer.util.arrayFromVolume(reference))[middle].mean())
