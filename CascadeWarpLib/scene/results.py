"""A registration's outputs in the scene. The transform node refers to all the others, so a saved scene keeps them."""

import json
from dataclasses import dataclass
from typing import Any

import slicer

from cascadewarp.results.display import sheets
from cascadewarp.worker.messages import Message
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.scene import colors, frames, nodes, transforms
from CascadeWarpLib.scene.images import Grid, dimensionOf, grayCopy, newVolume
from CascadeWarpLib.scene.nodes import nodesOfClass

_NAMES = {
    "transform": _("Transform {moving} to {fixed}"),
    "warped": _("{moving} warped to {fixed}"),
    "jacobian": _("Jacobian {moving} to {fixed}"),
    "overlay": _("Jacobian overlay {moving} to {fixed}"),
    "subtraction": _("{fixed} minus warped {moving}"),
    "marks": _("Marks on {fixed} minus warped {moving}"),
    "uncertainty": _("Error map {moving} to {fixed}"),
    "fixedGray": _("{fixed} in gray"),
    "movingGray": _("{moving} in gray"),
    "checkerboard": _("Checkerboard of {fixed} and warped {moving}"),
    "fusion": _("Fusion of {fixed} and warped {moving}"),
    "inverse": _("Inverse transform {fixed} to {moving}"),
    "volumes": _("Change in size from {fixed} to {moving}"),
    "quality": _("Quality {moving} to {fixed}"),
}
_REPORT_ATTRIBUTE, _FACTS_ATTRIBUTE = "CascadeWarp.Report", "CascadeWarp.Facts"

GUIDE_ROLES = {"fixed": "CascadeWarp.fixedGuides", "moving": "CascadeWarp.movingGuides"}
OUTDATED = _("OUTDATED ")  # begins the name of what an earlier transform made


def _role(output: str) -> str:
    return f"CascadeWarp.{output}"


def _referenced(role: str) -> property:
    return property(lambda result: result.transform.GetNodeReference(role))


@dataclass(frozen=True)
class Result:
    """The nodes of one registration. An output is None until it is made, and after it was deleted."""

    transform: slicer.vtkMRMLTransformNode

    fixed = _referenced(transforms.FIXED_ROLE)
    moving = _referenced(transforms.MOVING_ROLE)
    warped = _referenced(_role("warped"))
    jacobian = _referenced(_role("jacobian"))  # on the fixed image's grid
    overlay = _referenced(_role("overlay"))  # the Jacobian for the views: coarse, and NaN in the air
    subtraction = _referenced(_role("subtraction"))  # there is none across modalities
    marks = _referenced(_role("marks"))  # over a subtraction of chest films: the lungs, and where the match is poor
    uncertainty = _referenced(_role("uncertainty"))
    fixedGray = _referenced(_role("fixedGray"))
    movingGray = _referenced(_role("movingGray"))
    checkerboard = _referenced(_role("checkerboard"))
    fusion = _referenced(_role("fusion"))
    inverse = _referenced(_role("inverse"))
    volumes = _referenced(_role("volumes"))
    quality = _referenced(_role("quality"))

    @property
    def report(self) -> dict[str, Any]:
        return json.loads(self.transform.GetAttribute(_REPORT_ATTRIBUTE))

    @property
    def exists(self) -> bool:
        return self.transform.GetScene() is not None

    @property
    def failed(self) -> bool:
        return self.report["verdict"] == "failed"

    @property
    def daysEarlier(self) -> int | None:
        """How long before the fixed image the moving one was acquired; None without dates."""
        days = self.report.get("days_apart")
        return days and (days if self.report["earlier"] == "moving" else -days)

    @property
    def when(self) -> str:
        """Such as "14 months earlier"; empty without dates, and on the same day."""
        if not (days := self.daysEarlier):
            return ""
        pattern = _("{interval} earlier") if days > 0 else _("{interval} later")
        return pattern.format(interval=sheets.spell_interval(abs(days)))

    @property
    def title(self) -> str:
        """Such as "Prior, 14 months earlier (chest PA)"."""
        name, days = self.moving.GetName() if self.moving else _("Deleted image"), self.daysEarlier
        if not days:
            return name
        return (_("Prior, {when} ({name})") if days > 0 else _("Follow-up, {when} ({name})")).format(
            when=self.when, name=name
        )

    @property
    def caption(self) -> str:
        """For a view: the title in short lines."""
        return self.title.replace(" (", "\n(", 1) if self.daysEarlier else self.title

    def displayable(self, side: str) -> slicer.vtkMRMLScalarVolumeNode:
        """The "fixed" or "moving" image, or the gray copy that stands in for it in the views."""
        return getattr(self, f"{side}Gray") or getattr(self, side)

    @property
    def outputs(self) -> list[slicer.vtkMRMLNode]:
        return [node for name in _NAMES if (node := getattr(self, name)) is not None]


