"""The engine's transform as one of Slicer's own: always 3D, in RAS, and stored in the resampling direction."""

import numpy as np
import slicer
import vtk

from CascadeWarpLib.scene.frames import engineToWorld, liftField, liftMatrix
from CascadeWarpLib.scene.images import Grid, arrayFromImageData, imageDataFromArray

FIXED_ROLE = slicer.vtkMRMLTransformNode.GetFixedNodeReferenceRole()
MOVING_ROLE = slicer.vtkMRMLTransformNode.GetMovingNodeReferenceRole()


def worldToLocal(node: slicer.vtkMRMLTransformableNode) -> vtk.vtkGeneralTransform:
    """A snapshot of the way from the world to the node's own coordinates."""
    live, snapshot = vtk.vtkGeneralTransform(), vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(None, node.GetParentTransformNode(), live)
    if live.GetNumberOfConcatenatedTransforms():
        slicer.vtkMRMLTransformNode.DeepCopyTransform(snapshot, live)
    return snapshot


def createTransformNode(
    arrays: dict[str, np.ndarray], fixed: Grid, moving: Grid, worldToMoving: vtk.vtkGeneralTransform | None = None
) -> slicer.vtkMRMLTransformNode:
    """A node, not yet in a scene, that puts the moving volume on the fixed one when it is made the volume's parent.

    It takes the place of the parent that the moving volume had, so it includes that parent (`worldToMoving`).
    """
    fixedFrame, worldToMoving = engineToWorld(fixed), worldToMoving or vtk.vtkGeneralTransform()
    affine = engineToWorld(moving) @ liftMatrix(arrays["affine"]) @ np.linalg.inv(fixedFrame)
    linear = vtk.vtkTransform()
    linear.PostMultiply()
    linear.SetMatrix(affine.ravel())
    steps = [linear]
    parentMatrix = vtk.vtkTransform()
    if slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(worldToMoving, parentMatrix):
        linear.Concatenate(parentMatrix.GetMatrix())
    else:
        steps.append(worldToMoving)
    if "field" in arrays:
        displacementsWorld = liftField(arrays["field"]) @ fixedFrame[:3, :3].T
        steps.insert(0, _gridTransform(displacementsWorld, fixedFrame @ liftMatrix(arrays["field.grid"])))

    if len(steps) == 1:
        node = slicer.vtkMRMLLinearTransformNode()
        node.SetMatrixTransformFromParent(linear.GetMatrix())
        return node
    fixedToMoving = vtk.vtkGeneralTransform()
    fixedToMoving.PostMultiply()
    for step in steps:
        fixedToMoving.Concatenate(step)
    node = slicer.vtkMRMLTransformNode()
    node.SetAndObserveTransformFromParent(fixedToMoving)
    return node


def setImages(node: slicer.vtkMRMLTransformNode, fixed: slicer.vtkMRMLNode, moving: slicer.vtkMRMLNode) -> None:
    """The references that export to DICOM needs."""
    node.SetNodeReferenceID(FIXED_ROLE, fixed.GetID())
    node.SetNodeReferenceID(MOVING_ROLE, moving.GetID())


def findGridTransform(node: slicer.vtkMRMLTransformNode, cells: int) -> slicer.vtkOrientedGridTransform | None:
    """The step of `node` that is a field of so many cells. A non-linear parent of the moving image may be another."""
    steps = vtk.vtkCollection()
    slicer.vtkMRMLTransformNode.FlattenGeneralTransform(steps, node.GetTransformFromParent())
    for step in steps:
        if step.IsA("vtkOrientedGridTransform"):
            step.Update()
            if step.GetDisplacementGrid().GetNumberOfPoints() == cells:
                return step
    return None


def fieldToEngine(field: slicer.vtkOrientedGridTransform, fixed: Grid) -> dict[str, np.ndarray]:
    """The worker's arrays from which `createTransformNode` made `field`."""
    displacements, frame = field.GetDisplacementGrid(), engineToWorld(fixed)
    ijkToWorld = slicer.util.arrayFromVTKMatrix(field.GetGridDirectionMatrix()) * [*displacements.GetSpacing(), 1]
    ijkToWorld[:3, 3] = displacements.GetOrigin()
    vectors = arrayFromImageData(displacements) @ frame[:3, :3]
    indexToEngine = np.linalg.solve(frame, ijkToWorld)
    if fixed.dimension == 2:
        vectors = vectors[0, ..., :2]
        indexToEngine = np.delete(np.delete(indexToEngine, 2, axis=0), 2, axis=1)
    return {"field": vectors, "field.grid": indexToEngine}


def _gridTransform(displacementsWorld: np.ndarray, ijkToWorld: np.ndarray) -> slicer.vtkOrientedGridTransform:
    spacing = np.linalg.norm(ijkToWorld[:3, :3], axis=0)
    direction = np.eye(4)
    direction[:3, :3] = ijkToWorld[:3, :3] / spacing
    displacements = imageDataFromArray(displacementsWorld)
    displacements.SetOrigin(ijkToWorld[:3, 3])
    displacements.SetSpacing(spacing)
    transform = slicer.vtkOrientedGridTransform()
    transform.SetDisplacementGridData(displacements)
    transform.SetGridDirectionMatrix(slicer.util.vtkMatrixFromArray(direction))
    transform.SetInterpolationModeToLinear()  # as in ITK, which made the warped image
    return transform
