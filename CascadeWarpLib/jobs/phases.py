"""A 4D CT: every phase of a sequence is registered to one image, which gives a sequence of transforms."""

import json
from dataclasses import dataclass, replace
from typing import Any

import slicer

from cascadewarp import InputError
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs.client import Worker
from CascadeWarpLib.jobs.job import Job, Steps
from CascadeWarpLib.jobs.registration import Pair
from CascadeWarpLib.jobs.subjects import Study
from CascadeWarpLib.scene import transforms
from CascadeWarpLib.scene.nodes import addBeside, copyDisplay, copyOf, newTable, nodesOfClass
from CascadeWarpLib.scene.placement import Placed

_ATTRIBUTE, _REFERENCE_ROLE = "CascadeWarp.Phases", "CascadeWarp.reference"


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


def latestMoves(volume: slicer.vtkMRMLVolumeNode | None) -> slicer.vtkMRMLSequenceNode | None:
    """The transforms that were last found for the sequence that `volume` shows."""
    if (found := findSequence(volume)) is None:
        return None
    sequences = nodesOfClass("vtkMRMLSequenceNode", found[0].GetScene())
    own = [each for each in sequences if each.GetAttribute(_ATTRIBUTE) and found[0].IsSynchronizedSequenceNode(each)]
    return own[-1] if own else None


def stored(moves: slicer.vtkMRMLSequenceNode) -> dict[str, Any]:
    """Where the "fixed" image and the other "phases" lay, and which of them "failed"."""
    if not (text := moves.GetAttribute(_ATTRIBUTE)):
        raise InputError(_("Register the phases again, with no non-linear transform over them."))
    return json.loads(text)


def referenceOf(moves: slicer.vtkMRMLSequenceNode) -> slicer.vtkMRMLScalarVolumeNode | None:
    return moves.GetNodeReference(_REFERENCE_ROLE)


def browserOf(moves: slicer.vtkMRMLSequenceNode) -> slicer.vtkMRMLSequenceBrowserNode:
    browsers = nodesOfClass("vtkMRMLSequenceBrowserNode", moves.GetScene())
    return next(browser for browser in browsers if browser.IsSynchronizedSequenceNode(moves))


def sequenceLike(sequence: slicer.vtkMRMLSequenceNode) -> slicer.vtkMRMLSequenceNode:
    """Empty, with the same kind of index."""
    new = slicer.vtkMRMLSequenceNode()
    new.SetIndexName(sequence.GetIndexName())
    new.SetIndexUnit(sequence.GetIndexUnit())
    new.SetIndexType(sequence.GetIndexType())
    return new


def startPhases(
    worker: Worker, fixed: slicer.vtkMRMLScalarVolumeNode, moving: slicer.vtkMRMLScalarVolumeNode, **options: Any
) -> Job[PhaseResult]:
    """Registers each phase of the sequence that `moving` shows. If `fixed` is that same volume, the phase on screen is
    the reference. `options` are those of `Pair`, without masks."""
    if (found := findSequence(moving)) is None:
        text = _("'{name}' is not a phase of a sequence; load the 4D image as one.")
        raise InputError(text.format(name=moving.GetName()))
    return Job(worker, _steps(fixed, moving, *found, options), (fixed, moving, *found))


def _steps(
    fixed: slicer.vtkMRMLScalarVolumeNode,
    moving: slicer.vtkMRMLScalarVolumeNode,
    browser: slicer.vtkMRMLSequenceBrowserNode,
    sequence: slicer.vtkMRMLSequenceNode,
    options: dict[str, Any],
) -> Steps[PhaseResult]:
    values = [sequence.GetNthIndexValue(index) for index in range(sequence.GetNumberOfDataNodes())]
    phases = {value: _standIn(sequence.GetDataNodeAtValue(value), moving) for value in values}
    reference, onScreen = _standIn(fixed, fixed), None
    if fixed is moving:
        onScreen = browser.GetMasterSequenceNode().GetNthIndexValue(browser.GetSelectedItemNumber())

    study, moves = Study.of(Placed.onScreen(reference)), sequenceLike(sequence)
    places: dict[str, Any] = {}
    reports: dict[str, dict[str, Any]] = {}
    rows = [[_("Phase"), _("Verdict"), _("Remarks")]]
    for index, (value, phase) in enumerate(phases.items()):
        node = slicer.vtkMRMLTransformNode()  # a sequence holds one class, and some results are linear
        if value == onScreen:
            node.SetAndObserveTransformFromParent(transforms.worldToLocal(phase))
            rows.append([value, _("reference"), ""])
        else:
            pair, title = Pair(study, phase, **options), _("Phase {phase}").format(phase=value)
            answer = yield replace(pair.request(), title=title, span=(index / len(phases), (index + 1) / len(phases)))
            node.CopyContent(pair.transformNode(answer))
            places[value] = _describe(pair.moving)
            reports[value] = report = answer.values["report"]
            rows.append([value, report["verdict"], " ".join(report["warnings"])])
        moves.SetDataNodeAtValue(node, value)

    if findSequence(fixed):  # it shows another phase as soon as the sequence plays
        fixed = _addReference(reference, fixed, onScreen or "")
    names = {"moving": sequence.GetName(), "fixed": fixed.GetName()}
    name = _("Transforms {moving} to {fixed}").format_map(names)
    if failed := [value for value, report in reports.items() if report["verdict"] == "failed"]:
        name = _("FAILED {name}").format(name=name)
    addBeside(moves, fixed, name)
    if None not in places.values():
        moves.SetAttribute(
            _ATTRIBUTE, json.dumps({"fixed": study.placed.describe(), "phases": places, "failed": failed})
        )
        moves.SetNodeReferenceID(_REFERENCE_ROLE, fixed.GetID())
    proxy = addBeside(slicer.vtkMRMLTransformNode(), fixed, _("{name}, current phase").format(name=name))
    browser.AddProxyNode(proxy, moves, False)
    transforms.setImages(proxy, fixed, moving)
    table = addBeside(newTable(rows), fixed, _("Verdicts {moving} to {fixed}").format_map(names))
    return PhaseResult(moves, fixed, table, reports)


def _describe(phase: Placed) -> dict[str, Any] | None:
    if phase.toWorld is None:
        return None
    return {"size": phase.grid.sizeIjk, "ijkToWorld": phase.grid.ijkToWorld.tolist(), "toWorld": phase.toWorld.tolist()}


def _addReference(
    standIn: slicer.vtkMRMLScalarVolumeNode, shown: slicer.vtkMRMLScalarVolumeNode, phase: str
) -> slicer.vtkMRMLScalarVolumeNode:
    name = _("{name} reference {phase}").format(name=shown.GetName(), phase=phase)
    reference = addBeside(copyOf(standIn), shown, name.strip())
    reference.SetAndObserveTransformNodeID(standIn.GetTransformNodeID())
    copyDisplay(shown, reference)
    return reference


def _standIn(data: slicer.vtkMRMLVolumeNode, shown: slicer.vtkMRMLVolumeNode) -> slicer.vtkMRMLVolumeNode:
    """The voxels of `data` under the parent of `shown`, in a node that the scene does not list."""
    node = slicer.vtkMRMLScalarVolumeNode()
    node.CopyContent(data, data is shown)  # what is shown changes while the sequence plays
    node.SetScene(shown.GetScene())
    node.SetAndObserveTransformNodeID(shown.GetTransformNodeID())
    return node
