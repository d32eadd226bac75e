"""Text within a slice view."""

import slicer
import vtk

from CascadeWarpLib.application import sliceviews
from CascadeWarpLib.scene.captions import captionOf

_actors: dict[str, vtk.vtkTextActor] = {}


def writtenIn(viewName: str) -> str:
    return _actors[viewName].GetInput() if viewName in _actors else ""


def updateCaptions() -> None:
    """Writes at the top of the views, where it is also in a saved picture."""
    for view in sliceviews.visibleViews():
        if (text := captionOf(view.mrmlSliceCompositeNode())) or writtenIn(view.sliceViewName):
            _write(view, text)


def _write(widget: slicer.qMRMLSliceWidget, text: str) -> None:
    renderer = widget.sliceView().renderWindow().GetRenderers().GetFirstRenderer()
    actor = _actors.setdefault(widget.sliceViewName, vtk.vtkTextActor())
    actor.GetPositionCoordinate().SetCoordinateSystemToNormalizedViewport()
    actor.SetPosition(0.5, 0.99)
    style = actor.GetTextProperty()
    style.SetFontSize(round(14 * widget.devicePixelRatioF()))
    style.SetJustificationToCentered()
    style.SetVerticalJustificationToTop()
    style.SetBackgroundOpacity(0.6)
    actor.SetInput(text)
    renderer.AddViewProp(actor)
    widget.sliceView().scheduleRender()
