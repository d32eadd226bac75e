"""The modules' logic, which works from the Python console without the panel."""

import functools
from typing import Any

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from CascadeWarpLib import images, views
from CascadeWarpLib.client import Worker
from CascadeWarpLib.dependencies import ensureTorch
from CascadeWarpLib.parameters import Parameters
from CascadeWarpLib.registration import Registration, checkInputs
from CascadeWarpLib.results import Result


@functools.cache
def sharedWorker() -> Worker:
    """One child process serves both modules."""
    worker = Worker()
    slicer.app.connect("aboutToQuit()", worker.stop)
    return worker


class RegistrationLogic(ScriptedLoadableModuleLogic):
    dimension: int

    def getParameterNode(self) -> Parameters:
        return Parameters(super().getParameterNode())  # type: ignore[call-arg]

    def register(
        self, fixed: slicer.vtkMRMLScalarVolumeNode, moving: slicer.vtkMRMLScalarVolumeNode, **options: Any
    ) -> Result:
        """Registers `moving` to `fixed`, and adds the outputs to the scene. Look at `result.report["verdict"]`.

        `options` are `fixedMask` and `movingMask` (segmentation or label map nodes), and those of
        `cascadewarp.register`: task, quality, smoothness, affine_only, polarity, device and weights.
        """
        return self.start(fixed, moving, **options).wait()

    def start(
        self, fixed: slicer.vtkMRMLScalarVolumeNode, moving: slicer.vtkMRMLScalarVolumeNode, **options: Any
    ) -> Registration:
        """Like `register`, but returns at once."""
        checkInputs(fixed, moving, self.dimension)
        ensureTorch()
        return Registration(sharedWorker(), fixed, moving, **options)

    def show(self, result: Result) -> None:
        """Shows a radiograph in one view that faces it, and a volume in three."""
        views.show(result, views.firstView(result))
        layouts = slicer.app.layoutManager()
        if layouts is None:
            return
        singleView = slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView
        if images.dimensionOf(result.warped) == 2:
            layouts.setLayout(singleView)
            views.faceImage(layouts.sliceWidget("Red").mrmlSliceNode(), result.warped)
        elif layouts.layout in (singleView, slicer.vtkMRMLLayoutNode.SlicerLayoutOneUp3DView):
            layouts.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
            layouts.sliceWidget("Red").mrmlSliceNode().SetOrientationToDefault()
        for name in layouts.sliceViewNames():
            sliceLogic = layouts.sliceWidget(name).sliceLogic()
            sliceLogic.FitSliceToBackground()
            sliceLogic.SnapSliceOffsetToIJK()
