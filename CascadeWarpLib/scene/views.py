"""Showing a result in the slice views: the fixed image behind, one of the outputs in front."""

import enum

import numpy as np
import slicer

from CascadeWarpLib.scene import colors, frames, images
from CascadeWarpLib.scene.nodes import nodesOfClass
from CascadeWarpLib.scene.results import Result


class View(enum.Enum):
    """The value names the volume of a `Result` that is in front."""

    JACOBIAN = "jacobian"
    SUBTRACTION = "subtraction"
    BLEND = "warped"
    CHECKERBOARD = "checkerboard"

    def volume(self, result: Result) -> slicer.vtkMRMLScalarVolumeNode | None:
        return getattr(result, self.value)


_OPACITY = {View.JACOBIAN: 0.35, View.SUBTRACTION: 1.0, View.BLEND: 0.5, View.CHECKERBOARD: 1.0}


def firstView(result: Result) -> View:
    """A failed alignment is plain to see in the blend, while its Jacobian would look like a finding."""
    return View.BLEND if result.failed else View.JACOBIAN


def show(result: Result, view: View) -> None:
    """Sets the layers, and leaves position and zoom alone."""
    if view is View.JACOBIAN and result.jacobian is not None:
        result.jacobian.GetDisplayNode().SetWindowLevelMinMax(*colors.JACOBIAN_WINDOW)  # the mouse may have moved it
    showVolumes(result.transform.GetScene(), result.displayable("fixed"), view.volume(result), _OPACITY[view])


def showCarried(copy: slicer.vtkMRMLNode, original: slicer.vtkMRMLNode, image: slicer.vtkMRMLVolumeNode) -> None:
    """Shows a copy on the image that it was carried to. An original in the same colors would be mistaken for it."""
    scene, isLabelMap = image.GetScene(), copy.IsA("vtkMRMLLabelMapVolumeNode")
    showVolumes(scene, image, copy if copy.IsA("vtkMRMLVolumeNode") and not isLabelMap else None, 0.5)
    if isLabelMap:
        for layers in nodesOfClass("vtkMRMLSliceCompositeNode", scene):
            layers.SetLabelVolumeID(copy.GetID())
    elif not copy.IsA("vtkMRMLVolumeNode"):
        original.SetDisplayVisibility(False)


def showVolumes(
    scene: slicer.vtkMRMLScene, back: slicer.vtkMRMLNode | None, front: slicer.vtkMRMLNode | None, opacity: float
) -> None:
    for layers in nodesOfClass("vtkMRMLSliceCompositeNode", scene):
        setLayers(layers, back, front, opacity)
    refreshLegends(scene)


def setLayers(
    layers: slicer.vtkMRMLSliceCompositeNode,
    back: slicer.vtkMRMLNode | None,
    front: slicer.vtkMRMLNode | None,
    opacity: float,
) -> None:
    with slicer.util.NodeModify(layers):
        layers.SetBackgroundVolumeID(_idOf(back))
        layers.SetForegroundVolumeID(_idOf(front))
        layers.SetForegroundOpacity(opacity)
        layers.SetCompositing(layers.Alpha)


def refreshLegends(scene: slicer.vtkMRMLScene) -> None:
    """By themselves, legends come and go with their volume only when it is chosen in a view's own controls."""
    for legend in nodesOfClass("vtkMRMLColorLegendDisplayNode", scene):
        legend.Modified()


def shownView(result: Result, layers: slicer.vtkMRMLSliceCompositeNode) -> View | None:
    inFront = layers.GetForegroundVolumeID()
    return next((view for view in View if inFront and _idOf(view.volume(result)) == inFront), None)


def setOpacity(scene: slicer.vtkMRMLScene, opacity: float) -> None:
    for layers in nodesOfClass("vtkMRMLSliceCompositeNode", scene):
        layers.SetForegroundOpacity(opacity)


def faceImage(sliceNode: slicer.vtkMRMLSliceNode, volume: slicer.vtkMRMLVolumeNode) -> None:
    """Puts the view in the plane of a single slice, the way up that it was registered."""
    pictureToWorld = frames.engineToWorld(images.worldGrid(volume))
    # A view's y points up. Its normal takes the sign that it has in Slicer's axial and coronal views.
    sliceToWorld = pictureToWorld @ np.diag([1, -1, np.sign(max(pictureToWorld[:3, 2], key=abs)), 1])
    sliceNode.GetSliceToRAS().DeepCopy(sliceToWorld.ravel())
    sliceNode.UpdateMatrices()


def _idOf(node: slicer.vtkMRMLNode | None) -> str | None:
    return None if node is None else node.GetID()
