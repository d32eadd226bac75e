"""Which image a node lies with, and the copies that were carried from one image to the other."""

import zlib

import numpy as np
import slicer
import vtk

from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.scene import images, nodes
from CascadeWarpLib.scene.labels import LABELMAP
from CascadeWarpLib.scene.placement import Placed
from CascadeWarpLib.scene.points import readPoints
from CascadeWarpLib.scene.results import OUTDATED, Result

type Node = slicer.vtkMRMLNode

_COPIES_ROLE, _SOURCE_ROLE, _IMAGE_ROLE = "CascadeWarp.carried", "CascadeWarp.carriedFrom", "CascadeWarp.liesWith"
_CONTENT_ATTRIBUTE = "CascadeWarp.CarriedContent"


def sideOf(node: Node, result: Result) -> str | None:
    """ "fixed" or "moving", by the surest sign that tells the result's two images apart; None if there is none."""
    if node in result.outputs:
        return "moving" if node is result.movingGray else "fixed"
    for belongs in (liesWith, _isInStudy, _hasGrid):
        sides = [side for side in ("fixed", "moving") if (image := getattr(result, side)) and belongs(node, image)]
        if len(sides) == 1:
            return sides[0]
    return None


def liesWith(node: Node, image: slicer.vtkMRMLVolumeNode) -> bool:
    """Whether a node is the image, or names it as its own."""
    if node is image or node.GetNodeReference(_IMAGE_ROLE) is not None:
        return image in (node, node.GetNodeReference(_IMAGE_ROLE))
    if node.IsA("vtkMRMLSegmentationNode"):
        return node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole()) is image
    return node.GetAttribute("AssociatedNodeID") == image.GetID()  # as Slicer marks a label map


def setImage(node: Node, image: slicer.vtkMRMLVolumeNode) -> None:
    """Records which image a node lies with."""
    node.SetNodeReferenceID(_IMAGE_ROLE, image.GetID())
    if node.IsA("vtkMRMLSegmentationNode"):
        node.SetNodeReferenceID(node.GetReferenceImageGeometryReferenceRole(), image.GetID())


def add(copy: Node, source: Node, target: Placed, result: Result) -> None:
    """Puts a new copy of `source` beside the image `target`."""
    image = target.volume
    name = _("{node} carried to {image}").format(node=source.GetName(), image=image.GetName())
    nodes.copyDisplay(source, nodes.addBeside(copy, image, name))
    target.takeAlong(copy)
    setImage(copy, image)
    copy.SetNodeReferenceID(_SOURCE_ROLE, source.GetID())
    copy.SetAttribute(_CONTENT_ATTRIBUTE, content(copy))
    result.transform.AddNodeReferenceID(_COPIES_ROLE, copy.GetID())


def copiesOf(result: Result) -> list[Node]:
    return nodes.referenced(result.transform, _COPIES_ROLE)


def markOutdated(copies: list[Node], result: Result) -> None:
    """Hands copies that another transform made over to `result`, under a name that says so."""
    for copy in copies:
        if not isOutdated(copy):
            copy.SetName(OUTDATED + copy.GetName())
    nodes.setReferenced(result.transform, _COPIES_ROLE, copies)


def isOutdated(copy: Node) -> bool:
    return copy.GetName().startswith(OUTDATED)


def sourceOf(copy: Node) -> Node | None:
    return copy.GetNodeReference(_SOURCE_ROLE)


def isUneditedCopy(node: Node) -> bool:
    if not (stored := node.GetAttribute(_CONTENT_ATTRIBUTE)) or (image := node.GetNodeReference(_IMAGE_ROLE)) is None:
        return False
    parents = None, images.anchor(image).GetParentTransformNode()
    return node.GetParentTransformNode() in parents and stored == content(node)


def renewableSource(copy: Node) -> Node | None:
    """What to carry again in place of an outdated copy; None if it is gone, or if the user has edited the copy."""
    return sourceOf(copy) if isOutdated(copy) and isUneditedCopy(copy) else None


