"""Putting the chosen result in the views: which of its pictures, in which layout, and the flicker."""

import qt
import slicer

from CascadeWarpLib.application import arrangements, layouts, sliceviews
from CascadeWarpLib.application.captions import updateCaptions
from CascadeWarpLib.application.desk import Desk
from CascadeWarpLib.scene import choosing, review, views
from CascadeWarpLib.scene.links import Links
from CascadeWarpLib.scene.results import Result
from CascadeWarpLib.scene.views import View

_FLICKER_MILLISECONDS = 500


class Viewer:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._view: View | None = None  # the user's last choice
        self._shown: Result | None = None
        self._links: Links | None = None
        self._linked: list[object] = []
        self._flicker = qt.QTimer(desk.ui.tabs)
        self._flicker.timeout.connect(self._onFlickerStep)

    @property
    def isFlickering(self) -> bool:
        return self._flicker.isActive()

    @property
    def opacity(self) -> float:
        layers = _reviewLayers()
        return 0 if layers is None else layers.GetForegroundOpacity()

    @property
    def visibleView(self) -> View | None:
        """The `shownView`, unless the layout has no place for one."""
        return None if layouts.isComparing() or layouts.isFollowingLesion() else self.shownView()

    def update(self) -> None:
        if (result := self._desk.result) != self._shown:
            self._shown = result
            review.hideGrids(slicer.mrmlScene)
        self._updateLinks(result)
        if self.visibleView is not View.BLEND:
            self._flicker.stop()
        updateCaptions()

    def shownView(self) -> View | None:
        result, layers = self._desk.result, _reviewLayers()
        return views.shownView(result, layers) if result is not None and layers is not None else None

    def showNew(self, result: Result) -> None:
        """A result that has just arrived, or has got more of its images."""
        view = self._view if layouts.isReading() and not result.failed else None
        layouts.showResult(result, view if view is not None and view.suits(result) else views.firstView(result))

    def showChosen(self, result: Result) -> None:
        """Another result, in the same way as the last."""
        if layouts.isComparing() and sliceviews.isOnScreen(result.displayable("fixed")):
            return
        wasFlickering, layers = self._flicker.isActive(), _reviewLayers()
        onScreen = ((views.shownView(each, layers), each) for each in self._listed() if layers is not None)
        last, previous = next((each for each in onScreen if each[0] is not None), (None, result))
        if last is View.FUSION and not View.SUBTRACTION.suits(previous) and View.SUBTRACTION.suits(result):
            last = None  # the fusion only stood in for a subtraction
        if layers is not None and last is not None and last.suits(result) and not result.failed:
            self.showView(last, result, layers.GetForegroundOpacity())
        elif layouts.isReading() and View.SUBTRACTION.suits(result) and not result.failed:
            self.showView(View.SUBTRACTION, result)
        else:
            self.showView(views.firstView(result), result)
        if wasFlickering:
            self._flicker.start(_FLICKER_MILLISECONDS)

    def showView(self, view: View, result: Result, opacity: float | None = None) -> None:
        """Leaves the slice, the zoom and the layout alone, unless the views are on another image."""
        self._flicker.stop()
        self._view = view
        if (lacking := view.lacks(result)) and self._desk.isIdle:
            job = self._desk.logic.analyze(result).addImages(*lacking)
            self._desk.start(job, lambda _result: self.display(view, result, opacity))
        else:
            self.display(view, result, opacity)

    def flicker(self, result: Result) -> None:
        if self._flicker.isActive():
            self.stopFlicker()
            return
        self.showView(View.BLEND, result, 1)
        self._flicker.start(_FLICKER_MILLISECONDS)

    def stopFlicker(self) -> None:
        if self._flicker.isActive():
            self._flicker.stop()
            views.setOpacity(slicer.mrmlScene, 0.5)

    def release(self) -> None:
        self.stopFlicker()
        self._updateLinks(None)

    def toggleReading(self, result: Result, view: View | None = None) -> None:
        if layouts.isReading():
            self._leaveLinked(result)
            return
        usual = View.SUBTRACTION if View.SUBTRACTION.suits(result) else View.FUSION
        self._openLinked(arrangements.READING, result, view if view is View.ERROR else usual)

    def display(self, view: View, result: Result, opacity: float | None = None) -> None:
        """As `showView`, with the images that there are."""
        if layouts.isComparing() or layouts.isFollowingLesion():
            layouts.showLinked(arrangements.READING, result.fixed, lambda: views.show(result, view))
        elsewhere = not sliceviews.isOnScreen(result.displayable("fixed"), result.warped, *self._warpedOf(result))
        fit = elsewhere and not sliceviews.isOnScreen(*choosing.seriesBeside(result.fixed))
        review.prepare(result, view)
        views.show(result, view, opacity)
        if elsewhere:
            layouts.showImage(result.displayable("fixed"), fit)
        layouts.placeMovingView(result)

    def _openLinked(self, layout: int, result: Result, view: View) -> None:
        if not sliceviews.isOnScreen(result.displayable("fixed"), result.warped):
            self.display(view, result, None)
        layouts.showLinked(layout, result.fixed, lambda: views.show(result, view))
        self.showView(view, result)

    def _leaveLinked(self, result: Result) -> None:
        layouts.leaveOwnLayout()
        layouts.showImage(result.displayable("fixed"), fit=False)

    def toggleSideBySide(self, result: Result) -> None:
        if layouts.current() == arrangements.SIDE_BY_SIDE:
            self._leaveLinked(result)
        else:
            self._openLinked(arrangements.SIDE_BY_SIDE, result, View.BLEND)

    def toggleComparing(self, result: Result) -> None:
        if layouts.isComparing():
            self._leaveLinked(result)
        else:
            self.stopFlicker()
            layouts.showStudies(result.displayable("fixed"), self._comparable(result))

    def _onFlickerStep(self) -> None:
        views.setOpacity(slicer.mrmlScene, float(self.opacity < 0.5))

    def _updateLinks(self, result: Result | None) -> None:
        wanted = []
        role = "moving" if layouts.isFollowingLesion() else "warped"
        if result is not None and (layouts.isReading() or layouts.isComparing() or role == "moving"):
            wanted = [result] if layouts.isReading() else self._comparable(result)
        if (volumes := [getattr(each, role) for each in wanted]) != self._linked:
            self._linked = volumes
            if self._links is not None:
                self._links.end()
            self._links = Links(wanted, role) if wanted else None

    def _comparable(self, result: Result) -> list[Result]:
        return [each for each in choosing.usableResults(result.fixed) if each.warped is not None]

    def _listed(self) -> list[Result]:
        return choosing.listedResults(slicer.mrmlScene, self._desk.logic.dimension)

    def _warpedOf(self, result: Result) -> list[slicer.vtkMRMLVolumeNode]:
        return [each.warped for each in self._comparable(result)]


def _reviewLayers() -> slicer.vtkMRMLSliceCompositeNode | None:
    """Those of a view that shows the chosen `View`; one that is on screen, if there is any."""
    candidates = views.reviewLayers(slicer.mrmlScene)
    visible = [view.mrmlSliceCompositeNode() for view in sliceviews.visibleViews()]
    return next((layers for layers in visible if layers in candidates), next(iter(candidates), None))
