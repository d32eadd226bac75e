"""Arranging Slicer's views for a result."""

import qt
import slicer
from slicer.i18n import tr as _

from CascadeWarpLib.scene import images, views
from CascadeWarpLib.scene.results import Result

_Layouts = slicer.vtkMRMLLayoutNode
_SIDE_BY_SIDE, _FILM_AND_TABLE, _VOLUME_AND_TABLE = 7341, 7342, 7343
_OWN_LAYOUTS = (_SIDE_BY_SIDE, _FILM_AND_TABLE, _VOLUME_AND_TABLE)
_BEFORE, _AFTER = "CascadeWarpBefore", "CascadeWarpAfter"
_OWN_VIEW_GROUP = 734  # so that linking the two leaves all other views alone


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
    before, after = (
        _sliceView(name, orientation="Coronal", viewlabel=label, viewcolor="#B8C4D0", viewgroup=_OWN_VIEW_GROUP)
        for name, label in ((_BEFORE, _("Before")), (_AFTER, _("After")))
    )
    table = '<item splitSize="400"><view class="vtkMRMLTableViewNode" singletontag="TableView1"/></item>'
    withTable = f'<layout type="vertical" split="true"><item splitSize="600">{{}}</item>{table}</layout>'
    node = slicer.app.layoutManager().layoutLogic().GetLayoutNode()
    for number, description in (
        (_SIDE_BY_SIDE, _row(before, after)),
        (_FILM_AND_TABLE, withTable.format(_row(red))),
        (_VOLUME_AND_TABLE, withTable.format(_row(red, green, yellow))),
    ):
        if not node.IsLayoutDescription(number):
            node.AddLayoutDescription(number, description)


def showImage(volume: slicer.vtkMRMLVolumeNode) -> None:
    """Fits a radiograph into one view that faces it, and a volume into three."""
    manager = slicer.app.layoutManager()
    if manager is None:
        return
    singleView = _Layouts.SlicerLayoutOneUpRedSliceView
    if images.dimensionOf(volume) == 2:
        _setLayout(singleView)
        views.faceImage(manager.sliceWidget("Red").mrmlSliceNode(), volume)
    elif manager.layout in (singleView, _Layouts.SlicerLayoutOneUp3DView, *_OWN_LAYOUTS):
        _setLayout(_Layouts.SlicerLayoutFourUpView)
        manager.sliceWidget("Red").mrmlSliceNode().SetOrientationToDefault()
    _fit(*manager.sliceViewNames())


def leaveOwnLayout() -> None:
    """Without a result, they hold an empty table or empty views."""
    manager = slicer.app.layoutManager()
    if manager is not None and manager.layout in _OWN_LAYOUTS:
        manager.setLayout(_Layouts.SlicerLayoutFourUpView)


def isSideBySide() -> bool:
    return slicer.app.layoutManager() is not None and slicer.app.layoutManager().layout == _SIDE_BY_SIDE


def showSideBySide(result: Result) -> None:
    """The moving image over the fixed one on the left and the warped image on the right, in linked views."""
    manager = _setLayout(_SIDE_BY_SIDE)
    views.show(result, views.View.BLEND)
    for name, front in ((_BEFORE, result.displayable("moving")), (_AFTER, result.warped)):
        widget = manager.sliceWidget(name)
        layers = widget.mrmlSliceCompositeNode()
        views.setLayers(layers, result.displayable("fixed"), front, 0.5)
        layers.SetLinkedControl(True)
        layers.SetHotLinkedControl(True)
        if images.dimensionOf(result.warped) == 2:
            views.faceImage(widget.mrmlSliceNode(), result.warped)
        else:
            widget.mrmlSliceNode().SetOrientationToDefault()
    _fit(_BEFORE, _AFTER)


def showTable(table: slicer.vtkMRMLTableNode, dimension: int) -> None:
    manager = _setLayout(_FILM_AND_TABLE if dimension == 2 else _VOLUME_AND_TABLE)
    slicer.app.applicationLogic().GetSelectionNode().SetActiveTableID(table.GetID())
    slicer.app.applicationLogic().PropagateTableSelection()
    for index in range(manager.tableViewCount):
        manager.tableWidget(index).tableView().resizeColumnsToContents()
    _fit(*manager.sliceViewNames())


def _setLayout(number: int) -> slicer.qSlicerLayoutManager:
    registerLayouts()
    slicer.app.layoutManager().setLayout(number)
    # The views have to know their new size before anything is fitted into them.
    slicer.app.processEvents(qt.QEventLoop.ExcludeUserInputEvents)
    return slicer.app.layoutManager()


def _fit(*names: str) -> None:
    for name in names:
        sliceLogic = slicer.app.layoutManager().sliceWidget(name).sliceLogic()
        sliceLogic.FitSliceToBackground()
        sliceLogic.SnapSliceOffsetToIJK()


def _sliceView(name: str, **properties: object) -> str:
    listed = "".join(f'<property name="{key}" action="default">{value}</property>' for key, value in properties.items())
    return f'<item><view class="vtkMRMLSliceNode" singletontag="{name}">{listed}</view></item>'


def _row(*items: str) -> str:
    return f'<layout type="horizontal">{"".join(items)}</layout>'
