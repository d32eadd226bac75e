"""The Carry tab: taking data from one image to the other, and on to other systems."""

from pathlib import Path

import slicer
from slicer.i18n import tr as _

from CascadeWarpLib.application import layouts, sliceviews
from CascadeWarpLib.application.desk import Desk
from CascadeWarpLib.jobs import exchange
from CascadeWarpLib.scene import carried, views
from CascadeWarpLib.scene.results import Result


class CarryTab:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._ui = desk, desk.ui
        form, on = desk.addTab(_("Carry")), desk.onResult
        toolTip = _("A segmentation, label map, volume, model or markups that belongs to one of the two images.")
        form.row(form.selector("carried", toolTip), label=_("Data:"))
        form.row(
            form.button(
                "toFixedButton",
                _("To fixed image"),
                _("Make a copy of data of the moving image on the fixed image."),
                on(self._onCarry, "fixed"),
            ),
            form.button(
                "toMovingButton",
                _("To moving image"),
                _("Make a copy of data of the fixed image on the moving image."),
                on(self._onCarry, "moving"),
            ),
        )
        toolTip = _("Make the transform that puts the fixed image on the moving one, and measure its residual error.")
        form.row(
            form.button(
                "loadButton",
                _("Load RT file"),
                _("Load an RT Structure Set, DICOM SEG or RT Dose of either image."),
                on(self._onLoad),
            ),
            form.button("inverseButton", _("Inverse transform"), toolTip, on(self._onInverse)),
        )
        toolTip = _("Write the warped image, the subtraction, the registration, and the carried contours and doses.")
        form.row(
            form.button("exportButton", _("Export DICOM"), toolTip, on(self._onExport)),
            form.button(
                "fieldButton", _("Save field"), _("Write the transform as a displacement field."), on(self._onField)
            ),
        )
        desk.ui.loadButton.visible = desk.ui.fieldButton.visible = desk.logic.dimension == 3
        self._page = desk.ui.carried.parent()

    def update(self) -> None:
        if (result := self._desk.result) is None:
            return
        self._page.enabled = self._desk.isIdle and not result.failed
        node = self._desk.parameters.carried
        side = node and carried.sideOf(node, result)
        self._ui.toFixedButton.enabled = node is not None and side != "fixed"
        self._ui.toMovingButton.enabled = node is not None and side != "moving"

    def _onCarry(self, to: str, result: Result) -> None:
        source = self._desk.parameters.carried

        def show(copy: slicer.vtkMRMLNode) -> None:
            image = result.displayable(to)
            if to == "moving":  # the linked views are all in the fixed image's space
                layouts.leaveOwnLayout()
            fit = not sliceviews.isOnScreen(image)
            views.showCarried(copy, source, image)
            layouts.showImage(image, fit)
            hidden = not source.IsA("vtkMRMLVolumeNode")
            remarks = _("The original is hidden, and unchanged.") if hidden else "", copy.GetDescription() or ""
            self._sayCreated(copy, " ".join(remarks))

        self._desk.start(self._desk.logic.analyze(result).carry(source, to), show)

    def _onInverse(self, result: Result) -> None:
        job = self._desk.logic.analyze(result).invert()
        self._desk.start(job, lambda node: self._sayCreated(node, node.GetDescription()))

    def _onLoad(self, result: Result) -> None:
        def choose(node: slicer.vtkMRMLNode) -> None:
            self._desk.parameters.carried = node
            self._sayCreated(node, node.GetDescription())

        if path := self._desk.askForExistingFile(_("Load RT file")):
            self._desk.start(self._desk.logic.analyze(result).loadRadiotherapy(path), choose)

    def _onExport(self, result: Result) -> None:
        exchange.sourceFiles(result)  # refuses before the user has looked for a folder
        isVolume = self._desk.logic.dimension == 3
        data = exchange.exportedWith(result, self._desk.parameters.carried) if isVolume else []
        included = _("They include {names}.").format(names=", ".join(f"'{node.GetName()}'" for node in data))
        text = _("'{name}' is left out: an earlier transform made it. To export it, take OUTDATED from its name.")
        leftOut = [text.format(name=node.GetName()) for node in exchange.leftOut(result)] if isVolume else []
        if folder := self._desk.askForFolder(_("Export DICOM")):
            job = self._desk.logic.analyze(result).exportDicom(exchange.freeFolder(Path(folder)), data)
            self._desk.start(job, lambda said: self._desk.say(said[0], included if data else "", *leftOut, *said[1:]))

    def _onField(self, result: Result) -> None:
        patterns = " ".join(f"*{suffix}" for suffix in exchange.FIELD_SUFFIXES)
        if path := self._desk.askForFile(_("Save field"), "field.nrrd", patterns):
            job = self._desk.logic.analyze(result).saveField(path)
            self._desk.start(job, lambda _path: self._desk.say(_("Saved the field as {path}.").format(path=path)))

    def _sayCreated(self, node: slicer.vtkMRMLNode, remark: str | None) -> None:
        self._desk.say(_("Created '{name}'.").format(name=node.GetName()) + " " + (remark or ""))