def allResults(scene: slicer.vtkMRMLScene) -> list[Result]:
    """In the order in which they were made."""
    candidates = nodesOfClass("vtkMRMLTransformNode", scene)
    return [Result(node) for node in candidates if node.GetAttribute(_REPORT_ATTRIBUTE)]


def resultsOfPair(fixed: slicer.vtkMRMLVolumeNode, moving: slicer.vtkMRMLVolumeNode) -> list[Result]:
    return [result for result in allResults(fixed.GetScene()) if result.fixed is fixed and result.moving is moving]


def addResult(
    transform: slicer.vtkMRMLTransformNode,
    report: dict[str, Any],
    fixed: slicer.vtkMRMLScalarVolumeNode,
    moving: slicer.vtkMRMLScalarVolumeNode,
) -> Result:
    """Adds the transform in a folder of its own beside the fixed volume, in place of the pair's earlier results."""
    earlier = resultsOfPair(fixed, moving)
    result = Result(fixed.GetScene().AddNode(transform))
    transform.SetAttribute(_REPORT_ATTRIBUTE, json.dumps(report))
    transforms.setImages(transform, fixed, moving)
    for old in earlier:
        if (old.failed or not result.failed) and not _isKept(old):
            removeResult(old)
    nodes.addBeside(transform, fixed, _name(result, "transform"))
    nodes.putInFolder(transform, _folderName(result))
    for side, image in (("fixed", fixed), ("moving", moving)):
        # With an alpha channel, Slicer shows gray as cyan, and color as black once anything is in front of it.
        if image.GetImageData().GetNumberOfScalarComponents() in (2, 4):
            gray = attach(result, f"{side}Gray", grayCopy(image))
            colors.addDisplay(gray, *gray.GetImageData().GetScalarRange())
    return result


def setTransform(result: Result, node: slicer.vtkMRMLTransformNode, report: dict[str, Any], keep: list[str]) -> None:
    """Gives a result the content of `node`, and drops what was made with the old one, but for the outputs to `keep`."""
    if (inverse := result.inverse) is not None:  # it may be the parent of other data
        inverse.SetName(OUTDATED + inverse.GetName())
    for name in _NAMES.keys() - {"transform", "fixedGray", "movingGray", *keep}:
        detach(result, name)
    result.transform.SetAndObserveTransformFromParent(node.GetTransformFromParent())
    result.transform.SetAttribute(_REPORT_ATTRIBUTE, json.dumps(report))
    for name in _NAMES:  # it may have failed, or no longer
        if (output := getattr(result, name)) is not None and not nodes.isRenamed(output):
            nodes.giveName(output, _name(result, name), output.GetScene())
    nodes.renameFolder(result.transform, _folderName(result))


