"""Going from one layout to another, which takes the user's slice and zoom along."""

from collections.abc import Callable

import qt
import slicer

from CascadeWarpLib.application import sliceviews
from CascadeWarpLib.application.arrangements import (
    FILM_AND_TABLE,
    LESION,
    LESION_VIEWS,
    OWN_LAYOUTS,
    READING,
    READING_AND_TABLE,
    SIDE_BY_SIDE,
    STUDIES,
    UNLINKED_GROUP,
    VOLUME_AND_TABLE,
    layoutNode,
    registerLayouts,
)
from CascadeWarpLib.scene import images, lesions, review, views
from CascadeWarpLib.scene.results import Result

_FOUR_UP, _ONE_UP = (
    slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView,
    slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView,
)
_NARROWEST_VIEW_PIXELS, _ROOMY_VIEW_PIXELS = 60, 320
_LAYOUT_PASSES = 4  # Qt resizes one level of nested widgets in each
_RETURN_ATTRIBUTE = "CascadeWarp.UsersLayout"


def current() -> int:
    return slicer.app.layoutManager().layout if slicer.app.layoutManager() is not None else 0


def isReading() -> bool:
    return current() in (READING, READING_AND_TABLE)


def isComparing() -> bool:
    return STUDIES < current() < LESION


def isFollowingLesion() -> bool:
    return LESION < current() < OWN_LAYOUTS.stop


def showImage(volume: slicer.vtkMRMLVolumeNode, fit: bool = True) -> None:
    """Gives a radiograph one view that faces it, and a volume three, unless the layout suits it already."""
    if slicer.app.layoutManager() is None:
        return
    if isComparing() or isFollowingLesion():
        leaveOwnLayout()
    isFilm = images.dimensionOf(volume) == 2
    if isFilm and current() not in (_ONE_UP, SIDE_BY_SIDE, FILM_AND_TABLE) and not isReading():
        fit = _setLayout(_ONE_UP)
    elif not isFilm and (not sliceviews.visibleViews() or (fit and current() in (_ONE_UP, FILM_AND_TABLE))):
        fit = _setLayout(_FOUR_UP)
        slicer.app.layoutManager().sliceWidget("Red").mrmlSliceNode().SetOrientationToDefault()
    # Slicer's own views also where they are hidden, for the user's return to them.
    ordinary = map(slicer.app.layoutManager().sliceWidget, ["Red"] if isFilm else ["Red", "Green", "Yellow"])
    for view in [*sliceviews.visibleViews(), *(filter(None, ordinary) if current() in OWN_LAYOUTS else ())]:
        isTurned = isFilm and not views.isFacing(view.mrmlSliceNode(), volume)
        if isTurned:
            views.faceImage(view.mrmlSliceNode(), volume)
        if fit or isTurned:
            sliceviews.fit(view, volume)


def showResult(result: Result, view: views.View) -> None:
    """Fits the views to it, unless they are on its fixed image already."""
    fit = not sliceviews.isOnScreen(result.displayable("fixed"))
    review.prepare(result, view)
    views.show(result, view)
    showImage(result.displayable("fixed"), fit)
    placeMovingView(result)


def leaveOwnLayout() -> None:
    """Back to the user's layout, at the slice that they had come to."""
    if current() not in OWN_LAYOUTS:
        return
    viewpoint = _viewpoint()
    _setLayout(_usersLayout())
    if viewpoint is not None:
        for view in sliceviews.visibleViews():
            viewpoint.applySlice(view.mrmlSliceNode())


def resetLayout() -> None:
    """As `leaveOwnLayout`, for a scene that is about to close."""
    if current() in OWN_LAYOUTS:
        slicer.app.layoutManager().setLayout(_usersLayout())


def showLinked(number: int, fixed: slicer.vtkMRMLVolumeNode, fill: Callable[[], object]) -> None:
    """Opens a layout of linked views where the main view is. `fill` gives them their layers."""
    viewpoint = _viewpoint()
    _setLayout(number)
    for view in sliceviews.visibleViews():
        sliceviews.link(view, False)  # or each would pass on what its slider makes of a new volume
    fill()
    for view in sliceviews.visibleViews():
        if viewpoint is None:
            sliceviews.fit(view, fixed)
        else:
            viewpoint.within(fixed).apply(view.mrmlSliceNode())
    for view in sliceviews.visibleViews():
        sliceviews.link(view, True)


def showStudies(fixed: slicer.vtkMRMLVolumeNode, results: list[Result]) -> None:
    """The fixed image and the warped ones, as many as there are views."""
    studies = [fixed, *(each.warped for each in results)][: len(views.STUDY_VIEWS)]
    lesions.displayOutlines(fixed.GetScene(), None)  # these views may have had them, over other images
    showLinked(STUDIES + len(studies), fixed, lambda: _fillStudies(studies))


