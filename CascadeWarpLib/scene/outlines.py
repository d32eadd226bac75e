"""Segments one by one, each as a small box of voxels."""

from dataclasses import dataclass

import numpy as np
import slicer

from CascadeWarpLib.scene import carried, images, labels, nodes
from CascadeWarpLib.scene.images import Grid
from CascadeWarpLib.scene.placement import Placed
from CascadeWarpLib.scene.results import Result

type Segmentation = slicer.vtkMRMLSegmentationNode


@dataclass(frozen=True)
class Outline:
    voxels: np.ndarray  # 0 and 1 [k, j, i]
    grid: Grid
    name: str | None = None
    color: tuple[float, ...] | None = None
    id: str | None = None


@dataclass(frozen=True)
class Listed:
    """A segment in the scene, and the image that it lies with."""

    node: Segmentation
    id: str
    name: str
    image: slicer.vtkMRMLVolumeNode


def read(node: slicer.vtkMRMLNode, image: Placed, visibleOnly: bool = True, only: str | None = None) -> list[Outline]:
    """Those within the image, on its voxels. `only` is the id of the one segment to read."""
    from scipy import ndimage  # not at the top, which would slow the start of Slicer

    layers, segments = labels.readLayers(node, image.nodeToWorld(node), image.grid, visibleOnly and not only, only)
    boxes = [ndimage.find_objects(layer if layer.dtype.kind in "iu" else layer.astype(np.int32)) for layer in layers]
    found = []
    for segment in segments:
        inLayer = boxes[segment.layer]
        if 0 < segment.value <= len(inLayer) and (box := inLayer[segment.value - 1]) is not None:
            box = tuple(slice(max(0, each.start - 1), each.stop + 1) for each in box)  # so that a box is never flat
            voxels = (layers[segment.layer][box] == segment.value).view(np.uint8)
            ijkToWorld = image.grid.ijkToWorld.copy()
            ijkToWorld[:, 3] = ijkToWorld @ [*(each.start for each in box[::-1]), 1]
            color = segment.original.GetColor() if segment.original else None
            found.append(Outline(voxels, Grid(voxels.shape[::-1], ijkToWorld), segment.name, color, segment.id))
    return found


def newSegmentation(grid: Grid) -> Segmentation:
    """Empty, not yet in a scene, and to be edited on `grid`."""
    node, converter = slicer.vtkMRMLSegmentationNode(), slicer.vtkSegmentationConverter
    toWorld, extent = slicer.util.vtkMatrixFromArray(grid.ijkToWorld), [end for n in grid.sizeIjk for end in (0, n - 1)]
    geometry = converter.SerializeImageGeometry(toWorld, extent)
    node.GetSegmentation().SetConversionParameter(converter.GetReferenceImageGeometryParameterName(), geometry)
    return node


def put(node: Segmentation, outline: Outline, like: slicer.vtkSegment | None = None) -> None:
    """In place of the segment with the same id. `like` gives it its name, color and terminology."""
    labelmap, segment = slicer.vtkOrientedImageData(), slicer.vtkSegment()
    labelmap.ShallowCopy(images.imageDataFromArray(outline.voxels))
    labelmap.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(outline.grid.ijkToWorld))
    if like is not None:
        segment.DeepCopyMetadata(like)
    else:
        segment.SetName(outline.name)
        if outline.color is not None:
            segment.SetColor(outline.color)
    segment.SetLabelValue(1)
    segment.AddRepresentation(labels.LABELMAP, labelmap)
    if outline.id and node.GetSegmentation().GetSegment(outline.id):
        node.GetSegmentation().RemoveSegment(outline.id)
    node.GetSegmentation().AddSegment(segment, outline.id or "")


def listed(results: list[Result]) -> list[Listed]:
    """Every segment that is known to lie with an image of these results."""
    found = []
    for node in nodes.nodesOfClass("vtkMRMLSegmentationNode", results[0].transform.GetScene()):
        sides = ((result, carried.sideOf(node, result)) for result in results)
        if image := next((getattr(result, side) for result, side in sides if side), None):
            segmentation = node.GetSegmentation()
            found += [
                Listed(node, id, segmentation.GetSegment(id).GetName(), image) for id in segmentation.GetSegmentIDs()
            ]
    return found
