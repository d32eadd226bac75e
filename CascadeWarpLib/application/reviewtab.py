"""The Review tab: the buttons for what is laid over the fixed image, and for how the views are arranged."""

import qt
import slicer
from slicer.i18n import tr as _

from cascadewarp import InputError
from CascadeWarpLib.application import arrangements, layouts, sliceviews, summary
from CascadeWarpLib.application.desk import Desk
from CascadeWarpLib.application.viewer import Viewer
from CascadeWarpLib.scene import review, views
from CascadeWarpLib.scene.results import Result
from CascadeWarpLib.scene.views import View

_TOOL_TIPS = {
    View.JACOBIAN: _("Show in color where the moving image is larger or smaller than the fixed image."),
    View.SUBTRACTION: _("Show the fixed image minus the warped one. Not across modalities."),
    View.FUSION: _("Show the warped image, or the PET, in color over the other image."),
    View.BLEND: _("Show the warped image over the fixed image."),
    View.CHECKERBOARD: _("Show tiles of the fixed and the warped image in turn."),
}


class ReviewTab:
    def __init__(self, desk: Desk, viewer: Viewer) -> None:
        self._desk, self._ui, self._viewer = desk, desk.ui, viewer
        form, on = desk.addTab(_("Review"), "captionLabel"), desk.onResult
        self._viewButtons = {
            view: form.button(
                f"{view.name.lower()}Button", view.title, toolTip, on(viewer.showView, view), checkable=True
            )
            for view, toolTip in _TOOL_TIPS.items()
        }
        toggles = [
            form.button(name, text, toolTip, on(action), checkable=True)
            for name, text, toolTip, action in (
                ("flickerButton", _("Flicker"), _("Show the fixed and the warped image in turn (K)."), viewer.flicker),
                (
                    "readingButton",
                    _("Reading"),
                    _("Fixed image, warped image and subtraction side by side, linked."),
                    viewer.toggleReading,
                ),
                (
                    "compareButton",
                    _("All priors"),
                    _("The fixed image beside every image that is registered to it, linked."),
                    viewer.toggleComparing,
                ),
                (
                    "sideBySideButton",
                    _("Before, after"),
                    _("The images before and after registration, linked."),
                    viewer.toggleSideBySide,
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
        ui, result, shown = self._ui, self._desk.result, self._viewer.visibleView
        if result is None:
            return
        ui.flickerButton.checked = self._viewer.isFlickering
        for view, button in self._viewButtons.items():
            button.enabled = view.suits(result) and (self._desk.isIdle or not view.lacks(result))
            button.checked = view is shown and not ui.flickerButton.checked
        ui.readingButton.checked, ui.compareButton.checked = layouts.isReading(), layouts.isComparing()
        ui.sideBySideButton.checked = layouts.current() == arrangements.SIDE_BY_SIDE
        ui.gridButton.enabled, ui.gridButton.checked = not result.transform.IsLinear(), review.hasGrid(result)
        ui.opacity.enabled = shown is not None
        if ui.flickerButton.checked:
            ui.captionLabel.text = _("The fixed and the warped image in turn. What jumps is not aligned.")
        else:
            ui.captionLabel.text = summary.describeView(shown, result, self._desk.logic.dimension) if shown else ""
        wasBlocked = ui.opacity.blockSignals(True)
        ui.opacity.value = round(100 * self._viewer.opacity)
        ui.opacity.blockSignals(wasBlocked)

    def _onGrid(self, result: Result) -> None:
        if review.hasGrid(result):
            review.hideGrids(slicer.mrmlScene)
        else:
            review.showGrid(result)

    def _onPicture(self, _result: Result) -> None:
        picture = sliceviews.picture()
        if path := self._desk.askForFile(_("Save picture"), "picture.png", "*.png"):
            if not picture.save(path, "PNG"):
                raise InputError(_("{path} cannot be written; choose another folder.").format(path=path))
            self._desk.say(_("Saved the picture as {path}.").format(path=path))
