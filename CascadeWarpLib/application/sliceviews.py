"""The slice views that are on screen, in whatever layout: what they show, and where they look."""

from collections.abc import Iterable

import qt
import slicer

from CascadeWarpLib.application.arrangements import LINKED_GROUP, UNLINKED_GROUP
from CascadeWarpLib.scene import images, views
from CascadeWarpLib.scene.results import Result


def visibleViews() -> list[slicer.qMRMLSliceWidget]:
    """The main one first, and the others by name."""
    manager = slicer.app.layoutManager()
    widgets = [] if manager is None else map(manager.sliceWidget, manager.sliceViewNames())
    visible = [widget for widget in widgets if widget.mrmlSliceNode().IsMappedInLayout()]
    return sorted(visible, key=lambda view: (view.sliceViewName not in ("Red", views.CURRENT), view.sliceViewName))


def isOnScreen(*volumes: slicer.vtkMRMLVolumeNode | None) -> bool:
    """Whether one of them is the background of a view that can be seen."""
    shown = {view.mrmlSliceCompositeNode().GetNodeReference("backgroundVolume") for view in visibleViews()}
    return bool(shown & set(filter(None, volumes)))


def zoomOn(view: slicer.qMRMLSliceWidget, pointWorld: list[float] | None, fieldMm: float) -> None:
    """An axial slice round a point, or without one the whole image."""
    node = view.mrmlSliceNode()
    node.SetOrientationToAxial()
    fit(view, view.mrmlSliceCompositeNode().GetNodeReference("backgroundVolume"))
    if pointWorld is not None:
        sliceToWorld = views.Viewpoint.of(node).sliceToWorld
        sliceToWorld[:3, 3] = pointWorld
        views.Viewpoint(sliceToWorld, (0, 0, 0), (fieldMm, fieldMm)).apply(node)


def centerOn(pointWorld: Iterable[float]) -> None:
    for view in visibleViews():
        view.mrmlSliceNode().JumpSliceByCentering(*pointWorld)


def shownSlices(result: Result) -> list[views.Viewpoint]:
    """The different slices of a result's fixed volume that are on screen."""
    if images.dimensionOf(result.fixed) != 3:
        return []
    nodes = [
        view.mrmlSliceNode()
        for view in visibleViews()
        if view.mrmlSliceCompositeNode().GetNodeReference("backgroundVolume") in (result.fixed, result.warped)
    ]
    distinct = {(views.Viewpoint.of(node).plane, round(node.GetSliceOffset(), 2)): node for node in nodes}
    return list(map(views.Viewpoint.of, distinct.values()))


def picture() -> qt.QPixmap:
    """All the views as they are on screen."""
    slicer.util.forceRenderAllViews()
    return slicer.app.layoutManager().viewport().grab()


def link(view: slicer.qMRMLSliceWidget, isLinked: bool) -> None:
    view.mrmlSliceNode().SetViewGroup(LINKED_GROUP if isLinked else UNLINKED_GROUP)
    view.mrmlSliceCompositeNode().SetLinkedControl(isLinked)
    view.mrmlSliceCompositeNode().SetHotLinkedControl(isLinked)


def fit(view: slicer.qMRMLSliceWidget, volume: slicer.vtkMRMLVolumeNode) -> None:
    view.sliceLogic().FitSliceToVolume(volume, *view.mrmlSliceNode().GetDimensions()[:2])
    view.sliceLogic().SnapSliceOffsetToIJK()
