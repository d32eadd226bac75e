"""Arranging Slicer's views. A change of layout takes the user's slice and zoom along."""

from collections.abc import Callable, Iterable

import qt
import slicer

from CascadeWarpLib.application.captions import setCaption
from CascadeWarpLib.scene import images, views
from CascadeWarpLib.scene.results import Result

SIDE_BY_SIDE, _FILM_AND_TABLE, _VOLUME_AND_TABLE, READING, _READING_AND_TABLE = range(7341, 7346)
_STUDIES, _LESION = 7350, 7360  # plus the number of views
_OWN_LAYOUTS = range(SIDE_BY_SIDE, _LESION + 10)
_LINKED_GROUP, _UNLINKED_GROUP = 734, 735  # so that linking leaves all other views alone
_FOUR_UP, _ONE_UP = (
    slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView,
    slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView,
)
_LESION_VIEWS = "CascadeWarpLesion"  # the name of its table view and of its plot view
_NARROWEST_VIEW_PIXELS, _ROOMY_VIEW_PIXELS = 60, 320
_LAYOUT_PASSES = 4  # Qt resizes one level of nested widgets in each
_RETURN_ATTRIBUTE = "CascadeWarp.UsersLayout"


def registerLayouts() -> None:
    """As the module loads, because a saved scene may use one."""
    if slicer.app.layoutManager() is None:
        return
    red, green, yellow = (
        _sliceView(name, orientation=orientation, viewlabel=name[0], viewcolor=color)
        for name, orientation, color in (
            ("Red", "Axial", "#F34A33"),
            ("Green", "Coronal", "#6EB04B"),
            ("Yellow", "Sagittal", "#EDD54C"),
        )
    )
    reading = _row(*map(_ownView, views.READING_VIEWS, "123"))
    table = '<item><view class="vtkMRMLTableViewNode" singletontag="TableView1"/></item>'
    figures = _above(
        _row(f'<item><view class="vtkMRMLTableViewNode" singletontag="{_LESION_VIEWS}"/></item>'),
        _row(f'<item><view class="vtkMRMLPlotViewNode" singletontag="{_LESION_VIEWS}"/></item>'),
        420,
    )
    descriptions = {
        SIDE_BY_SIDE: _row(_ownView(views.BEFORE, "1"), _ownView(views.AFTER, "2")),
        _FILM_AND_TABLE: _above(_row(red), _row(table)),
        _VOLUME_AND_TABLE: _above(_row(red, green, yellow), _row(table)),
        READING: reading,
        _READING_AND_TABLE: _above(reading, _row(table)),
    }
    studies = [_ownView(name, str(number)) for number, name in enumerate(views.STUDY_VIEWS, 1)]
    for count in range(1, len(studies) + 1):
        half = (count + 1) // 2
        twoRows = _above(_row(*studies[:half]), _row(*studies[half:count]), 500)
        descriptions[_STUDIES + count] = _row(*studies[:count]) if count < 4 else twoRows
        descriptions[_LESION + count] = _above(_row(*studies[:count]), figures, 520)
    node = _layoutNode()
    for number, description in descriptions.items():
        if not node.IsLayoutDescription(number):
            node.AddLayoutDescription(number, description)


def current() -> int:
    return slicer.app.layoutManager().layout if slicer.app.layoutManager() is not None else 0


def isReading() -> bool:
    return current() in (READING, _READING_AND_TABLE)


def isComparing() -> bool:
    return _STUDIES < current() < _LESION


def isFollowingLesion() -> bool:
    return _LESION < current() < _OWN_LAYOUTS.stop


def visibleViews() -> list[slicer.qMRMLSliceWidget]:
    """The main one first."""
    manager = slicer.app.layoutManager()
    widgets = [] if manager is None else map(manager.sliceWidget, manager.sliceViewNames())
    visible = [widget for widget in widgets if widget.mrmlSliceNode().IsMappedInLayout()]
    return sorted(visible, key=lambda widget: widget.sliceViewName not in ("Red", views.CURRENT))


def isOnScreen(*volumes: slicer.vtkMRMLVolumeNode | None) -> bool:
    """Whether one of them is the background of a view that can be seen."""
    shown = {view.mrmlSliceCompositeNode().GetNodeReference("backgroundVolume") for view in visibleViews()}
    return bool(shown & set(filter(None, volumes)))


