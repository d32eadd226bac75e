"""Volumes as they appear on screen, that is, with their parent transforms. Inputs are never changed."""

from dataclasses import dataclass

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from cascadewarp import InputError
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.scene import slices
from CascadeWarpLib.scene.points import transformPoints


@dataclass(frozen=True)
class Grid:
    """Voxel positions in world (RAS) millimeters."""

    sizeIjk: tuple[int, ...]
    ijkToWorld: np.ndarray

    @property
    def flatAxis(self) -> int | None:
        """The axis along which there is a single slice; None for a true volume."""
        return next((axis for axis in (2, 1, 0) if self.sizeIjk[axis] == 1), None)

    @property
    def dimension(self) -> int:
        return 3 if self.flatAxis is None else 2

    @property
    def spacingMm(self) -> np.ndarray:
        return np.linalg.norm(self.ijkToWorld[:3, :3], axis=0)

    @property
    def extentMm(self) -> np.ndarray:
        return self.spacingMm * self.sizeIjk

    def moved(self, matrix: np.ndarray) -> "Grid":
        return Grid(self.sizeIjk, matrix @ self.ijkToWorld)


def dimensionOf(volume: slicer.vtkMRMLVolumeNode) -> int:
    """How many axes have more than one voxel: 2 for a radiograph, 3 for a volume."""
    imageData = volume.GetImageData()
    return sum(size > 1 for size in imageData.GetDimensions()) if imageData else 0


def worldGrid(volume: slicer.vtkMRMLVolumeNode) -> Grid:
    """The volume's own grid under a linear parent, and one that encloses it under a non-linear parent."""
    matrix = linearPlacement(volume)
    return enclosingGrid(volume) if matrix is None else gridUnder(volume, matrix)


def anchor(volume: slicer.vtkMRMLVolumeNode) -> slicer.vtkMRMLTransformableNode:
    """The node that a transform must be applied to: the volume, or Slicer's correction of its slice positions."""
    return volume if slices.evenStack(volume) is None else volume.GetParentTransformNode()


def linearPlacement(volume: slicer.vtkMRMLVolumeNode) -> np.ndarray | None:
    """From the coordinates of the volume's `anchor` to the world; None under a non-linear parent."""
    return linearMatrix(localToWorld(anchor(volume)))


def checkedGrid(volume: slicer.vtkMRMLVolumeNode) -> Grid:
    """The `worldGrid`, or InputError if no grid can hold the volume as it is on screen."""
    sizeIjk = volume.GetImageData().GetDimensions()
    _pointsIjk, pointsWorld = _samplePoints(sizeIjk, chain(localToWorld(volume), ijkToLocal(volume)))
    if not np.isfinite(pointsWorld).all() or np.linalg.matrix_rank(pointsWorld - pointsWorld[0], tol=1e-8) < 3:
        text = _("'{name}' is squashed flat or has no valid position; correct its spacing or its parent transform.")
        raise InputError(text.format(name=volume.GetName()))
    grid = worldGrid(volume)
    if grid.flatAxis is not None:
        onGrid = np.linalg.solve(grid.ijkToWorld[:3, :3], (pointsWorld - grid.ijkToWorld[:3, 3]).T)
        if np.abs(onGrid[grid.flatAxis]).max() > 0.5:
            text = _("The parent transform of '{name}' bends it out of its plane; take it out of that transform.")
            raise InputError(text.format(name=volume.GetName()))
    return grid


def gridUnder(volume: slicer.vtkMRMLVolumeNode, toWorld: np.ndarray) -> Grid:
    """The grid of `ownVoxels`, for a `linearPlacement`."""
    if (stack := slices.evenStack(volume)) is not None:
        return Grid(stack.sizeIjk, toWorld @ stack.ijkToPatient)
    return Grid(volume.GetImageData().GetDimensions(), toWorld @ slicer.util.arrayFromVTKMatrix(ijkToLocal(volume)))


def readVoxels(volume: slicer.vtkMRMLVolumeNode, grid: Grid) -> np.ndarray:
    """The voxels [k, j, i(, channel)] on the volume's `worldGrid`; not a copy unless they had to be resampled."""
    return resample(volume, grid) if linearPlacement(volume) is None else ownVoxels(volume)


def ownVoxels(volume: slicer.vtkMRMLVolumeNode) -> np.ndarray:
    """The voxels [k, j, i(, channel)] themselves, or a copy in even slices if they were acquired unevenly."""
    voxels, stack = arrayFromImageData(volume.GetImageData()), slices.evenStack(volume)
    return voxels if stack is None else stack.evened(voxels)


def resample(volume: slicer.vtkMRMLVolumeNode, grid: Grid) -> np.ndarray:
    """The voxels [k, j, i(, channel)] on any grid."""
    reslice = newReslice(volume.GetImageData(), chain(localToWorld(volume), ijkToLocal(volume)), grid)
    reslice.SetInterpolationModeToLinear()
    reslice.SetBackgroundColor([volume.GetImageBackgroundScalarComponentAsDouble(channel) for channel in range(4)])
    reslice.Update()
    return arrayFromImageData(reslice.GetOutput())


