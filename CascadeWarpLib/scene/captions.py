"""What to write in the extension's own views. It is read from what they show, so that it cannot name another image."""

import slicer

from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.scene import lesions, views
from CascadeWarpLib.scene.results import allResults

_UNCHANGING = {views.BEFORE: _("Before"), views.AFTER: _("After")}


def captionOf(layers: slicer.vtkMRMLSliceCompositeNode) -> str:
    """Empty for any other view."""
    name, volume = layers.GetLayoutName(), layers.GetNodeReference("backgroundVolume")
    if volume is None or name not in (*views.READING_VIEWS, *views.STUDY_VIEWS):
        return _UNCHANGING.get(name, "")
    results = allResults(layers.GetScene())
    if name == views.REVIEW:
        return next((view.title for result in results if (view := views.shownView(result, layers))), "")
    if (lesion := lesions.followedLesion(layers.GetScene())) is not None:
        for number, viewName in zip(lesions.shownScans(lesion), views.STUDY_VIEWS):
            if viewName == name and lesion.scan(number) is volume:
                return lesion.stored["scans"][number]["caption"]
    for result in results:
        if volume is result.fixedGray and result.fixed is not None:
            return result.fixed.GetName()
        if result.failed and volume in (result.warped, result.displayable("moving") if name == views.PRIOR else None):
            return result.caption + "\n" + _("not registered")
        if volume is result.warped:
            return _("{caption}, warped").format(caption=result.caption)
    return volume.GetName()
