"""Volumes and masks as they appear on screen, that is, with their parent transforms. Inputs are never changed."""

from dataclasses import dataclass

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from cascadewarp import InputError
from CascadeWarpLib.i18n import tr as _


@dataclass(frozen=True)
class Grid:
    """Voxel positions in world (RAS) millimetres."""

    sizeIjk: tuple[int, ...]
    ijkToWorld: np.ndarray

    @property
    def flatAxis(self) -> int | None:
        """The axis along which there is a single slice; None for a true volume."""
        return next((axis for axis in (2, 1, 0) if self.sizeIjk[axis] == 1), None)


def dimensionOf(volume: slicer.vtkMRMLVolumeNode) -> int:
    """How many axes have more than one voxel: 2 for a radiograph, 3 for a volume."""
    imageData = volume.GetImageData()
    return sum(size > 1 for size in imageData.GetDimensions()) if imageData else 0


def worldGrid(volume: slicer.vtkMRMLVolumeNode) -> Grid:
    """The volume's own grid under a linear parent, and one that encloses it under a non-linear parent."""
    ijkToWorld = _ijkToWorld(_ijkToLocal(volume), volume)
    linear = vtk.vtkTransform()
    sizeIjk = volume.GetImageData().GetDimensions()
    if slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(ijkToWorld, linear):
        return Grid(sizeIjk, slicer.util.arrayFromVTKMatrix(linear.GetMatrix()))
    return _enclosingGrid(sizeIjk, ijkToWorld)


def readVoxels(volume: slicer.vtkMRMLVolumeNode, grid: Grid) -> np.ndarray:
    """The voxels [k, j, i(, channel)] on the volume's `worldGrid`; not a copy unless they had to be resampled."""
    parent = volume.GetParentTransformNode()
    if parent is None or parent.IsTransformToWorldLinear():
        return _arrayFromImageData(volume.GetImageData())
    return resample(volume, grid)


def resample(volume: slicer.vtkMRMLVolumeNode, grid: Grid) -> np.ndarray:
    """The voxels [k, j, i(, channel)] on any grid."""
    reslice = _reslice(volume.GetImageData(), _ijkToWorld(_ijkToLocal(volume), volume), grid)
    reslice.SetInterpolationModeToLinear()
    reslice.SetBackgroundColor([volume.GetImageBackgroundScalarComponentAsDouble(channel) for channel in range(4)])
    reslice.Update()
    return _arrayFromImageData(reslice.GetOutput())


def readMask(mask: slicer.vtkMRMLDisplayableNode, grid: Grid) -> np.ndarray:
    """A label map, or the visible segments of a segmentation, as 0 and 1 [k, j, i] on `grid`."""
    if mask.IsA("vtkMRMLSegmentationNode"):
        labels, ijkToLocal = _visibleSegments(mask)
    else:
        labels, ijkToLocal = mask.GetImageData(), _ijkToLocal(mask)
    if labels is not None and labels.GetNumberOfPoints():
        reslice = _reslice(labels, _ijkToWorld(ijkToLocal, mask), grid)
        reslice.Update()
        inside = _arrayFromImageData(reslice.GetOutput()) != 0
        if inside.any():
            return inside.view(np.uint8)
    text = _("The mask '{name}' covers no part of its image; show a segment that does, or choose no mask.")
    raise InputError(text.format(name=mask.GetName()))


def imageDataFromArray(voxels: np.ndarray) -> vtk.vtkImageData:
    """A copy of `voxels` [k, j, i(, channel)]."""
    imageData = vtk.vtkImageData()
    imageData.SetDimensions(voxels.shape[2::-1])
    scalars = numpy_support.numpy_to_vtk(voxels.reshape(imageData.GetNumberOfPoints(), -1), deep=True)
    imageData.GetPointData().SetScalars(scalars)
    return imageData


def _arrayFromImageData(imageData: vtk.vtkImageData) -> np.ndarray:
    scalars = numpy_support.vtk_to_numpy(imageData.GetPointData().GetScalars())
    return scalars.reshape(imageData.GetDimensions()[::-1] + scalars.shape[1:])