def newVolume(
    voxels: np.ndarray, grid: Grid, nodeClass: type = slicer.vtkMRMLScalarVolumeNode
) -> slicer.vtkMRMLVolumeNode:
    """A node, not yet in a scene, with a copy of `voxels` [k, j, i(, channel)]."""
    volume = nodeClass()
    volume.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(grid.ijkToWorld))
    volume.SetAndObserveImageData(imageDataFromArray(voxels))
    return volume


def grayCopy(picture: slicer.vtkMRMLVectorVolumeNode) -> slicer.vtkMRMLScalarVolumeNode:
    """Of a picture whose last channel is alpha, where it lies on screen."""
    grid = worldGrid(picture)
    pixels = readVoxels(picture, grid)
    return newVolume(pixels[..., :-1].mean(-1, np.float32).astype(pixels.dtype), grid)


def imageDataFromArray(voxels: np.ndarray) -> vtk.vtkImageData:
    """A copy of `voxels` [k, j, i(, channel)]."""
    imageData = vtk.vtkImageData()
    imageData.SetDimensions(voxels.shape[2::-1])
    scalars = numpy_support.numpy_to_vtk(voxels.reshape(imageData.GetNumberOfPoints(), -1), deep=True)
    imageData.GetPointData().SetScalars(scalars)
    return imageData


def arrayFromImageData(imageData: vtk.vtkImageData) -> np.ndarray:
    scalars = numpy_support.vtk_to_numpy(imageData.GetPointData().GetScalars())
    return scalars.reshape(imageData.GetDimensions()[::-1] + scalars.shape[1:])


def ijkToLocal(volume: slicer.vtkMRMLVolumeNode) -> vtk.vtkMatrix4x4:
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return matrix


def localToWorld(node: slicer.vtkMRMLTransformableNode) -> vtk.vtkGeneralTransform:
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(node.GetParentTransformNode(), None, transform)
    return transform


def chain(*steps: vtk.vtkAbstractTransform | vtk.vtkMatrix4x4) -> vtk.vtkGeneralTransform:
    """The last step is applied first."""
    transform = vtk.vtkGeneralTransform()
    for step in steps:
        transform.Concatenate(step)
    return transform


def linearMatrix(transform: vtk.vtkAbstractTransform) -> np.ndarray | None:
    """None if the transform is not linear."""
    linear = vtk.vtkTransform()
    isLinear = slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(transform, linear)
    return slicer.util.arrayFromVTKMatrix(linear.GetMatrix()) if isLinear else None


def _samplePoints(sizeIjk: tuple[int, ...], ijkToWorld: vtk.vtkAbstractTransform) -> tuple[np.ndarray, np.ndarray]:
    """A lattice over the volume, as indices and on screen. A single slice gets a little thickness."""
    samples = [np.linspace(0, size - 1, 9) if size > 1 else np.array([-0.01, 0.01]) for size in sizeIjk]
    pointsIjk = np.stack(np.meshgrid(*samples), axis=-1).reshape(-1, 3)
    return pointsIjk, transformPoints(ijkToWorld, pointsIjk)


def enclosingGrid(volume: slicer.vtkMRMLVolumeNode) -> Grid:
    """The right-angled grid that is closest to a warped one. A single slice stays a single slice."""
    sizeIjk, ijkToWorld = volume.GetImageData().GetDimensions(), chain(localToWorld(volume), ijkToLocal(volume))
    flat = np.array(sizeIjk) == 1
    pointsIjk, pointsWorld = _samplePoints(sizeIjk, ijkToWorld)
    centerWorld = pointsWorld.mean(axis=0)
    fitted = np.linalg.lstsq(pointsIjk - pointsIjk.mean(axis=0), pointsWorld - centerWorld, rcond=None)[0].T

    order = np.argsort(flat, kind="stable")  # straightening must not tilt the plane of a single slice
    rotation, triangle = np.linalg.qr(fitted[:, order])
    axes = (rotation * np.diag(triangle))[:, np.argsort(order)]
    offsets = np.linalg.solve(axes, (pointsWorld - centerWorld).T).T * ~flat
    first, last = offsets.min(axis=0), offsets.max(axis=0)
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = axes, centerWorld + axes @ first
    return Grid(tuple(round(extent) + 1 for extent in last - first), matrix)


def newReslice(imageData: vtk.vtkImageData, ijkToWorld: vtk.vtkAbstractTransform, grid: Grid) -> vtk.vtkImageReslice:
    gridToIjk = chain(ijkToWorld.GetInverse(), slicer.util.vtkMatrixFromArray(grid.ijkToWorld))
    linear = vtk.vtkTransform()  # much faster where it is possible
    isLinear = slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(gridToIjk, linear)

    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(imageData)
    reslice.SetResliceTransform(linear if isLinear else gridToIjk)
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    reslice.SetOutputExtent([bound for size in grid.sizeIjk for bound in (0, size - 1)])
    return reslice