def showLesion(studies: list[slicer.vtkMRMLVolumeNode]) -> list[slicer.qMRMLSliceWidget]:
    """Views that are not linked, one for each volume, over a table and a plot."""
    _setLayout(LESION + len(studies))
    found = _fillStudies(studies)
    for view in found:
        sliceviews.link(view, False)
    return found


def placeMovingView(result: Result) -> None:
    """After a failure the reading layout shows the moving image where it lies, and so cannot link it."""
    if not isReading():
        return
    fixedView, movingView = map(slicer.app.layoutManager().sliceWidget, (views.CURRENT, views.PRIOR))
    if result.failed != (movingView.mrmlSliceNode().GetViewGroup() == UNLINKED_GROUP):
        sliceviews.link(movingView, not result.failed)
        views.Viewpoint.of(fixedView.mrmlSliceNode()).apply(movingView.mrmlSliceNode())
        if result.failed and result.moving is not None:
            if images.dimensionOf(result.moving) == 2:
                views.faceImage(movingView.mrmlSliceNode(), result.moving)
            sliceviews.fit(movingView, result.moving)


def showTable(table: slicer.vtkMRMLTableNode, dimension: int) -> None:
    if isReading():
        _setLayout(READING_AND_TABLE)
    elif not isFollowingLesion():
        _setLayout(FILM_AND_TABLE if dimension == 2 else VOLUME_AND_TABLE)
    slicer.app.applicationLogic().GetSelectionNode().SetActiveTableID(table.GetID())
    slicer.app.applicationLogic().PropagateTableSelection()
    manager = slicer.app.layoutManager()
    for index in range(manager.tableViewCount):
        manager.tableWidget(index).tableView().resizeColumnsToContents()


def showChart(chart: slicer.vtkMRMLPlotChartNode | None) -> None:
    manager = slicer.app.layoutManager()
    for index in range(manager.plotViewCount):
        if (node := manager.plotWidget(index).mrmlPlotViewNode()).GetLayoutName() == LESION_VIEWS:
            node.SetPlotChartNodeID(chart and chart.GetID())


def _usersLayout() -> int:
    return int(layoutNode().GetAttribute(_RETURN_ATTRIBUTE) or 0) or _FOUR_UP


def _viewpoint() -> views.Viewpoint | None:
    """That of the main view, unless the views are not in the fixed image's space."""
    visible = [] if isFollowingLesion() else sliceviews.visibleViews()
    return views.Viewpoint.of(visible[0].mrmlSliceNode()) if visible else None


def _fillStudies(studies: list[slicer.vtkMRMLVolumeNode]) -> list[slicer.qMRMLSliceWidget]:
    found = [slicer.app.layoutManager().sliceWidget(name) for name in views.STUDY_VIEWS[: len(studies)]]
    for view, volume in zip(found, studies):
        views.setLayers(view.mrmlSliceCompositeNode(), volume, None, 0)
    return found


def _setLayout(number: int) -> bool:
    """Whether it was another before."""
    if current() == number:
        return False
    registerLayouts()
    if current() not in OWN_LAYOUTS:
        layoutNode().SetAttribute(_RETURN_ATTRIBUTE, str(current()))
    slicer.app.layoutManager().setLayout(number)
    if number in OWN_LAYOUTS:
        _makeRoom()
    # The views have to know their new size before anything is fitted into them.
    for _pass in range(_LAYOUT_PASSES):
        slicer.app.processEvents(qt.QEventLoop.ExcludeUserInputEvents)
    for view in sliceviews.visibleViews():
        if view.sliceViewName in views.STUDY_VIEWS:
            view.sliceController().sliceOffsetSlider().spinBoxVisible = view.width > _ROOMY_VIEW_PIXELS
    return True


def _makeRoom() -> None:
    """Three slice views' bars are together wider than a laptop's screen, and would push the window beyond it."""
    manager = slicer.app.layoutManager()
    for view in sliceviews.visibleViews():
        view.minimumWidth = _NARROWEST_VIEW_PIXELS
    for table in map(manager.tableWidget, range(manager.tableViewCount)):
        if table.mrmlTableViewNode().GetLayoutName() == LESION_VIEWS:
            table.tableController().hide()
            table.tableView().verticalHeader().hide()
    for plot in map(manager.plotWidget, range(manager.plotViewCount)):
        if plot.mrmlPlotViewNode().GetLayoutName() == LESION_VIEWS:
            plot.plotController().hide()
