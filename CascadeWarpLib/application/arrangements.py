"""The extension's own layouts: their numbers, which saved scenes hold, and their descriptions for Slicer."""

import slicer

from CascadeWarpLib.scene import views

SIDE_BY_SIDE, FILM_AND_TABLE, VOLUME_AND_TABLE, READING, READING_AND_TABLE = range(7341, 7346)
STUDIES, LESION = 7350, 7360  # plus the number of views
OWN_LAYOUTS = range(SIDE_BY_SIDE, LESION + 10)
LINKED_GROUP, UNLINKED_GROUP = 734, 735  # so that linking leaves all other views alone
LESION_VIEWS = "CascadeWarpLesion"  # the name of its table view and of its plot view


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
        _row(f'<item><view class="vtkMRMLTableViewNode" singletontag="{LESION_VIEWS}"/></item>'),
        _row(f'<item><view class="vtkMRMLPlotViewNode" singletontag="{LESION_VIEWS}"/></item>'),
        420,
    )
    descriptions = {
        SIDE_BY_SIDE: _row(_ownView(views.BEFORE, "1"), _ownView(views.AFTER, "2")),
        FILM_AND_TABLE: _above(_row(red), _row(table)),
        VOLUME_AND_TABLE: _above(_row(red, green, yellow), _row(table)),
        READING: reading,
        READING_AND_TABLE: _above(reading, _row(table)),
    }
    studies = [_ownView(name, str(number)) for number, name in enumerate(views.STUDY_VIEWS, 1)]
    for count in range(1, len(studies) + 1):
        half = (count + 1) // 2
        twoRows = _above(_row(*studies[:half]), _row(*studies[half:count]), 500)
        descriptions[STUDIES + count] = _row(*studies[:count]) if count < 4 else twoRows
        descriptions[LESION + count] = _above(_row(*studies[:count]), figures, 520)
    node = layoutNode()
    for number, description in descriptions.items():
        if not node.IsLayoutDescription(number):
            node.AddLayoutDescription(number, description)


def layoutNode() -> slicer.vtkMRMLLayoutNode:
    return slicer.app.layoutManager().layoutLogic().GetLayoutNode()


def _ownView(name: str, label: str) -> str:
    return _sliceView(name, orientation="Axial", viewlabel=label, viewcolor="#B8C4D0", viewgroup=LINKED_GROUP)


def _sliceView(name: str, **properties: object) -> str:
    listed = "".join(f'<property name="{key}" action="default">{value}</property>' for key, value in properties.items())
    return f'<item><view class="vtkMRMLSliceNode" singletontag="{name}">{listed}</view></item>'


def _row(*items: str) -> str:
    return f'<layout type="horizontal">{"".join(items)}</layout>'


def _above(top: str, bottom: str, share: int = 600) -> str:
    """`share` is the top's, of 1000."""
    items = f'<item splitSize="{share}">{top}</item><item splitSize="{1000 - share}">{bottom}</item>'
    return f'<layout type="vertical" split="true">{items}</layout>'
