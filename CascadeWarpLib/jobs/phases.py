"""A 4D CT: every phase of a sequence is registered to one image, which gives a sequence of transforms."""

from dataclasses import dataclass
from typing import Any

import slicer

from cascadewarp import InputError
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs.client import Worker
from CascadeWarpLib.jobs.registration import CanceledError, Job, TransformRegistration
from CascadeWarpLib.scene import transforms
from CascadeWarpLib.scene.nodes import addBeside, copyDisplay, newTable, nodesOfClass


@dataclass(frozen=True)
class PhaseResult:
    transforms: slicer.vtkMRMLSequenceNode
    reference: slicer.vtkMRMLScalarVolumeNode
    table: slicer.vtkMRMLTableNode
    reports: dict[str, dict[str, Any]]  # by the sequence's index value; the reference phase has none


def findSequence(
    volume: slicer.vtkMRMLVolumeNode | None,
) -> tuple[slicer.vtkMRMLSequenceBrowserNode, slicer.vtkMRMLSequenceNode] | None:
    """The browser and the sequence of which `volume` shows one phase, if there are several."""
    if volume is not None and volume.GetScene() is not None:
        for browser in nodesOfClass("vtkMRMLSequenceBrowserNode", volume.GetScene()):
            sequence = browser.GetSequenceNode(volume)
            if sequence is not None and sequence.GetNumberOfDataNodes() > 1:
                return browser, sequence
    return None


class PhaseRegistration(Job[PhaseResult]):
    """Registers each phase of the sequence that `moving` shows. If `fixed` is that same volume, the phase on screen is
    the reference. `options` are those of `Registration`, without masks."""

    def __init__(
        self,
        worker: Worker,
        fixed: slicer.vtkMRMLScalarVolumeNode,
        moving: slicer.vtkMRMLScalarVolumeNode,
        **options: Any,
    ) -> None:
        if (found := findSequence(moving)) is None:
            raise InputError(
                _("'{name}' is not a phase of a sequence; load the 4D image as one.").format(name=moving.GetName())
            )
        self._worker, self._fixed, self._moving, self._options = worker, fixed, moving, options
        self._browser, self._sequence = found
        values = [self._sequence.GetNthIndexValue(index) for index in range(self._sequence.GetNumberOfDataNodes())]
        self._phases = {value: _standIn(self._sequence.GetDataNodeAtValue(value), moving) for value in values}
        self._reference = _standIn(fixed, fixed)
        self._referenceValue = None
        if fixed is moving:
            self._referenceValue = self._browser.GetMasterSequenceNode().GetNthIndexValue(
                self._browser.GetSelectedItemNumber()
            )
        self._waiting = [value for value in values if value != self._referenceValue]
        self._done: dict[str, tuple[slicer.vtkMRMLTransformNode, dict[str, Any]]] = {}
        self._startNext()

    def poll(self, seconds: float) -> PhaseResult | None:
        if any(node.GetScene() is None for node in (self._fixed, self._moving, self._sequence, self._browser)):
            self.cancel()
            raise CanceledError(_("Canceled, because an input was deleted."))
        finished, value = self._current.poll(seconds), self._waiting[0]
        self.fraction = (len(self._done) + self._current.fraction) / (len(self._done) + len(self._waiting))
        self.stage = _("Phase {phase}: {stage}").format(phase=value, stage=self._current.stage)
        self.device = self._current.device
        if finished is None:
            return None
        self._done[value] = finished
        if len(self._waiting) == 1:
            return self._finish()
        del self._waiting[0]
        self._startNext()
        return None

    def cancel(self) -> None:
        self._current.cancel()

    def _startNext(self) -> None:
        self._current = TransformRegistration(
            self._worker, self._reference, self._phases[self._waiting[0]], **self._options
        )

    def _finish(self) -> PhaseResult:
        reference, reports = self._fixed, {value: report for value, (_node, report) in self._done.items()}
        if findSequence(reference):  # it shows another phase as soon as the sequence plays
            reference = slicer.vtkMRMLScalarVolumeNode()
            reference.CopyContent(self._reference)
            name = _("{name} reference {phase}").format(name=self._fixed.GetName(), phase=self._referenceValue or "")
            addBeside(reference, self._fixed, name.strip())
            reference.SetAndObserveTransformNodeID(self._reference.GetTransformNodeID())
            copyDisplay(self._fixed, reference)
        names = {"moving": self._sequence.GetName(), "fixed": reference.GetName()}
        name = _("Transforms {moving} to {fixed}").format_map(names)
        if any(report["verdict"] == "failed" for report in reports.values()):
            name = _("FAILED {name}").format(name=name)

        sequence = slicer.vtkMRMLSequenceNode()
        sequence.SetIndexName(self._sequence.GetIndexName())
        sequence.SetIndexUnit(self._sequence.GetIndexUnit())
        sequence.SetIndexType(self._sequence.GetIndexType())
        addBeside(sequence, reference, name)
        rows = [[_("Phase"), _("Verdict"), _("Remarks")]]
        for value, phase in self._phases.items():
            node = slicer.vtkMRMLTransformNode()  # a sequence holds one class, and some results are linear
            if value in reports:
                node.CopyContent(self._done[value][0])
                rows.append([value, reports[value]["verdict"], " ".join(reports[value]["warnings"])])
            else:
                node.SetAndObserveTransformFromParent(transforms.worldToLocal(phase))
                rows.append([value, _("reference"), ""])
            sequence.SetDataNodeAtValue(node, value)

        proxy = addBeside(slicer.vtkMRMLTransformNode(), reference, _("{name}, current phase").format(name=name))
        self._browser.AddProxyNode(proxy, sequence, False)
        transforms.setImages(proxy, reference, self._moving)
        table = addBeside(newTable(rows), reference, _("Verdicts {moving} to {fixed}").format_map(names))
        return PhaseResult(sequence, reference, table, reports)


def _standIn(data: slicer.vtkMRMLVolumeNode, shown: slicer.vtkMRMLVolumeNode) -> slicer.vtkMRMLVolumeNode:
    """The voxels of `data` under the parent of `shown`, in a node that the scene does not list."""
    node = slicer.vtkMRMLScalarVolumeNode()
    node.CopyContent(data, data is shown)  # what is shown changes while the sequence plays
    node.SetScene(shown.GetScene())
    node.SetAndObserveTransformNodeID(shown.GetTransformNodeID())
    return node
