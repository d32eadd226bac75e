"""What the slice views show of a result. Choosing a `View` changes neither the layout nor any slice or zoom."""

import enum
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
import slicer

from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.scene import colors, frames, images
from CascadeWarpLib.scene.nodes import nodesOfClass
from CascadeWarpLib.scene.results import Result, allResults

type Volume = slicer.vtkMRMLVolumeNode | None
type Layers = slicer.vtkMRMLSliceCompositeNode

# The views of the extension's own layouts. REVIEW and AFTER show the chosen `View`, as all of Slicer's own do.
CURRENT, PRIOR, REVIEW = READING_VIEWS = "CascadeWarpCurrent", "CascadeWarpPrior", "CascadeWarpReview"
BEFORE, AFTER = "CascadeWarpBefore", "CascadeWarpAfter"
STUDY_VIEWS = tuple(f"CascadeWarpStudy{number}" for number in range(1, 9))


class View(enum.Enum):
    """The value names the volume of a `Result` that is in front."""

    JACOBIAN = "overlay"
    SUBTRACTION = "subtraction"
    BLEND = "warped"
    FUSION = "fusion"
    CHECKERBOARD = "checkerboard"
    ERROR = "uncertainty"

    @property
    def title(self) -> str:
        return _TITLES[self]

    def volume(self, result: Result) -> Volume:
        return getattr(result, self.value) or (result.jacobian if self is View.JACOBIAN else None)

    def suits(self, result: Result) -> bool:
        return self is not View.SUBTRACTION or result.report["same_contrast"]

    def lacks(self, result: Result) -> list[str]:
        """The images that the worker has yet to make for it."""
        if self in (View.FUSION, View.CHECKERBOARD):
            return View.BLEND.lacks(result)
        if self.volume(result) is not None:
            return []
        return [self.value, "marks"] if self is View.SUBTRACTION else [self.value]


_TITLES = {
    View.JACOBIAN: _("Jacobian"),
    View.SUBTRACTION: _("Subtraction"),
    View.BLEND: _("Blend"),
    View.FUSION: _("Fusion"),
    View.CHECKERBOARD: _("Checkerboard"),
    View.ERROR: _("Error map"),
}
_OPACITY = {View.JACOBIAN: 0.35, View.SUBTRACTION: 1.0, View.CHECKERBOARD: 1.0, View.ERROR: 0.4}


def firstView(result: Result) -> View:
    """A failed alignment is plain to see in the blend, while its Jacobian would look like a finding."""
    if result.failed:
        return View.BLEND
    if not result.report["same_contrast"]:
        return View.FUSION
    return View.BLEND if result.transform.IsLinear() else View.JACOBIAN


def isFixedInColor(result: Result) -> bool:
    """In a fusion the moving image is in color, unless only the fixed one is a PET."""
    return [modality == "PET" for modality in result.report.get("modalities", ())] == [True, False]


def show(result: Result, view: View, opacity: float | None = None) -> None:
    scene, fixed, front = result.transform.GetScene(), result.displayable("fixed"), view.volume(result)
    if view is View.JACOBIAN and front is not None:
        colors.displayJacobian(front, images.dimensionOf(front))  # the mouse may have moved its window
    opacity = _OPACITY.get(view, 0.5) if opacity is None else opacity
    back = result.warped if view is View.FUSION and isFixedInColor(result) else fixed
    showVolumes(scene, back, front, opacity, result.marks if view is View.SUBTRACTION else None)
    for name, (behind, inFront) in (
        (CURRENT, (fixed, None)),
        (PRIOR, (result.displayable("moving") if result.failed else result.warped, None)),
        (BEFORE, (fixed, result.displayable("moving"))),
    ):
        if (layers := layersOf(scene, name)) is not None:
            setLayers(layers, behind, inFront, opacity)  # Slicer passes any opacity on to the linked views


def showCarried(copy: slicer.vtkMRMLNode, original: slicer.vtkMRMLNode, image: slicer.vtkMRMLVolumeNode) -> None:
    """Shows a copy on the image that it was carried to. An original in the same colors would be mistaken for it."""
    scene, isLabelMap = image.GetScene(), copy.IsA("vtkMRMLLabelMapVolumeNode")
    showVolumes(scene, image, copy if copy.IsA("vtkMRMLVolumeNode") and not isLabelMap else None, 0.5)
    if isLabelMap:
        for layers in reviewLayers(scene):
            layers.SetLabelVolumeID(copy.GetID())
    elif not copy.IsA("vtkMRMLVolumeNode"):
        original.SetDisplayVisibility(False)


def showVolumes(scene: slicer.vtkMRMLScene, back: Volume, front: Volume, opacity: float, marks: Volume = None) -> None:
    """Earlier marks go, and a label map of the user's stays unless there are new ones."""
    allMarks = [result.marks for result in allResults(scene)]
    for layers in reviewLayers(scene):
        setLayers(layers, back, front, opacity)
        if marks is not None or layers.GetNodeReference("labelVolume") in allMarks:
            layers.SetLabelVolumeID(_idOf(marks))
    refreshLegends(scene)


def setLayers(layers: Layers, back: Volume, front: Volume, opacity: float) -> None:
    with slicer.util.NodeModify(layers):
        layers.SetBackgroundVolumeID(_idOf(back))
        layers.SetForegroundVolumeID(_idOf(front))
        layers.SetForegroundOpacity(opacity)
        layers.SetCompositing(layers.Alpha)


def layersOf(scene: slicer.vtkMRMLScene, viewName: str) -> Layers | None:
    return scene.GetSingletonNode(viewName, "vtkMRMLSliceCompositeNode")


