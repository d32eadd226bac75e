"""A registration's outputs in the scene. The transform node refers to all the others, so a saved scene keeps them."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer

from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.scene import colors, nodes, transforms
from CascadeWarpLib.scene.images import Grid, grayCopy, newVolume
from CascadeWarpLib.scene.nodes import nodesOfClass

_NAMES = {
    "transform": _("Transform {moving} to {fixed}"),
    "warped": _("{moving} warped to {fixed}"),
    "jacobian": _("Jacobian {moving} to {fixed}"),
    "subtraction": _("{fixed} minus warped {moving}"),
    "fixedGray": _("{fixed} in gray"),
    "movingGray": _("{moving} in gray"),
    "checkerboard": _("Checkerboard of {fixed} and warped {moving}"),
    "inverse": _("Inverse transform {fixed} to {moving}"),
    "volumes": _("Change in size from {fixed} to {moving}"),
    "quality": _("Quality {moving} to {fixed}"),
}
_REPORT_ATTRIBUTE = "CascadeWarp.Report"


def _role(output: str) -> str:
    return f"CascadeWarp.{output}"


def _referenced(role: str) -> property:
    return property(lambda result: result.transform.GetNodeReference(role))


@dataclass(frozen=True)
class Result:
    """The nodes of one registration. A volume is None if it was deleted; so is the subtraction across modalities."""

    transform: slicer.vtkMRMLTransformNode

    fixed = _referenced(transforms.FIXED_ROLE)
    moving = _referenced(transforms.MOVING_ROLE)
    warped = _referenced(_role("warped"))
    jacobian = _referenced(_role("jacobian"))
    subtraction = _referenced(_role("subtraction"))
    fixedGray = _referenced(_role("fixedGray"))
    movingGray = _referenced(_role("movingGray"))
    # Made on request:
    checkerboard = _referenced(_role("checkerboard"))
    inverse = _referenced(_role("inverse"))
    volumes = _referenced(_role("volumes"))
    quality = _referenced(_role("quality"))

    @property
    def report(self) -> dict[str, Any]:
        return json.loads(self.transform.GetAttribute(_REPORT_ATTRIBUTE))

    @property
    def failed(self) -> bool:
        return self.report["verdict"] == "failed"

    def displayable(self, side: str) -> slicer.vtkMRMLScalarVolumeNode | None:
        """The "fixed" or "moving" image, or the gray copy that stands in for it in the views."""
        return getattr(self, f"{side}Gray") or getattr(self, side)

    @property
    def outputs(self) -> list[slicer.vtkMRMLNode]:
        return [node for name in _NAMES if (node := getattr(self, name)) is not None]


def addResult(
    transform: slicer.vtkMRMLTransformNode,
    voxels: dict[str, np.ndarray],
    report: dict[str, Any],
    fixed: slicer.vtkMRMLScalarVolumeNode,
    moving: slicer.vtkMRMLScalarVolumeNode,
    grid: Grid,
) -> Result:
    """Adds the transform, and `voxels` as volumes on `grid`, beside the fixed volume: all of them or none.

    Each array is taken out of `voxels` as it is copied, so that a large result is not in memory twice.
    """
    scene = fixed.GetScene()
    earlier = resultsOfPair(fixed, moving)
    result = Result(scene.AddNode(transform))
    try:
        transform.SetAttribute(_REPORT_ATTRIBUTE, json.dumps(report))
        transforms.setImages(transform, fixed, moving)
        for name in (name for name in _NAMES if name in voxels):
            volume = scene.AddNode(newVolume(voxels.pop(name).reshape(grid.sizeIjk[::-1]), grid))
            transform.SetNodeReferenceID(_role(name), volume.GetID())
        for side, image in (("fixed", fixed), ("moving", moving)):
            # With an alpha channel, Slicer shows gray as cyan, and color as black once anything is in front of it.
            if image.GetImageData().GetNumberOfScalarComponents() in (2, 4):
                gray = scene.AddNode(grayCopy(image))
                transform.SetNodeReferenceID(_role(f"{side}Gray"), gray.GetID())
                colors.addDisplay(gray, *gray.GetImageData().GetScalarRange())
        colors.displayWarped(result.warped, moving, oppositePolarity=len(report.get("negatives", ())) == 1)
        colors.displayJacobian(result.jacobian, grid.dimension)
        if result.subtraction is not None:
            colors.displaySubtraction(result.subtraction)
    except BaseException:
        _remove(result)
        raise
    for old in earlier:
        if (old.failed or not result.failed) and not _isKept(old):
            _remove(old)
    for name in _NAMES:
        if (node := getattr(result, name)) is not None:
            _nameAndFile(result, name, node)
    return result


def attach(result: Result, output: str, node: slicer.vtkMRMLNode) -> slicer.vtkMRMLNode:
    """Makes a new node one of the result's outputs, in place of an earlier one that the user has not renamed."""
    if (earlier := getattr(result, output)) is not None and not nodes.isRenamed(earlier):
        nodes.remove(earlier)
    _nameAndFile(result, output, node)
    result.transform.SetNodeReferenceID(_role(output), node.GetID())
    return node


def _nameAndFile(result: Result, output: str, node: slicer.vtkMRMLNode) -> None:
    moving = result.moving.GetName() if result.moving else _("moving")
    name = _NAMES[output].format(fixed=result.fixed.GetName(), moving=moving)
    nodes.addBeside(node, result.fixed, _("FAILED {name}").format(name=name) if result.failed else name)


def resultsOfPair(fixed: slicer.vtkMRMLVolumeNode, moving: slicer.vtkMRMLVolumeNode) -> list[Result]:
    candidates = nodesOfClass("vtkMRMLTransformNode", fixed.GetScene())
    results = [Result(node) for node in candidates if node.GetAttribute(_REPORT_ATTRIBUTE)]
    return [result for result in results if result.fixed is fixed and result.moving is moving]


def _isKept(result: Result) -> bool:
    """Whether the user has renamed an output, or has other data that depend on one."""
    outputs = result.outputs
    if any(map(nodes.isRenamed, outputs)):
        return True
    return any(
        node.HasNodeReferenceID(node.GetNthNodeReferenceRole(index), output.GetID())
        for node in nodesOfClass("vtkMRMLStorableNode", result.transform.GetScene())
        if node not in outputs
        for index in range(node.GetNumberOfNodeReferenceRoles())
        for output in outputs
    )


def _remove(result: Result) -> None:
    for node in result.outputs:
        nodes.remove(node)
