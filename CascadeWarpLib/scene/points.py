"""Markups and models as arrays of points, and back."""

import numpy as np
import slicer
import vtk
from vtk.util import numpy_support

from cascadewarp import InputError
from CascadeWarpLib.i18n import tr as _


def readPoints(node: slicer.vtkMRMLDisplayableNode, toWorld: vtk.vtkAbstractTransform) -> np.ndarray:
    """A model's vertices or the control points of markups, [count, 3] in the world."""
    local = vtk.vtkPoints(data_type=vtk.VTK_DOUBLE)
    if node.IsA("vtkMRMLModelNode"):
        local = node.GetMesh().GetPoints() if node.GetMesh() else None
    elif node.GetNumberOfDefinedControlPoints() == node.GetNumberOfControlPoints():
        for index in range(node.GetNumberOfControlPoints()):
            local.InsertNextPoint(node.GetNthControlPointPosition(index))
    if local is None or not local.GetNumberOfPoints():
        text = _("'{name}' has no points, or some that are not placed; place or delete them.")
        raise InputError(text.format(name=node.GetName()))
    return transformPoints(toWorld, numpy_support.vtk_to_numpy(local.GetData()))


def transformPoints(transform: vtk.vtkAbstractTransform, points: np.ndarray) -> np.ndarray:
    """Both are [count, 3]."""
    before, after = vtk.vtkPoints(), vtk.vtkPoints(data_type=vtk.VTK_DOUBLE)
    before.SetData(numpy_support.numpy_to_vtk(np.asarray(points, float), deep=True))
    transform.TransformPoints(before, after)
    return numpy_support.vtk_to_numpy(after.GetData())


def writePoints(node: slicer.vtkMRMLDisplayableNode, points: np.ndarray) -> None:
    """Moves the points of a node that has no parent."""
    if not node.IsA("vtkMRMLModelNode"):
        for index, point in enumerate(points):
            node.SetNthControlPointPosition(index, point)
        return
    mesh = node.GetMesh()
    mesh.GetPoints().SetData(numpy_support.numpy_to_vtk(points, deep=True))
    if mesh.IsA("vtkPolyData") and mesh.GetPointData().GetNormals():  # or it would be lit as it lay before
        mesh.GetPointData().SetNormals(None)
        normals = vtk.vtkPolyDataNormals(splitting=False, input_data=mesh)
        normals.Update()
        node.SetAndObserveMesh(normals.GetOutput())