def _ijkToLocal(volume: slicer.vtkMRMLVolumeNode) -> vtk.vtkMatrix4x4:
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return matrix


def _ijkToWorld(ijkToLocal: vtk.vtkMatrix4x4, node: slicer.vtkMRMLTransformableNode) -> vtk.vtkGeneralTransform:
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(node.GetParentTransformNode(), None, transform)
    transform.PreMultiply()
    transform.Concatenate(ijkToLocal)
    return transform


def _enclosingGrid(sizeIjk: tuple[int, ...], ijkToWorld: vtk.vtkAbstractTransform) -> Grid:
    """The right-angled grid that is closest to a warped one. A single slice stays a single slice."""
    flat = np.array(sizeIjk) == 1
    samples = [np.linspace(0, size - 1, 9) if size > 1 else np.array([-0.01, 0.01]) for size in sizeIjk]
    pointsIjk = np.stack(np.meshgrid(*samples), axis=-1).reshape(-1, 3)
    pointsWorld = np.array([ijkToWorld.TransformPoint(point) for point in pointsIjk])
    centreWorld = pointsWorld.mean(axis=0)
    fitted = np.linalg.lstsq(pointsIjk - pointsIjk.mean(axis=0), pointsWorld - centreWorld, rcond=None)[0].T

    order = np.argsort(flat, kind="stable")  # straightening must not tilt the plane of a single slice
    rotation, triangle = np.linalg.qr(fitted[:, order])
    axes = (rotation * np.diag(triangle))[:, np.argsort(order)]
    offsets = np.linalg.solve(axes, (pointsWorld - centreWorld).T).T * ~flat
    first, last = offsets.min(axis=0), offsets.max(axis=0)
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = axes, centreWorld + axes @ first
    return Grid(tuple(round(extent) + 1 for extent in last - first), matrix)


def _reslice(imageData: vtk.vtkImageData, ijkToWorld: vtk.vtkAbstractTransform, grid: Grid) -> vtk.vtkImageReslice:
    gridToIjk = vtk.vtkGeneralTransform()
    gridToIjk.Concatenate(ijkToWorld.GetInverse())
    gridToIjk.Concatenate(slicer.util.vtkMatrixFromArray(grid.ijkToWorld))
    linear = vtk.vtkTransform()  # much faster where it is possible
    isLinear = slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(gridToIjk, linear)

    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(imageData)
    reslice.SetResliceTransform(linear if isLinear else gridToIjk)
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    reslice.SetOutputExtent([bound for size in grid.sizeIjk for bound in (0, size - 1)])
    return reslice


def _visibleSegments(node: slicer.vtkMRMLSegmentationNode) -> tuple[vtk.vtkImageData | None, vtk.vtkMatrix4x4]:
    """The segments merged into one label image, and that image's IJK-to-local matrix."""
    display = node.GetDisplayNode()
    segmentIds = display.GetVisibleSegmentIDs() if display else node.GetSegmentation().GetSegmentIDs()
    ijkToLocal = vtk.vtkMatrix4x4()
    if not segmentIds:
        return None, ijkToLocal
    copy = slicer.vtkMRMLSegmentationNode()  # conversion would add a representation to the user's node
    copy.GetSegmentation().DeepCopy(node.GetSegmentation())
    for segmentId in set(copy.GetSegmentation().GetSegmentIDs()) - set(segmentIds):
        copy.GetSegmentation().RemoveSegment(segmentId)
    copy.CreateBinaryLabelmapRepresentation()
    labels = slicer.vtkOrientedImageData()
    copy.GenerateMergedLabelmapForAllSegments(labels, slicer.vtkSegmentation.EXTENT_UNION_OF_SEGMENTS)
    labels.GetImageToWorldMatrix(ijkToLocal)
    labels.SetImageToWorldMatrix(vtk.vtkMatrix4x4())
    return labels, ijkToLocal
