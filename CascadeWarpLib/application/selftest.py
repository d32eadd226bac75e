"""The modules' self-test, which clicks the real buttons. It needs no download."""

import os
import signal

import qt
import slicer

from CascadeWarpLib.application.clicking import difference
from CascadeWarpLib.application.logic import sharedWorker
from CascadeWarpLib.application.samples import loadExample
from CascadeWarpLib.application.walkthroughs import Walkthroughs
from CascadeWarpLib.jobs.registration import MODULE_FOR_DIMENSION
from CascadeWarpLib.scene import review
from CascadeWarpLib.scene.nodes import isOutput


class RegistrationTest(Walkthroughs):
    def test_oneClickShowsAResultThatSurvivesSaving(self) -> None:
        self.assertEqual((self.ui.fixed.currentNode(), self.ui.moving.currentNode()), (self.fixed, self.moving))
        self.ui.smoothness.value = 0.7
        result = self.register("Fast")
        self.assertIn("Registered", self.ui.verdictLabel.text)
        self.assertLess(difference(result.warped, self.fixed), 0.8 * difference(self.moving, self.fixed))

        layers = slicer.app.layoutManager().sliceWidget("Red").mrmlSliceCompositeNode()
        self.assertEqual(layers.GetBackgroundVolumeID(), self.fixed.GetID())
        self.assertEqual(result.report["motion"], "deformable")
        self.assertEqual(layers.GetForegroundVolumeID(), result.overlay.GetID())
        for button, volume in ((self.ui.subtractionButton, result.subtraction), (self.ui.blendButton, result.warped)):
            button.click()
            self.assertEqual(layers.GetForegroundVolumeID(), volume.GetID())
        self.ui.opacity.value = 20
        self.assertAlmostEqual(layers.GetForegroundOpacity(), 0.2)

        self.ui.fixedMask.setCurrentNode(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "lungs"))
        self.ui.weights.currentPath = "mine.npz"
        self.saveCloseAndReload()
        self.assertEqual(self.ui.fixedMask.currentNode().GetName(), "lungs")
        self.assertEqual(self.ui.moving.currentNode().GetName(), self.moving.GetName())
        self.assertEqual((self.ui.smoothness.value, self.ui.weights.currentPath), (0.7, "mine.npz"))
        self.assertEqual(self.widget.parameters.quality.value, "fast")
        self.assertTrue(self.ui.blendButton.checked)
        result = self.widget.result
        unregistered = difference(result.moving, result.warped)
        result.moving.SetAndObserveTransformNodeID(result.transform.GetID())
        self.assertLess(difference(result.moving, result.warped), 0.1 * unregistered)

    def test_aResultIsReviewedCarriedAndMeasured(self) -> None:
        ui, layouts = self.ui, slicer.app.layoutManager()
        result, layers = self.register("Fast"), layouts.sliceWidget("Red").mrmlSliceCompositeNode()
        ui.sideBySideButton.click()
        shown = [view for view in map(layouts.sliceWidget, layouts.sliceViewNames()) if view.visible]
        inFront = {view.mrmlSliceCompositeNode().GetForegroundVolumeID() for view in shown}
        self.assertEqual(inFront, {self.moving.GetID(), result.warped.GetID()})
        ui.sideBySideButton.click()
        ui.checkerboardButton.click()
        self.assertEqual(layers.GetForegroundVolumeID(), result.checkerboard.GetID())
        ui.flickerButton.click()
        self.waitUntil(lambda: layers.GetForegroundOpacity() == 0)
        self.assertTrue(ui.gridButton.enabled)
        for isOn in (True, False):
            ui.gridButton.click()
            self.assertEqual(review.hasGrid(result), isOn)

        ui.carried.setCurrentNode(self.moving)
        self.clickAndWait(ui.toFixedButton)
        self.assertFalse(ui.flickerButton.checked or ui.toMovingButton.enabled)
        self.assertLess(difference(slicer.util.getNode("* carried to *"), result.warped), 1)
        ui.inverseButton.click()
        self.assertTrue(ui.cancelButton.visible)
        ui.cancelButton.click()
        self.assertEqual((result.inverse, ui.inverseButton.enabled), (None, True))
        self.clickAndWait(ui.inverseButton)
        self.assertIn("Residual error", ui.noteLabel.text)
        self.clickAndWait(ui.qualityButton)
        self.assertEqual(layouts.tableWidget(0).tableView().mrmlTableNode(), result.quality)
        self.clickAndWait(ui.volumesButton)
        if self.dimension == 2:
            self.assertIn("Choose the segments", ui.noteLabel.text)
        else:
            self.assertEqual(result.volumes.GetCellText(0, 0), "Right lung")

    def test_interruptionsLoseNothing(self) -> None:
        self._startRun()
        self.assertTrue(self.ui.progressBar.visible and self.ui.stageLabel.text)
        self.ui.cancelButton.click()
        self.assertFalse(sharedWorker().busy)

        self._startRun()
        os.kill(sharedWorker().processId or self.fail("No worker is running."), signal.SIGTERM)
        self.waitUntil(lambda: self.ui.registerButton.enabled)
        self.assertIn("ended unexpectedly", self.ui.messageLabel.text)
        self.assertFalse(any(map(isOutput, slicer.mrmlScene.GetNodes())))

        self._startRun()
        slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode")
        slicer.mrmlScene.RemoveNode(self.moving)
        self.waitUntil(lambda: self.widget.runner.job is None)
        self.assertIn("was deleted", self.ui.messageLabel.text)
        self.assertIsNone(self.ui.moving.currentNode())

        self.setUp()
        self._startRun()
        self.setUp()  # closes the scene
        self.ui.affineOnly.click()
        self.assertTrue(self.register("Fast").transform.IsLinear())

    def test_whatWasChosenForAnImageGoesWithIt(self) -> None:
        ui, scene, older = self.ui, slicer.mrmlScene, self.addPrior("older", shiftMm=12)
        masks = [scene.AddNewNodeByClass("vtkMRMLSegmentationNode") for _side in range(2)]
        ui.fixedMask.setCurrentNode(masks[0])
        ui.movingMask.setCurrentNode(masks[1])
        ui.swapButton.click()
        self.assertEqual([ui.movingMask.currentNode(), ui.fixedMask.currentNode()], masks)
        ui.startTransform.setCurrentNode(scene.AddNewNodeByClass("vtkMRMLLinearTransformNode"))
        ui.moving.setCurrentNode(older)
        options = self.widget.parameters.options()
        self.assertEqual((options["fixedMask"], options["movingMask"], options["start"]), (masks[1], None, "auto"))

    def test_theOtherKindOfImageLeadsToTheOtherModule(self) -> None:
        (otherDimension,) = set(MODULE_FOR_DIMENSION) - {self.dimension}
        fixed, moving = loadExample(otherDimension)
        self.ui.fixed.setCurrentNode(moving)
        self.ui.moving.setCurrentNode(fixed)
        self.ui.swapButton.click()
        self.assertFalse(self.ui.registerButton.enabled)
        self.assertTrue(self.ui.otherModuleButton.visible)
        self.ui.otherModuleButton.click()
        if MODULE_FOR_DIMENSION[otherDimension] not in slicer.util.moduleNames():
            self.assertIn("is not loaded", self.ui.messageLabel.text)
            return
        self.assertEqual(slicer.util.selectedModule(), MODULE_FOR_DIMENSION[otherDimension])
        other = slicer.util.getModuleWidget(MODULE_FOR_DIMENSION[otherDimension]).ui
        self.assertEqual((other.fixed.currentNode(), other.moving.currentNode()), (fixed, moving))

    def test_theDoctorNamesTheDevice(self) -> None:
        if self.dimension == 3:
            self.skipTest("It is the same in both modules.")
        self.clickAndWait(self.ui.doctorButton)
        self.assertIn("cpu: ", self.ui.messageLabel.text, self.ui.noteLabel.text)

    def test_longNamesDoNotWidenThePanel(self) -> None:
        self.register("Fast")
        self.ui.advancedSection.collapsed = False
        slicer.app.processEvents()
        width = self.ui.registerButton.parent().minimumSizeHint.width()
        self.moving.SetName("x" * 200)
        self.ui.fixedMask.setCurrentNode(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "y" * 200))
        self.clickAndWait(self.ui.registerButton)
        self.assertIn("y" * 200, self.ui.messageLabel.text)
        self.ui.advancedSection.collapsed = False
        self.addCleanup(setattr, self.ui.advancedSection, "collapsed", True)
        slicer.app.processEvents()
        self.assertEqual(self.ui.registerButton.parent().minimumSizeHint.width(), width)

    def test_everyControlHasATooltip(self) -> None:
        kinds = qt.QPushButton, qt.QToolButton, qt.QCheckBox, qt.QComboBox, qt.QSlider, slicer.qMRMLNodeComboBox
        # Those within a compound widget show their parent's. Qt's own have capitalized names.
        controls = {name: each for name, each in vars(self.ui).items() if isinstance(each, kinds) and name[0].islower()}
        self.assertIn("registerButton", controls)
        self.assertEqual([name for name, each in controls.items() if not (each.toolTip or each.parent().toolTip)], [])

    def _startRun(self) -> None:
        self.ui.quality.currentText = "Best"
        self.ui.registerButton.click()
        self.waitUntil(lambda: self.widget.runner.job is None or self.widget.runner.job.device)
        self.assertIsNotNone(self.widget.runner.job, self.ui.messageLabel.text)
