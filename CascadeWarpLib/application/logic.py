"""The modules' logic, which works from the Python console without the panel."""

import functools
from collections.abc import Sequence
from typing import Any

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from cascadewarp.worker.messages import Message
from CascadeWarpLib.application import layouts
from CascadeWarpLib.application.dependencies import ensureTorch, hasTorch
from CascadeWarpLib.application.parameters import Parameters
from CascadeWarpLib.jobs.analysis import Analysis
from CascadeWarpLib.jobs.breathing import Breathing
from CascadeWarpLib.jobs.client import Worker
from CascadeWarpLib.jobs.correction import Corrections
from CascadeWarpLib.jobs.followup import FollowUp
from CascadeWarpLib.jobs.job import Job, Request, Steps
from CascadeWarpLib.jobs.phases import PhaseResult, startPhases
from CascadeWarpLib.jobs.registration import Results, checkInputs, startRegistration, startRegistrations
from CascadeWarpLib.scene import choosing, views
from CascadeWarpLib.scene.results import Result

_corrections: dict[slicer.vtkMRMLTransformNode, Corrections] = {}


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

    def warmUp(self) -> None:
        """Lets the child process load PyTorch, if it is installed, so that a first click need not wait for it."""
        if hasTorch():
            sharedWorker().warmUp()

    def register(
        self, fixed: slicer.vtkMRMLScalarVolumeNode, moving: slicer.vtkMRMLScalarVolumeNode, **options: Any
    ) -> Result:
        """Registers `moving` to `fixed`, and adds the outputs to the scene. Look at `result.report["verdict"]`.

        `options` are `fixedMask` and `movingMask` (segmentation or label map nodes), and those of
        `cascadewarp.register`, such as quality and rigid_only. `start` may also be a transform node.
        """
        return self.start(fixed, moving, **options).wait()

    def start(
        self, fixed: slicer.vtkMRMLScalarVolumeNode, moving: slicer.vtkMRMLScalarVolumeNode, **options: Any
    ) -> Job[Result]:
        """Like `register`, but returns at once."""
        checkInputs(fixed, moving, self.dimension)
        ensureTorch()
        return startRegistration(sharedWorker(), fixed, moving, **options)

    def registerAll(
        self, fixed: slicer.vtkMRMLScalarVolumeNode, movings: Sequence[slicer.vtkMRMLScalarVolumeNode], **options: Any
    ) -> Results:
        """Registers several priors or sequences to `fixed`. One that is refused does not stop the others."""
        return self.startAll(fixed, movings, **options).wait()

    def startAll(
        self, fixed: slicer.vtkMRMLScalarVolumeNode, movings: Sequence[slicer.vtkMRMLScalarVolumeNode], **options: Any
    ) -> Job[Results]:
        checkInputs(fixed, next(iter(movings), None), self.dimension)
        ensureTorch()
        return startRegistrations(sharedWorker(), fixed, movings, **options)

    def results(self) -> list[Result]:
        """Those in the scene, as the panel lists them."""
        return choosing.listedResults(slicer.mrmlScene, self.dimension)

    def registerPhases(
        self, fixed: slicer.vtkMRMLScalarVolumeNode, moving: slicer.vtkMRMLScalarVolumeNode, **options: Any
    ) -> PhaseResult:
        """Registers every phase of the sequence that `moving` shows. If `fixed` is `moving`, to the phase on screen."""
        return self.startPhases(fixed, moving, **options).wait()

    def startPhases(
        self, fixed: slicer.vtkMRMLScalarVolumeNode, moving: slicer.vtkMRMLScalarVolumeNode, **options: Any
    ) -> Job[PhaseResult]:
        if fixed is not moving:
            checkInputs(fixed, moving, self.dimension)
        ensureTorch()
        return startPhases(sharedWorker(), fixed, moving, **options)

    def analyze(self, result: Result) -> Analysis:
        """Carries data across a result, inverts it, and makes its tables and its report."""
        ensureTorch()
        return Analysis(sharedWorker(), result)

    def corrections(self, result: Result) -> Corrections:
        """Corrects a result by its guides, with undo and redo."""
        for transform in [each for each in _corrections if each.GetScene() is None]:
            del _corrections[transform]
        return _corrections.setdefault(result.transform, Corrections(sharedWorker(), result))

    def followUp(self, fixed: slicer.vtkMRMLScalarVolumeNode) -> FollowUp:
        """Follows lesions over `fixed` and the scans that are registered to it."""
        ensureTorch()
        return FollowUp(sharedWorker(), fixed)

    def breathing(self, transforms: slicer.vtkMRMLSequenceNode) -> Breathing:
        """Tracks a contour through the phases that `registerPhases` registered, and maps their ventilation."""
        ensureTorch()
        return Breathing(sharedWorker(), transforms)

    def diagnose(self) -> Job[dict[str, Any]]:
        """Which device will be used and why, checked on the examples: `ok`, and `lines` of text."""

        def steps() -> Steps[dict[str, Any]]:
            return (yield Request(Message("doctor"))).values

        ensureTorch()
        return Job(sharedWorker(), steps(), ())

    def show(self, result: Result | PhaseResult) -> None:
        """Shows a radiograph in one view that faces it, and a volume in three."""
        if isinstance(result, Result):
            layouts.showResult(result, views.firstView(result))
        elif slicer.app.layoutManager() is not None:
            layouts.showTable(result.table, self.dimension)
