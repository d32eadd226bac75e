"""Segmentations and label maps as layers of voxels."""

from dataclasses import dataclass

import numpy as np
import slicer
import vtk

from cascadewarp import InputError
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.scene import images
from CascadeWarpLib.scene.images import Grid

LABELMAP = slicer.vtkSegmentationConverter.GetSegmentationBinaryLabelmapRepresentationName()


@dataclass(frozen=True)
class Segment:
    layer: int
    value: int
    name: str | None
    id: str | None = None
    original: slicer.vtkSegment | None = None  # as it was when it was read


def readLayers(
    node: slicer.vtkMRMLDisplayableNode,
    toWorld: vtk.vtkAbstractTransform,
    grid: Grid,
    visibleOnly: bool = True,
    only: str | None = None,
) -> tuple[list[np.ndarray], list[Segment]]:
    """Voxels [k, j, i] on `grid`, and the segments in them. Segments that overlap lie in different layers.

    `only` is the id of the one segment to read.
    """
    if not node.IsA("vtkMRMLSegmentationNode"):
        layers = [_onGrid(node.GetImageData(), images.ijkToLocal(node), toWorld, grid)]
        return layers, [Segment(0, int(value), None) for value in np.unique(layers[0][layers[0] != 0])]
    copy = slicer.vtkMRMLSegmentationNode()  # conversion would add a representation to the user's node
    segmentation, display = copy.GetSegmentation(), node.GetDisplayNode()
    segmentation.DeepCopy(node.GetSegmentation())
    for segmentId in segmentation.GetSegmentIDs():
        if only not in (None, segmentId) or (visibleOnly and display and not display.GetSegmentVisibility(segmentId)):
            segmentation.RemoveSegment(segmentId)
    if not segmentation.GetNumberOfSegments() or not copy.CreateBinaryLabelmapRepresentation():
        return [], []
    layers = []
    for index in range(segmentation.GetNumberOfLayers(LABELMAP)):
        layer, ijkToLocal = segmentation.GetLayerDataObject(index, LABELMAP), vtk.vtkMatrix4x4()
        layer.GetImageToWorldMatrix(ijkToLocal)
        layer.SetImageToWorldMatrix(vtk.vtkMatrix4x4())
        layers.append(_onGrid(layer, ijkToLocal, toWorld, grid))
    segments = []
    for segmentId in segmentation.GetSegmentIDs():
        layer, segment = segmentation.GetLayerIndex(segmentId, LABELMAP), segmentation.GetSegment(segmentId)
        segments.append(Segment(layer, segment.GetLabelValue(), segment.GetName(), segmentId, segment))
    return layers, segments


def readMask(mask: slicer.vtkMRMLDisplayableNode, grid: Grid) -> np.ndarray:
    """A label map, or the visible segments of a segmentation, as 0 and 1 [k, j, i] on `grid`."""
    layers, segments = readLayers(mask, images.localToWorld(mask), grid)
    inside = np.zeros(grid.sizeIjk[::-1], bool)
    for index, layer in enumerate(layers):
        inside |= np.isin(layer, [segment.value for segment in segments if segment.layer == index])
    if not inside.any():
        text = _("The mask '{name}' covers no part of its image; show a segment that does, or choose no mask.")
        raise InputError(text.format(name=mask.GetName()))
    return inside.view(np.uint8)


def _onGrid(
    labels: vtk.vtkImageData | None, ijkToLocal: vtk.vtkMatrix4x4, toWorld: vtk.vtkAbstractTransform, grid: Grid
) -> np.ndarray:
    if labels is None or not labels.GetNumberOfPoints():
        return np.zeros(grid.sizeIjk[::-1], np.uint8)
    reslice = images.newReslice(labels, images.chain(toWorld, ijkToLocal), grid)
    reslice.Update()
    return images.arrayFromImageData(reslice.GetOutput())
