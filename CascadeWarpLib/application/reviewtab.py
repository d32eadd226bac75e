"""The Review tab: what is laid over the fixed image, and how the views are arranged."""

import qt
import slicer
from slicer.i18n import tr as _

from cascadewarp import InputError
from CascadeWarpLib.application import layouts, summary
from CascadeWarpLib.application.captions import setCaption
from CascadeWarpLib.application.desk import Desk
from CascadeWarpLib.scene import choosing, review, views
from CascadeWarpLib.scene.links import Links
from CascadeWarpLib.scene.results import Result
from CascadeWarpLib.scene.views import View

_FLICKER_MILLISECONDS = 500
_VIEWS = {
    View.JACOBIAN: (
        _("Jacobian"),
        _("Show in color where the moving image is larger or smaller than the fixed image."),
    ),
    View.SUBTRACTION: (_("Subtraction"), _("Show the fixed image minus the warped one. Not across modalities.")),
    View.FUSION: (_("Fusion"), _("Show the warped image, or the PET, in color over the other image.")),
    View.BLEND: (_("Blend"), _("Show the warped image over the fixed image.")),
    View.CHECKERBOARD: (_("Checkerboard"), _("Show tiles of the fixed and the warped image in turn.")),
}


class ReviewTab:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._ui = desk, desk.ui
        self._view: View | None = None  # the user's last choice
        self._shown: Result | None = None
        self._links: Links | None = None
        self._linked: list[object] = []
        self._flicker = qt.QTimer(desk.ui.tabs)
        self._flicker.timeout.connect(self._onFlickerStep)

        form, on = desk.addTab(_("Review"), "captionLabel"), desk.onResult
        self._viewButtons = {
            view: form.button(f"{view.name.lower()}Button", text, toolTip, on(self.showView, view), checkable=True)
            for view, (text, toolTip) in _VIEWS.items()
        }
        toggles = [
            form.button(name, text, toolTip, on(action), checkable=True)
            for name, text, toolTip, action in (
                ("flickerButton", _("Flicker"), _("Show the fixed and the warped image in turn (K)."), self.flicker),
                (
                    "readingButton",
                    _("Reading"),
                    _("Fixed image, warped image and subtraction side by side, linked."),
                    self.toggleReading,
                ),
                (
                    "compareButton",
                    _("All priors"),
                    _("The fixed image beside every image that is registered to it, linked."),
                    self._onCompare,
                ),
                (
                    "sideBySideButton",
                    _("Before, after"),
                    _("The images before and after registration, linked."),
                    self._onSideBySide,
                ),
                ("gridButton", _("Grid"), _("Draw a regular grid as the local deformation bends it."), self._onGrid),
            )
        ]
        buttons = [*self._viewButtons.values(), *toggles]
        for first in (6, 0, 3):
            form.row(*buttons[first : first + 3])
        opacity = form.add("opacity", qt.QSlider(qt.Qt.Horizontal), _("Opacity of what is over the fixed image."))
        opacity.maximum = 100
        opacity.connect("valueChanged(int)", lambda percent: views.setOpacity(slicer.mrmlScene, percent / 100))
        toolTip = _("Save the views as they are on screen.")
        form.row(opacity, buttons[9], form.button("pictureButton", _("Save picture"), toolTip, on(self._onPicture)))

    def update(self) -> None:
        ui, result = self._ui, self._desk.result
        if result != self._shown:
            self._shown = result
            review.hideGrids(slicer.mrmlScene)
        self._updateLinks(result)
        shown = None if layouts.isComparing() or layouts.isFollowingLesion() else self.shownView()
        if shown is not View.BLEND:
            self._flicker.stop()
        if result is None:
            return
        ui.flickerButton.checked = self._flicker.isActive()
        for view, button in self._viewButtons.items():
            button.enabled = view.suits(result) and (self._desk.isIdle or not view.lacks(result))
            button.checked = view is shown and not ui.flickerButton.checked
        ui.readingButton.checked, ui.compareButton.checked = layouts.isReading(), layouts.isComparing()
        ui.sideBySideButton.checked = layouts.current() == layouts.SIDE_BY_SIDE
        ui.gridButton.enabled, ui.gridButton.checked = not result.transform.IsLinear(), review.hasGrid(result)
        ui.opacity.enabled = shown is not None
        if ui.flickerButton.checked:
            ui.captionLabel.text = _("The fixed and the warped image in turn. What jumps is not aligned.")
        else:
            ui.captionLabel.text = summary.describeView(shown, result, self._desk.logic.dimension) if shown else ""
        if layouts.isReading() or ui.sideBySideButton.checked:
            self._updateCaptions(result, shown)
        if (layers := _reviewLayers()) is not None:
            wasBlocked = ui.opacity.blockSignals(True)
            ui.opacity.value = round(100 * layers.GetForegroundOpacity())
            ui.opacity.blockSignals(wasBlocked)

    def shownView(self) -> View | None:
        result, layers = self._desk.result, _reviewLayers()
        return views.shownView(result, layers) if result is not None and layers is not None else None

    def showNew(self, result: Result) -> None:
        """A result that has just arrived, or has got more of its images."""
        view = self._view if layouts.isReading() and not result.failed else None
        view = view if view is not None and view.suits(result) else views.firstView(result)
        fit = not layouts.isOnScreen(result.displayable("fixed"))
        review.prepare(result, view)
        views.show(result, view)
        layouts.showImage(result.displayable("fixed"), fit)
        layouts.placeMovingView(result)

    def showChosen(self, result: Result) -> None:
        """Another result, in the same way as the last."""
        if layouts.isComparing() and layouts.isOnScreen(result.displayable("fixed")):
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
        self._openLinked(layouts.READING, result, view if view is View.ERROR else usual)

    def display(self, view: View, result: Result, opacity: float | None = None) -> None:
        """As `showView`, with the images that there are."""
        if layouts.isComparing() or layouts.isFollowingLesion():
            layouts.showLinked(layouts.READING, result.fixed, lambda: views.show(result, view))
        elsewhere = not layouts.isOnScreen(result.displayable("fixed"), result.warped, *self._warpedOf(result))
        fit = elsewhere and not layouts.isOnScreen(*choosing.seriesBeside(result.fixed))
        review.prepare(result, view)
        views.show(result, view, opacity)
        if elsewhere:
            layouts.showImage(result.displayable("fixed"), fit)
        layouts.placeMovingView(result)

    def _openLinked(self, layout: int, result: Result, view: View) -> None:
        if not layouts.isOnScreen(result.displayable("fixed"), result.warped):
            self.display(view, result, None)
        layouts.showLinked(layout, result.fixed, lambda: views.show(result, view))
        self.showView(view, result)

    def _leaveLinked(self, result: Result) -> None:
        layouts.leaveOwnLayout()
        layouts.showImage(result.displayable("fixed"), fit=False)

    def _onSideBySide(self, result: Result) -> None:
        if layouts.current() == layouts.SIDE_BY_SIDE:
            self._leaveLinked(result)
        else:
            self._openLinked(layouts.SIDE_BY_SIDE, result, View.BLEND)

    def _onCompare(self, result: Result) -> None:
        if layouts.isComparing():
            self._leaveLinked(result)
        else:
            self.stopFlicker()
            layouts.showStudies(result.displayable("fixed"), self._comparable(result))

    def _onFlickerStep(self) -> None:
        views.setOpacity(slicer.mrmlScene, float(self._ui.opacity.value < 50))

    def _onGrid(self, result: Result) -> None:
        if review.hasGrid(result):
            review.hideGrids(slicer.mrmlScene)
        else:
            review.showGrid(result)

    def _onPicture(self, _result: Result) -> None:
        picture = layouts.picture()
        if path := self._desk.askForFile(_("Save picture"), "picture.png", "*.png"):
            path = path if path.lower().endswith(".png") else path + ".png"
            if not picture.save(path):
                raise InputError(_("{path} cannot be written; choose another folder.").format(path=path))
            self._desk.say(_("Saved the picture as {path}.").format(path=path))

    def _updateCaptions(self, result: Result, shown: View | None) -> None:
        for name, text in (
            (views.CURRENT, result.fixed.GetName()),
            (views.PRIOR, result.caption + ("\n" + _("not registered") if result.failed else "")),
            (views.REVIEW, _VIEWS[shown][0] if shown in _VIEWS else _("Error map") if shown else ""),
            (views.BEFORE, _("Before")),
            (views.AFTER, _("After")),
        ):
            setCaption(name, text)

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
    visible = [view.mrmlSliceCompositeNode() for view in layouts.visibleViews()]
    return next((layers for layers in visible if layers in candidates), next(iter(candidates), None))