def renew(copy: Node, fresh: Node, target: Placed) -> None:
    """Gives an outdated copy the content of a fresh one. It stays the same node, so what uses it goes on working."""
    attributes = {name: copy.GetAttribute(name) for name in copy.GetAttributeNames()}
    with slicer.util.NodeModify(copy):
        copy.CopyContent(fresh)
        for name, text in attributes.items():
            copy.SetAttribute(name, text)
        copy.SetName(copy.GetName().removeprefix(OUTDATED))
    target.takeAlong(copy)
    copy.SetAttribute(_CONTENT_ATTRIBUTE, content(copy))


def content(node: Node) -> str:
    """A checksum that saving and loading leave alone, and that an edit changes."""
    parts: list[object]
    if node.IsA("vtkMRMLSegmentationNode"):
        segments = map(node.GetSegmentation().GetSegment, node.GetSegmentation().GetSegmentIDs())
        parts = [(each.GetName(), *_sizeAndCenter(each)) for each in segments]
    elif node.IsA("vtkMRMLVolumeNode"):
        parts = [sorted(zlib.crc32(np.ascontiguousarray(each)) for each in slicer.util.arrayFromVolume(node))]
    elif node.IsA("vtkMRMLModelNode") or node.GetNumberOfDefinedControlPoints() == node.GetNumberOfControlPoints() > 0:
        parts = [(1000 * readPoints(node, vtk.vtkTransform()).mean(0)).round().astype(int).tolist()]
    else:
        parts = []
    return str(zlib.crc32(repr(parts).encode()))


def _sizeAndCenter(segment: slicer.vtkSegment) -> list[int]:
    """In voxels, and in micrometers."""
    labelmap = segment.GetRepresentation(LABELMAP)
    if labelmap is None or labelmap.IsEmpty():
        return [0]
    inside = images.arrayFromImageData(labelmap) == segment.GetLabelValue()
    if not (count := np.count_nonzero(inside)):
        return [0]
    profiles = (inside.sum(axes) for axes in ((0, 1), (0, 2), (1, 2)))
    centerIjk = [
        start + each @ np.arange(len(each)) / count for start, each in zip(labelmap.GetExtent()[::2], profiles)
    ]
    toWorld = vtk.vtkMatrix4x4()
    labelmap.GetImageToWorldMatrix(toWorld)
    return [int(count), *(round(1000 * each) for each in toWorld.MultiplyPoint([*centerIjk, 1])[:3])]


def _isInStudy(node: Node, image: slicer.vtkMRMLVolumeNode) -> bool:
    hierarchy, level = image.GetScene().GetSubjectHierarchyNode(), slicer.vtkMRMLSubjectHierarchyConstants
    items = [hierarchy.GetItemByDataNode(each) for each in (node, image)]
    own, other = (item and hierarchy.GetItemAncestorAtLevel(item, level.GetDICOMLevelStudy()) for item in items)
    return bool(own) and own == other


def _hasGrid(node: Node, image: slicer.vtkMRMLVolumeNode) -> bool:
    ijkToLocal = vtk.vtkMatrix4x4()
    if node.IsA("vtkMRMLVolumeNode"):
        ijkToLocal = images.ijkToLocal(node)
    elif node.IsA("vtkMRMLSegmentationNode"):
        converter = slicer.vtkSegmentationConverter
        geometry = node.GetSegmentation().GetConversionParameter(converter.GetReferenceImageGeometryParameterName())
        if not (geometry and converter.DeserializeImageGeometry(geometry, ijkToLocal, [0] * 6)):
            return False
    else:
        return False
    own, other = map(slicer.util.arrayFromVTKMatrix, (ijkToLocal, images.ijkToLocal(image)))
    return node.GetParentTransformNode() is image.GetParentTransformNode() and np.allclose(own, other, atol=1e-3)
