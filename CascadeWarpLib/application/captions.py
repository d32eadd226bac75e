"""Text within a slice view."""

import slicer
import vtk

_captions: dict[str, vtk.vtkTextActor] = {}


def setCaption(viewName: str, text: str) -> None:
    """Writes at the top of a view, where it is also in a saved picture."""
    if (widget := slicer.app.layoutManager().sliceWidget(viewName)) is None:
        return
    renderer = widget.sliceView().renderWindow().GetRenderers().GetFirstRenderer()
    actor = _captions.setdefault(viewName, vtk.vtkTextActor())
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
