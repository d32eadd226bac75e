"""The engine's transform as one of Slicer's own: always 3D, in RAS, and stored in the resampling direction."""

import numpy as np
import slicer
import vtk

from CascadeWarpLib.scene import frames
from CascadeWarpLib.scene.frames import engineToWorld, liftField, liftMatrix
from CascadeWarpLib.scene.images import Grid, arrayFromImageData, chain, imageDataFromArray, linearMatrix
from CascadeWarpLib.scene.points import transformPoints

FIXED_ROLE = slicer.vtkMRMLTransformNode.GetFixedNodeReferenceRole()
MOVING_ROLE = slicer.vtkMRMLTransformNode.GetMovingNodeReferenceRole()

_SAMPLED_CELLS = 250_000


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


def findGridTransform(transform: vtk.vtkAbstractTransform, cells: int) -> slicer.vtkOrientedGridTransform | None:
    """The step that is a field of so many cells. A non-linear parent of the moving image may be another."""
    fields = (step for step in _steps(transform) if _isField(step))
    return next((step for step in fields if step.GetDisplacementGrid().GetNumberOfPoints() == cells), None)


def toEngine(fixedToMoving: vtk.vtkAbstractTransform, fixed: Grid, moving: Grid) -> dict[str, np.ndarray]:
    """The worker's arrays for any transform between world points of the two images.

    They are exact for a linear transform, with or without a field before it. Any other is sampled.
    """
    first, *rest = _steps(fixedToMoving) or [vtk.vtkTransform()]
    field = first if _isField(first) else None
    matrix = linearMatrix(fixedToMoving if field is None else chain(*reversed(rest)))
    if matrix is None:
        matrix, field = _sampled(fixedToMoving, fixed)
    affine = np.linalg.solve(engineToWorld(moving), matrix @ engineToWorld(fixed))
    arrays = {"affine": frames.flattenMatrix(affine, fixed.dimension)}
    return arrays if field is None else arrays | fieldToEngine(field, fixed)


def fieldToEngine(field: slicer.vtkOrientedGridTransform, fixed: Grid) -> dict[str, np.ndarray]:
    """The worker's arrays from which `createTransformNode` made `field`."""
    displacements, frame = field.GetDisplacementGrid(), engineToWorld(fixed)
    ijkToWorld = slicer.util.arrayFromVTKMatrix(field.GetGridDirectionMatrix()) * [*displacements.GetSpacing(), 1]
    ijkToWorld[:3, 3] = displacements.GetOrigin()
    vectors = arrayFromImageData(displacements) @ frame[:3, :3]
    indexToEngine = np.linalg.solve(frame, ijkToWorld)
    if fixed.dimension == 2:
        vectors = vectors[0, ..., :2]
    return {"field": vectors, "field.grid": frames.flattenMatrix(indexToEngine, fixed.dimension)}


def _steps(transform: vtk.vtkAbstractTransform) -> list[vtk.vtkAbstractTransform]:
    """In the order in which they are applied."""
    steps = vtk.vtkCollection()
    slicer.vtkMRMLTransformNode.FlattenGeneralTransform(steps, transform)
    for step in steps:
        step.Update()
    return list(steps)


def _isField(step: vtk.vtkAbstractTransform) -> bool:
    return bool(step.IsA("vtkOrientedGridTransform") and not step.GetInverseFlag() and step.GetDisplacementGrid())


def _sampled(transform: vtk.vtkAbstractTransform, grid: Grid) -> tuple[np.ndarray, slicer.vtkOrientedGridTransform]:
    """The closest matrix over `grid`, and the field that has to come before it."""
    n, frame = grid.dimension, engineToWorld(grid)
    corners = (np.indices((2, 2, 2)).reshape(3, -1).T * grid.sizeIjk - 0.5) @ grid.ijkToWorld[:3, :3].T
    corners = frames.pointsToEngine(corners + grid.ijkToWorld[:3, 3], grid)
    extentMm = np.ptp(corners, axis=0)
    cellMm = (extentMm.prod() / _SAMPLED_CELLS) ** (1 / n)
    size = [*(np.ceil(extentMm / cellMm).astype(int) + 3), 1][:3]
    ijkToEngine = np.eye(n + 1)
    ijkToEngine[:n] = np.column_stack([cellMm * np.eye(n), corners.min(0) - cellMm])
    ijkToWorld = frame @ liftMatrix(ijkToEngine)
    starts = np.indices(size[::-1]).reshape(3, -1)[::-1].T @ ijkToWorld[:3, :3].T + ijkToWorld[:3, 3]
    ends = transformPoints(transform, starts)
    linear = np.linalg.lstsq(starts - starts.mean(0), ends - ends.mean(0), rcond=1e-9)[0].T
    if n == 2:  # a picture says nothing of its normal, which then goes to the other picture's
        linear += np.outer(np.cross(*(linear @ frame[:3, :2]).T), frame[:3, 2])
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([linear, ends.mean(0) - linear @ starts.mean(0)])
    displacements = np.linalg.solve(linear, (ends - matrix[:3, 3]).T).T - starts
    return matrix, _gridTransform(displacements.reshape(*size[::-1], 3), ijkToWorld)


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
