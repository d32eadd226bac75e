"""Making the panel's widgets. Each is also put in `ui` under its name, like those of the .ui file."""

from collections.abc import Callable
from typing import Any

import ctk
import qt
import slicer
from slicer.i18n import tr as _

from cascadewarp.options import DECLARED, Option
from CascadeWarpLib.application.parameters import choicesOf, parameterName


class Form:
    """Fills a widget with rows."""

    def __init__(self, ui: Any, page: qt.QWidget) -> None:
        self._ui, self._page = ui, page
        self._grid = qt.QGridLayout()
        self._grid.setSpacing(4)
        self._grid.setColumnStretch(1, 1)
        column = qt.QVBoxLayout(page)
        column.setContentsMargins(4, 4, 4, 4)
        column.addLayout(self._grid)
        column.addStretch()

    def row(self, *widgets: qt.QWidget, label: str = "") -> qt.QLabel:
        """Returns the row's label, which is hidden if it is empty."""
        index, line, title = self._grid.rowCount(), qt.QHBoxLayout(), qt.QLabel(label, self._page)
        for widget in widgets:
            line.addWidget(widget, 1)
        if label:
            self._grid.addWidget(title, index, 0)
        title.visible = bool(label)
        self._grid.addLayout(line, index, int(bool(label)), 1, 2 - bool(label))
        return title

    def add(self, name: str, widget: qt.QWidget, toolTip: str = "") -> qt.QWidget:
        widget.objectName, widget.toolTip = name, toolTip
        narrowable(widget)
        setattr(self._ui, name, widget)
        return widget

    def button(self, name: str, text: str, toolTip: str, action: Callable[[], None], checkable: bool = False) -> Any:
        button = self.add(name, qt.QPushButton(text), toolTip)
        button.checkable = checkable
        button.connect("clicked()", action)
        return button

    def selector(self, name: str, toolTip: str) -> slicer.qMRMLNodeComboBox:
        """For the parameter `name`, whose type says which nodes it lists."""
        return bindSelector(self.add(name, slicer.qMRMLNodeComboBox(), toolTip), name)


def bindSelector(selector: slicer.qMRMLNodeComboBox, parameter: str | None) -> slicer.qMRMLNodeComboBox:
    selector.noneEnabled, selector.addEnabled, selector.removeEnabled = parameter is not None, False, False
    if parameter is not None:
        selector.setProperty("SlicerParameterName", parameter)
    selector.setMRMLScene(slicer.mrmlScene)
    return narrowable(selector)


def narrowable(widget: qt.QWidget) -> qt.QWidget:
    """A long name or sentence must not widen the panel."""
    policy = widget.sizePolicy
    policy = policy() if callable(policy) else policy
    policy.setHorizontalPolicy(qt.QSizePolicy.Ignored)
    widget.setSizePolicy(policy)
    return widget


def wrapping(label: qt.QLabel, textFormat: int) -> qt.QLabel:
    label.textFormat, label.wordWrap = textFormat, True
    label.setTextInteractionFlags(qt.Qt.TextSelectableByMouse)
    return narrowable(label)


def setText(label: qt.QLabel, text: str) -> None:
    """An empty label takes no room."""
    label.text, label.visible = text, bool(text)


def setItems(box: qt.QComboBox, texts: list[str]) -> None:
    """Keeps the user's choice if it is still there."""
    if texts != [box.itemText(index) for index in range(box.count)]:
        chosen = box.currentText
        box.clear()
        box.addItems(texts)
        box.currentIndex = texts.index(chosen) if chosen in texts else 0


def addOptions(form: Form, dimension: int) -> None:
    """A row for each option of the engine that applies, and for the nodes that steer a registration."""
    for option in DECLARED:
        widget = form.add(parameterName(option), _optionWidget(option), _(option.shown.help))
        label = form.row(widget, label=_(option.shown.label) + ":")
        if not isinstance(widget, ctk.ctkPathLineEdit):
            widget.setProperty("SlicerParameterName", parameterName(option))
        if dimension not in option.shown.dimensions:
            widget.visible = label.visible = False
        if option.name == "start":
            widget.toolTip = _(
                "Automatic searches for the alignment. As placed trusts what is on screen, and only deforms."
            )
            toolTip = _("Optional. A transform that roughly puts the moving image on the fixed one, to go on from.")
            form.row(form.selector("startTransform", toolTip), label=_("Start from:"))
    toolTip = _("Optional. The region that steers the registration: a label map, or the visible segments.")
    form.row(form.selector("fixedMask", toolTip), label=_("Fixed mask:"))
    form.row(form.selector("movingMask", toolTip), label=_("Moving mask:"))


def _optionWidget(option: Option) -> qt.QWidget:
    if choicesOf(option):
        return qt.QComboBox()
    if option.type is bool:
        return qt.QCheckBox()
    if option.type is float:
        slider = ctk.ctkSliderWidget()
        slider.singleStep, slider.pageStep = 0.05, 0.25
        return slider
    path = ctk.ctkPathLineEdit()
    path.filters, path.showHistoryButton = ctk.ctkPathLineEdit.Files | ctk.ctkPathLineEdit.Readable, False
    return path