def showImage(volume: slicer.vtkMRMLVolumeNode, fit: bool = True) -> None:
    """Gives a radiograph one view that faces it, and a volume three, unless the layout suits it already."""
    if slicer.app.layoutManager() is None:
        return
    if isComparing() or isFollowingLesion():
        leaveOwnLayout()
    isFilm = images.dimensionOf(volume) == 2
    if isFilm and current() not in (_ONE_UP, SIDE_BY_SIDE, _FILM_AND_TABLE) and not isReading():
        fit = _setLayout(_ONE_UP)
    elif not isFilm and (not visibleViews() or (fit and current() in (_ONE_UP, _FILM_AND_TABLE))):
        fit = _setLayout(_FOUR_UP)
        slicer.app.layoutManager().sliceWidget("Red").mrmlSliceNode().SetOrientationToDefault()
    # Slicer's own views also where they are hidden, for the user's return to them.
    ordinary = map(slicer.app.layoutManager().sliceWidget, ["Red"] if isFilm else ["Red", "Green", "Yellow"])
    for view in [*visibleViews(), *(filter(None, ordinary) if current() in _OWN_LAYOUTS else ())]:
        isTurned = isFilm and not views.isFacing(view.mrmlSliceNode(), volume)
        if isTurned:
            views.faceImage(view.mrmlSliceNode(), volume)
        if fit or isTurned:
            _fit(view, volume)


def leaveOwnLayout() -> None:
    """Back to the user's layout, at the slice that they had come to."""
    if current() not in _OWN_LAYOUTS:
        return
    viewpoint = _viewpoint()
    _setLayout(_usersLayout())
    if viewpoint is not None:
        for view in visibleViews():
            viewpoint.applySlice(view.mrmlSliceNode())


def resetLayout() -> None:
    """As `leaveOwnLayout`, for a scene that is about to close."""
    if current() in _OWN_LAYOUTS:
        slicer.app.layoutManager().setLayout(_usersLayout())


def showLinked(number: int, fixed: slicer.vtkMRMLVolumeNode, fill: Callable[[], object]) -> None:
    """Opens a layout of linked views where the main view is. `fill` gives them their layers."""
    viewpoint = _viewpoint()
    _setLayout(number)
    for view in visibleViews():
        _link(view, False)  # or each would pass on what its slider makes of a new volume
    fill()
    for view in visibleViews():
        if viewpoint is None:
            _fit(view, fixed)
        else:
            viewpoint.within(fixed).apply(view.mrmlSliceNode())
    for view in visibleViews():
        _link(view, True)


def showStudies(fixed: slicer.vtkMRMLVolumeNode, results: list[Result]) -> None:
    """The fixed image and the warped ones, as many as there are views."""
    studies = [(fixed, fixed.GetName()), *((each.warped, each.caption) for each in results)][: len(views.STUDY_VIEWS)]
    showLinked(_STUDIES + len(studies), fixed, lambda: _fillStudies(studies))


def showLesion(studies: list[tuple[slicer.vtkMRMLVolumeNode, str]]) -> list[slicer.qMRMLSliceWidget]:
    """Views that are not linked, for (volume, label) pairs, over a table and a plot."""
    _setLayout(_LESION + len(studies))
    found = _fillStudies(studies)
    for view in found:
        _link(view, False)
    return found


def placeMovingView(result: Result) -> None:
    """After a failure the reading layout shows the moving image where it lies, and so cannot link it."""
    if not isReading():
        return
    fixedView, movingView = map(slicer.app.layoutManager().sliceWidget, (views.CURRENT, views.PRIOR))
    if result.failed != (movingView.mrmlSliceNode().GetViewGroup() == _UNLINKED_GROUP):
        _link(movingView, not result.failed)
        views.Viewpoint.of(fixedView.mrmlSliceNode()).apply(movingView.mrmlSliceNode())
        if result.failed and result.moving is not None:
            if images.dimensionOf(result.moving) == 2:
                views.faceImage(movingView.mrmlSliceNode(), result.moving)
            _fit(movingView, result.moving)


def showTable(table: slicer.vtkMRMLTableNode, dimension: int) -> None:
    if isReading():
        _setLayout(_READING_AND_TABLE)
    elif not isFollowingLesion():
        _setLayout(_FILM_AND_TABLE if dimension == 2 else _VOLUME_AND_TABLE)
    slicer.app.applicationLogic().GetSelectionNode().SetActiveTableID(table.GetID())
    slicer.app.applicationLogic().PropagateTableSelection()
    manager = slicer.app.layoutManager()
    for index in range(manager.tableViewCount):
        manager.tableWidget(index).tableView().resizeColumnsToContents()


def showChart(chart: slicer.vtkMRMLPlotChartNode | None) -> None:
    manager = slicer.app.layoutManager()
    for index in range(manager.plotViewCount):
        if (node := manager.plotWidget(index).mrmlPlotViewNode()).GetLayoutName() == _LESION_VIEWS:
            node.SetPlotChartNodeID(chart and chart.GetID())


