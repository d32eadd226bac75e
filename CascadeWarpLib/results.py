"""A registration's outputs in the scene. The transform node refers to all the others, so a saved scene keeps them."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer

from CascadeWarpLib import colors
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.images import Grid, imageDataFromArray
from CascadeWarpLib.nodes import nodesOfClass

_FIXED_ROLE = slicer.vtkMRMLTransformNode.GetFixedNodeReferenceRole()
_MOVING_ROLE = slicer.vtkMRMLTransformNode.GetMovingNodeReferenceRole()
_VOLUME_ROLES = {name: f"CascadeWarp.{name}" for name in ("warped", "jacobian", "subtraction")}
_REPORT_ATTRIBUTE = "CascadeWarp.Report"
_GIVEN_NAME_ATTRIBUTE = "CascadeWarp.GivenName"


def _referencedVolume(role: str) -> property:
    return property(lambda result: result.transform.GetNodeReference(role))


@dataclass(frozen=True)
class Result:
    """The nodes of one registration. A volume is None if it was deleted; so is the subtraction across modalities."""

    transform: slicer.vtkMRMLTransformNode

    fixed = _referencedVolume(_FIXED_ROLE)
    moving = _referencedVolume(_MOVING_ROLE)
    warped = _referencedVolume(_VOLUME_ROLES["warped"])
    jacobian = _referencedVolume(_VOLUME_ROLES["jacobian"])
    subtraction = _referencedVolume(_VOLUME_ROLES["subtraction"])

    @property
    def report(self) -> dict[str, Any]:
        return json.loads(self.transform.GetAttribute(_REPORT_ATTRIBUTE))

    @property
    def failed(self) -> bool:
        return self.report["verdict"] == "failed"

    @property
    def outputs(self) -> list[slicer.vtkMRMLNode]:
        return [node for node in (self.transform, self.warped, self.jacobian, self.subtraction) if node is not None]


def isOutput(node: slicer.vtkMRMLNode) -> bool:
    return node.GetAttribute(_GIVEN_NAME_ATTRIBUTE) is not None


def addResult(
    transform: slicer.vtkMRMLTransformNode,
    voxels: dict[str, np.ndarray],
    report: dict[str, Any],
    fixed: slicer.vtkMRMLScalarVolumeNode,
    moving: slicer.vtkMRMLScalarVolumeNode,
    grid: Grid,
) -> Result:
    """Adds the transform, and `voxels` as volumes on `grid`, beside the fixed volume: all of them or none."""
    scene = fixed.GetScene()
    earlier = _resultsOfPair(fixed, moving)
    result = Result(scene.AddNode(transform))
    try:
        transform.SetAttribute(_REPORT_ATTRIBUTE, json.dumps(report))
        transform.SetNodeReferenceID(_FIXED_ROLE, fixed.GetID())
        transform.SetNodeReferenceID(_MOVING_ROLE, moving.GetID())
        for name, role in _VOLUME_ROLES.items():
            if name in voxels:
                transform.SetNodeReferenceID(role, _addVolume(scene, voxels[name], grid).GetID())
        colors.displayWarped(result.warped, moving, oppositePolarity=len(report.get("negatives", ())) == 1)
        colors.displayJacobian(result.jacobian, dimension=3 if grid.flatAxis is None else 2)
        if result.subtraction is not None:
            colors.displaySubtraction(result.subtraction)
    except BaseException:
        _remove(result)
        raise
    for old in earlier:
        if (old.failed or not result.failed) and not _isKept(old):
            _remove(old)
    _nameAndFile(result)
    return result


def _addVolume(scene: slicer.vtkMRMLScene, voxels: np.ndarray, grid: Grid) -> slicer.vtkMRMLScalarVolumeNode:
    volume = slicer.vtkMRMLScalarVolumeNode()
    volume.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(grid.ijkToWorld))
    volume.SetAndObserveImageData(imageDataFromArray(voxels.reshape(grid.sizeIjk[::-1])))
    return scene.AddNode(volume)


def _nameAndFile(result: Result) -> None:
    scene = result.transform.GetScene()
    hierarchy = scene.GetSubjectHierarchyNode()
    fixedItem = hierarchy.GetItemByDataNode(result.fixed)
    folder = hierarchy.GetItemParent(fixedItem) if fixedItem else hierarchy.GetSceneItemID()
    for node, pattern in (
        (result.transform, _("Transform {moving} to {fixed}")),
        (result.warped, _("{moving} warped to {fixed}")),
        (result.jacobian, _("Jacobian {moving} to {fixed}")),
        (result.subtraction, _("{fixed} minus warped {moving}")),
    ):
        if node is not None:
            name = pattern.format(fixed=result.fixed.GetName(), moving=result.moving.GetName())
            node.SetName(_unusedName(scene, _("FAILED {name}").format(name=name) if result.failed else name))
            node.SetAttribute(_GIVEN_NAME_ATTRIBUTE, node.GetName())
            if item := hierarchy.GetItemByDataNode(node):
                hierarchy.SetItemParent(item, folder)
            else:
                hierarchy.CreateItem(folder, node)


def _unusedName(scene: slicer.vtkMRMLScene, name: str) -> str:
    # GenerateUniqueName alone would also count the names of removed nodes.
    return scene.GenerateUniqueName(name) if scene.GetFirstNodeByName(name) else name


def _resultsOfPair(fixed: slicer.vtkMRMLVolumeNode, moving: slicer.vtkMRMLVolumeNode) -> list[Result]:
    transforms = nodesOfClass("vtkMRMLTransformNode", fixed.GetScene())
    results = [Result(node) for node in transforms if node.GetAttribute(_REPORT_ATTRIBUTE)]
    return [result for result in results if result.fixed is fixed and result.moving is moving]


def _isKept(result: Result) -> bool:
    """Whether the user has renamed an output, or has other data that depend on one."""
    outputs = result.outputs
    if any(node.GetName() != node.GetAttribute(_GIVEN_NAME_ATTRIBUTE) for node in outputs):
        return True
    return any(
        node.HasNodeReferenceID(node.GetNthNodeReferenceRole(index), output.GetID())
        for node in nodesOfClass("vtkMRMLStorableNode", result.transform.GetScene())
        if node not in outputs
        for index in range(node.GetNumberOfNodeReferenceRoles())
        for output in outputs
    )


def _remove(result: Result) -> None:
    scene = result.transform.GetScene()
    for node in result.outputs:
        helpers = [node.GetNthDisplayNode(index) for index in range(node.GetNumberOfDisplayNodes())]
        helpers.append(node.GetStorageNode())
        scene.RemoveNode(node)
        for helper in helpers:
            if helper is not None and helper.GetScene() is not None:
                scene.RemoveNode(helper)