def addImages(result: Result, answer: Message, fixedGrid: Grid) -> None:
    """Adds the worker's images. Each is taken out of `answer` as it is copied, so that it is not in memory twice."""
    for name in [name for name in _NAMES if name in answer.arrays]:
        kind = slicer.vtkMRMLLabelMapVolumeNode if name == "marks" else slicer.vtkMRMLScalarVolumeNode
        volume, facts = (
            newVolume(*frames.fromEngine(name, answer.arrays, fixedGrid), kind),
            answer.values["facts"][name],
        )
        if (earlier := getattr(result, name)) is not None and not nodes.isRenamed(earlier):
            earlier.CopyOrientation(volume)  # the same node, which keeps its window and its place in the views
            earlier.SetAndObserveImageData(volume.GetImageData())
        else:
            _display(result, name, attach(result, name, volume), facts)
        getattr(result, name).SetAttribute(_FACTS_ATTRIBUTE, json.dumps(facts))


def factsOf(volume: slicer.vtkMRMLScalarVolumeNode) -> dict[str, Any]:
    """What the worker said of one of a result's images."""
    return json.loads(volume.GetAttribute(_FACTS_ATTRIBUTE) or "{}")


def attach(result: Result, output: str, node: slicer.vtkMRMLNode) -> slicer.vtkMRMLNode:
    """Makes a new node one of the result's outputs, in place of an earlier one that the user has not renamed."""
    detach(result, output)
    nodes.addBeside(node, result.transform, _name(result, output))
    result.transform.SetNodeReferenceID(_role(output), node.GetID())
    return node


def attachTransform(result: Result, output: str, node: slicer.vtkMRMLTransformNode) -> slicer.vtkMRMLTransformNode:
    """As `attach`, but an earlier node takes the new content, since other data may lie under it."""
    if (earlier := getattr(result, output)) is None:
        return attach(result, output, node)
    earlier.SetAndObserveTransformFromParent(node.GetTransformFromParent())
    earlier.SetDescription(node.GetDescription())
    return earlier


def detach(result: Result, output: str) -> None:
    """Removes an output from the result, and from the scene unless the user has renamed it."""
    if (node := getattr(result, output)) is not None:
        result.transform.RemoveNodeReferenceIDs(_role(output))
        if not nodes.isRenamed(node):
            nodes.remove(node)


def removeResult(result: Result) -> None:
    for node in filter(None, (*map(result.transform.GetNodeReference, GUIDE_ROLES.values()), *result.outputs)):
        nodes.remove(node)


def _display(result: Result, name: str, volume: slicer.vtkMRMLScalarVolumeNode, facts: dict[str, Any]) -> None:
    if name == "warped":
        colors.displayWarped(volume, result.moving, oppositePolarity=len(result.report["negatives"]) == 1)
    elif name == "subtraction":
        colors.displaySubtraction(volume, result.displayable("fixed"), facts.get("window"))
    elif name == "marks":
        colors.displayMarks(volume)
    elif name == "uncertainty":
        colors.displayUncertainty(volume, facts["window"], facts["unit"])
    else:
        colors.displayJacobian(volume, dimensionOf(volume))


def _name(result: Result, output: str) -> str:
    moving = result.moving.GetName() if result.moving else _("moving")
    return _marked(result, _NAMES[output].format(fixed=result.fixed.GetName(), moving=moving))


def _folderName(result: Result) -> str:
    return _marked(result, _("{title} on {fixed}").format(title=result.title, fixed=result.fixed.GetName()))


def _marked(result: Result, name: str) -> str:
    return _("FAILED {name}").format(name=name) if result.failed else name


def _isKept(result: Result) -> bool:
    """Whether the user has renamed an output, has placed guides, or has other data that depend on one."""
    outputs = result.outputs
    isGuided = bool(result.report.get("guides")) or any(map(result.transform.GetNodeReference, GUIDE_ROLES.values()))
    return (
        any(map(nodes.isRenamed, outputs))
        or isGuided
        or any(
            node.HasNodeReferenceID(node.GetNthNodeReferenceRole(index), output.GetID())
            for node in nodesOfClass("vtkMRMLStorableNode", result.transform.GetScene())
            if node not in outputs
            for index in range(node.GetNumberOfNodeReferenceRoles())
            for output in outputs
        )
    )