def zoomOn(view: slicer.qMRMLSliceWidget, pointWorld: list[float] | None, fieldMm: float) -> None:
    """An axial slice round a point, or without one the whole image."""
    node = view.mrmlSliceNode()
    node.SetOrientationToAxial()
    _fit(view, view.mrmlSliceCompositeNode().GetNodeReference("backgroundVolume"))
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


def _usersLayout() -> int:
    return int(_layoutNode().GetAttribute(_RETURN_ATTRIBUTE) or 0) or _FOUR_UP


def _viewpoint() -> views.Viewpoint | None:
    """That of the main view, unless the views are not in the fixed image's space."""
    visible = [] if isFollowingLesion() else visibleViews()
    return views.Viewpoint.of(visible[0].mrmlSliceNode()) if visible else None


def _fillStudies(studies: list[tuple[slicer.vtkMRMLVolumeNode, str]]) -> list[slicer.qMRMLSliceWidget]:
    found = [slicer.app.layoutManager().sliceWidget(name) for name in views.STUDY_VIEWS[: len(studies)]]
    for view, (volume, label) in zip(found, studies):
        views.setLayers(view.mrmlSliceCompositeNode(), volume, None, 0)
        setCaption(view.sliceViewName, label)
    return found


def _link(view: slicer.qMRMLSliceWidget, isLinked: bool) -> None:
    view.mrmlSliceNode().SetViewGroup(_LINKED_GROUP if isLinked else _UNLINKED_GROUP)
    view.mrmlSliceCompositeNode().SetLinkedControl(isLinked)
    view.mrmlSliceCompositeNode().SetHotLinkedControl(isLinked)


def _setLayout(number: int) -> bool:
    """Whether it was another before."""
    if current() == number:
        return False
    registerLayouts()
    if current() not in _OWN_LAYOUTS:
        _layoutNode().SetAttribute(_RETURN_ATTRIBUTE, str(current()))
    slicer.app.layoutManager().setLayout(number)
    if number in _OWN_LAYOUTS:
        _makeRoom()
    # The views have to know their new size before anything is fitted into them.
    for _pass in range(_LAYOUT_PASSES):
        slicer.app.processEvents(qt.QEventLoop.ExcludeUserInputEvents)
    for view in visibleViews():
        if view.sliceViewName in views.STUDY_VIEWS:
            view.sliceController().sliceOffsetSlider().spinBoxVisible = view.width > _ROOMY_VIEW_PIXELS
    return True


def _makeRoom() -> None:
    """Three slice views' bars are together wider than a laptop's screen, and would push the window beyond it."""
    manager = slicer.app.layoutManager()
    for view in visibleViews():
        view.minimumWidth = _NARROWEST_VIEW_PIXELS
    for table in map(manager.tableWidget, range(manager.tableViewCount)):
        if table.mrmlTableViewNode().GetLayoutName() == _LESION_VIEWS:
            table.tableController().hide()
            table.tableView().verticalHeader().hide()
    for plot in map(manager.plotWidget, range(manager.plotViewCount)):
        if plot.mrmlPlotViewNode().GetLayoutName() == _LESION_VIEWS:
            plot.plotController().hide()


def _fit(view: slicer.qMRMLSliceWidget, volume: slicer.vtkMRMLVolumeNode) -> None:
    view.sliceLogic().FitSliceToVolume(volume, *view.mrmlSliceNode().GetDimensions()[:2])
    view.sliceLogic().SnapSliceOffsetToIJK()


def _layoutNode() -> slicer.vtkMRMLLayoutNode:
    return slicer.app.layoutManager().layoutLogic().GetLayoutNode()


def _ownView(name: str, label: str) -> str:
    return _sliceView(name, orientation="Axial", viewlabel=label, viewcolor="#B8C4D0", viewgroup=_LINKED_GROUP)


def _sliceView(name: str, **properties: object) -> str:
    listed = "".join(f'<property name="{key}" action="default">{value}</property>' for key, value in properties.items())
    return f'<item><view class="vtkMRMLSliceNode" singletontag="{name}">{listed}</view></item>'


def _row(*items: str) -> str:
    return f'<layout type="horizontal">{"".join(items)}</layout>'


def _above(top: str, bottom: str, share: int = 600) -> str:
    """`share` is the top's, of 1000."""
    items = f'<item splitSize="{share}">{top}</item><item splitSize="{1000 - share}">{bottom}</item>'
    return f'<layout type="vertical" split="true">{items}</layout>'