def idsWithout(scene: slicer.vtkMRMLScene, *viewNames: str) -> list[str]:
    """Those of all other slice views."""
    return [view.GetID() for view in nodesOfClass("vtkMRMLSliceNode", scene) if view.GetLayoutName() not in viewNames]


def reviewLayers(scene: slicer.vtkMRMLScene) -> list[Layers]:
    """Those of the views that show the chosen `View`."""
    reserved = CURRENT, PRIOR, BEFORE, *STUDY_VIEWS
    return [each for each in nodesOfClass("vtkMRMLSliceCompositeNode", scene) if each.GetLayoutName() not in reserved]


def refreshLegends(scene: slicer.vtkMRMLScene) -> None:
    """By themselves, legends come and go with their volume only when it is chosen in a view's own controls."""
    names = [layers.GetLayoutName() for layers in reviewLayers(scene)]
    shown = [view for view in nodesOfClass("vtkMRMLSliceNode", scene) if view.IsMappedInLayout()]
    sizes = [view.GetDimensions()[:2] for view in shown if view.GetLayoutName() in names]
    for legend in nodesOfClass("vtkMRMLColorLegendDisplayNode", scene):
        if sizes:
            colors.fitLegend(legend, *min(sizes))
        legend.Modified()


def shownView(result: Result, layers: Layers) -> View | None:
    inFront = layers.GetForegroundVolumeID()
    return next((view for view in View if inFront and _idOf(view.volume(result)) == inFront), None)


def setOpacity(scene: slicer.vtkMRMLScene, opacity: float) -> None:
    for layers in filter(None, [*reviewLayers(scene), layersOf(scene, BEFORE)]):
        layers.SetForegroundOpacity(opacity)


def faceImage(sliceNode: slicer.vtkMRMLSliceNode, volume: slicer.vtkMRMLVolumeNode) -> None:
    """Puts the view in the plane of a single slice, the way up that it was registered."""
    pictureToWorld = frames.engineToWorld(images.worldGrid(volume))
    # A view's y points up. Its normal takes the sign that it has in Slicer's axial and coronal views.
    sliceToWorld = pictureToWorld @ np.diag([1, -1, np.sign(max(pictureToWorld[:3, 2], key=abs)), 1])
    sliceNode.GetSliceToRAS().DeepCopy(sliceToWorld.ravel())
    sliceNode.UpdateMatrices()


def isFacing(sliceNode: slicer.vtkMRMLSliceNode, volume: slicer.vtkMRMLVolumeNode) -> bool:
    """Whether the view lies in the plane of a single slice."""
    sliceToWorld = slicer.util.arrayFromVTKMatrix(sliceNode.GetSliceToRAS())
    heights = np.linalg.solve(frames.engineToWorld(images.worldGrid(volume)), sliceToWorld)[2, [0, 1, 3]]
    return bool(np.allclose(heights, 0, atol=1e-3))


@dataclass(frozen=True)
class Viewpoint:
    """The slice that a view shows, and how much of it."""

    sliceToWorld: np.ndarray
    panMm: tuple[float, float, float]
    fieldOfViewMm: tuple[float, float]

    @classmethod
    def of(cls, view: slicer.vtkMRMLSliceNode) -> Self:
        return cls(slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS()), view.GetXYZOrigin(), view.GetFieldOfView()[:2])

    @property
    def centerWorld(self) -> np.ndarray:
        return (self.sliceToWorld @ [*self.panMm, 1])[:3]

    @property
    def plane(self) -> str:
        """The nearest of the three."""
        return ("sagittal", "coronal", "axial")[np.abs(self.sliceToWorld[:3, 2]).argmax()]

    def within(self, image: slicer.vtkMRMLVolumeNode) -> Self:
        """The same slice, with what it shows of `image` and none of the emptiness round that."""
        bounds = [0.0] * 6
        image.GetRASBounds(bounds)
        corners = np.array([[*corner, 1] for corner in product(*np.reshape(bounds, (3, 2)))])
        inPlane = np.linalg.solve(self.sliceToWorld, corners.T)[:2]
        low = np.maximum(inPlane.min(1), np.subtract(self.panMm[:2], np.divide(self.fieldOfViewMm, 2)))
        high = np.minimum(inPlane.max(1), np.add(self.panMm[:2], np.divide(self.fieldOfViewMm, 2)))
        if (high <= low).any():
            return self
        (x, y), (width, height) = ((low + high) / 2).tolist(), (high - low).tolist()
        return replace(self, panMm=(x, y, self.panMm[2]), fieldOfViewMm=(width, height))

    def apply(self, view: slicer.vtkMRMLSliceNode) -> None:
        """The view may have another shape. It then shows at least as much."""
        columns, rows = view.GetDimensions()[:2]
        mmPerPixel = np.divide(self.fieldOfViewMm, (columns, rows)).max()
        with slicer.util.NodeModify(view):
            view.GetSliceToRAS().DeepCopy(self.sliceToWorld.ravel())
            view.SetXYZOrigin(*self.panMm)
            view.SetFieldOfView(columns * mmPerPixel, rows * mmPerPixel, view.GetFieldOfView()[2])
            view.UpdateMatrices()

    def applySlice(self, view: slicer.vtkMRMLSliceNode) -> None:
        """Takes a parallel view to this slice, and leaves any other alone."""
        if abs(Viewpoint.of(view).sliceToWorld[:3, 2] @ self.sliceToWorld[:3, 2]) > 0.999:
            view.JumpSliceByOffsetting(*self.sliceToWorld[:3, 3])


def _idOf(node: slicer.vtkMRMLNode | None) -> str | None:
    return None if node is None else node.GetID()
