"""What the self-tests share: a fresh scene with the example in the module's real panel, and ways to work it."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import qt
import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from CascadeWarpLib.jobs.registration import MODULE_FOR_DIMENSION
from CascadeWarpLib.scene import images
from CascadeWarpLib.scene.results import Result

_TIMEOUT_SECONDS = 120


class PanelTest(ScriptedLoadableModuleTest):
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

    def view(self, name: str) -> slicer.qMRMLSliceWidget:
        return slicer.app.layoutManager().sliceWidget(name)

    def clickAndWait(self, button: qt.QPushButton) -> None:
        self.assertTrue(button.enabled, button.objectName)
        button.click()
        self.waitForJob()

    def save(self, button: qt.QPushButton, path: Path) -> Path:
        """Clicks a button that asks for a file, and answers in place of the dialog."""
        from unittest import mock  # not at the top, which would slow the start of Slicer

        with mock.patch.object(self.widget.desk, "askForFile", return_value=str(path)):
            self.clickAndWait(button)
        return path

    def clickAt(self, viewName: str, pointWorld: np.ndarray) -> None:
        """With the mouse, in a slice view."""
        view = self.view(viewName)
        slicer.util.forceRenderAllViews()
        xyToWorld = slicer.util.arrayFromVTKMatrix(view.mrmlSliceNode().GetXYToRAS())
        pixel = np.linalg.solve(xyToWorld, [*pointWorld, 1])[:2].round().astype(int).tolist()
        interactor = view.sliceView().interactor()
        interactor.SetEventPosition(*pixel)
        for event in ("MouseMoveEvent", "MouseMoveEvent", "LeftButtonPressEvent", "LeftButtonReleaseEvent"):
            interactor.InvokeEvent(event)

    def register(self, quality: str = "Standard") -> Result:
        self.ui.quality.currentText = quality
        self.clickAndWait(self.ui.registerButton)
        self.assertIsNotNone(self.widget.result, self.ui.messageLabel.text)
        return self.widget.result

    def addPrior(self, name: str, shiftMm: float) -> slicer.vtkMRMLScalarVolumeNode:
        """The example's prior once more, lying a little to the side."""
        prior = slicer.modules.volumes.logic().CloneVolume(self.moving, name)
        prior.SetOrigin(np.add(prior.GetOrigin(), (shiftMm, 0, 0)))
        self.waitUntil(lambda: self.ui.allButton.visible)
        return prior

    def waitForJob(self) -> None:
        self.waitUntil(lambda: self.widget.runner.job is None)

    def waitUntil(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            slicer.app.processEvents()

    def saveCloseAndReload(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder) / "scene.mrb")
            self.assertTrue(slicer.util.saveScene(path))
            slicer.mrmlScene.Clear()
            self.assertIsNone(self.widget.result)
            self.assertEqual((self.ui.smoothness.value, self.ui.resultList.topLevelItemCount), (0.5, 0))
            slicer.util.loadScene(path)
        self.waitUntil(lambda: self.widget.result and self.ui.resultSection.visible)


def difference(volume: slicer.vtkMRMLScalarVolumeNode, reference: slicer.vtkMRMLScalarVolumeNode) -> float:
    """Mean absolute difference on screen in the middle of `reference`, which has no parent."""
    shown = images.resample(volume, images.worldGrid(reference)).astype(float)
    middle = tuple(slice(size // 6, size - size // 6) for size in shown.shape)
    return float(np.abs(shown - slicer.util.arrayFromVolume(reference))[middle].mean())
