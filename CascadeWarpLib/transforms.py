"""The engine's transform as one of Slicer's own: always 3D, in RAS, and stored in the resampling direction."""

import numpy as np
import slicer
import vtk

from CascadeWarpLib.frames import engineToWorld, liftField, liftMatrix
from CascadeWarpLib.images import Grid, imageDataFromArray


def worldToLocal(node: slicer.vtkMRMLTransformableNode) -> vtk.vtkGeneralTransform:
    """A snapshot of the way from the world to the node's own coordinates."""
    live, snapshot = vtk.vtkGeneralTransform(), vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(None, node.GetParentTransformNode(), live)
    if live.GetNumberOfConcatenatedTransforms():
        slicer.vtkMRMLTransformNode.DeepCopyTransform(snapshot, live)
    return snapshot


def createTransformNode(
    arrays: dict[str, np.ndarray], fixed: Grid, moving: Grid, worldToMoving: vtk.vtkGeneralTransform
) -> slicer.vtkMRMLTransformNode:
    """A node, not yet in a scene, that puts the moving volume on the fixed one when it is made the volume's parent.

    It takes the place of the parent that the moving volume had, so it includes that parent (`worldToMoving`).
    """
    fixedFrame = engineToWorld(fixed)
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
