"""The list of the scene's results, and the verdict of the one that is chosen."""

from collections.abc import Callable

import qt
import slicer
from slicer.i18n import tr as _

from CascadeWarpLib.application import summary
from CascadeWarpLib.application.desk import Desk
from CascadeWarpLib.scene import choosing, placement, results
from CascadeWarpLib.scene.results import Result

_MOST_ROWS = 4


class ResultList:
    """`show` puts a result in the views."""

    def __init__(self, desk: Desk, show: Callable[[Result], None]) -> None:
        self._desk, self._show, self._list = desk, show, desk.ui.resultList
        self._rows: list[tuple[Result, str, str]] = []
        self._list.setColumnCount(2)
        self._list.header().stretchLastSection = False
        self._list.header().setSectionResizeMode(0, qt.QHeaderView.Stretch)
        self._list.header().setSectionResizeMode(1, qt.QHeaderView.ResizeToContents)
        self._list.connect("itemSelectionChanged()", desk.action(self._onSelected))
        desk.ui.deleteButton.connect("clicked()", desk.onResult(self._onDelete))

    def update(self) -> None:
        ui, chosen = self._desk.ui, self._desk.result
        listed = choosing.listedResults(slicer.mrmlScene, self._desk.logic.dimension)
        rows = [(result, title, result.report["verdict"]) for result, title in zip(listed, summary.titles(listed))]
        wasBlocked = self._list.blockSignals(True)
        if rows != self._rows:
            self._fill(rows)
        self._list.clearSelection()
        if chosen in listed:
            self._list.setCurrentItem(self._list.topLevelItem(listed.index(chosen)))
        self._list.blockSignals(wasBlocked)
        ui.resultsFrame.visible, ui.resultSection.visible = bool(rows), chosen is not None
        ui.deleteButton.enabled = chosen is not None and self._desk.isIdle
        if chosen is not None:
            ui.verdictLabel.text = summary.describeReport(chosen.report, placement.whyOutdated(chosen))
            ui.verdictLabel.toolTip = summary.describeRun(chosen.report)

    def step(self, by: int) -> None:
        """To the next or the previous result, and round again."""
        if listed := [row[0] for row in self._rows]:
            chosen = self._desk.result
            self._choose(listed[(listed.index(chosen) + by) % len(listed) if chosen in listed else 0])

    def _fill(self, rows: list[tuple[Result, str, str]]) -> None:
        self._rows = rows
        self._list.clear()
        for _result, title, verdict in rows:
            color, word = summary.VERDICT_WORDS[verdict]
            item = qt.QTreeWidgetItem([title, word])
            item.setToolTip(0, summary.describeNote(title))
            item.setForeground(1, qt.QBrush(qt.QColor(color)))
            self._list.addTopLevelItem(item)
        self._list.setFixedHeight(max(24, min(len(rows), _MOST_ROWS) * self._list.sizeHintForRow(0) + 4))

    def _onSelected(self) -> None:
        for item in self._list.selectedItems():
            self._choose(self._rows[self._list.indexOfTopLevelItem(item)][0])

    def _choose(self, result: Result) -> None:
        self._desk.choose(result)
        self._show(result)

    def _onDelete(self, result: Result) -> None:
        question = summary.describeNote(_("Delete the result for '{name}'?").format(name=result.title))
        if slicer.app.testingEnabled() or slicer.util.confirmOkCancelDisplay(question):
            results.removeResult(result)
            others = choosing.listedResults(slicer.mrmlScene, self._desk.logic.dimension)
            if (shown := self._desk.result or next(iter(others), None)) is not None:
                self._choose(shown)
