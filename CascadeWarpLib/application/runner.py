"""The panel's progress bar and Cancel button, and the one job behind them."""

import time
from collections.abc import Callable
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from CascadeWarpLib.jobs.job import CanceledError, Job

_POLL_SECONDS = 0.025
_REPAINT_SECONDS = 0.3  # Qt composes the whole window for each step of the bar, which takes cores from the engine


def _ignore(_ending: Any) -> None:
    pass


class Runner:
    """Works on the widgets in `ui`. `changed` is called when a job has started or ended."""

    def __init__(self, ui: Any, changed: Callable[[], None]) -> None:
        self.job: Job[Any] | None = None
        self._ui, self._changed = ui, changed
        self._done: Callable[[Any], None] = _ignore
        self._failed: Callable[[Exception], None] = _ignore
        self._nextRepaint = 0.0
        self._timer = qt.QTimer(ui.progressFrame)
        self._timer.timeout.connect(self._onPoll)
        ui.cancelButton.connect("clicked()", self.cancel)
        ui.progressFrame.hide()

    def start[Outcome](
        self, job: Job[Outcome], done: Callable[[Outcome], None], failed: Callable[[Exception], None]
    ) -> None:
        """Later calls `done`, or `failed` with what the job or `done` raised."""
        self.job, self._done, self._failed = job, done, failed
        self._nextRepaint = 0.0
        self._showProgress(job)
        self._ui.progressFrame.show()
        self._changed()
        self._timer.start(0)

    def cancel(self) -> None:
        if self.job is not None:
            self.job.cancel()
            self._failed(CanceledError(_("Canceled.")))
            self._end()

    def _onPoll(self) -> None:
        if self.job is None or slicer.mrmlScene.IsBatchProcessing():
            return
        try:
            with slicer.util.RenderBlocker():  # or each node that is added, removed or renamed redraws the views
                if (outcome := self.job.poll(_POLL_SECONDS)) is None:
                    self._showProgress(self.job)
                    return
                self._timer.stop()  # `done` may process events
                self._done(outcome)
        except Exception as error:
            self._failed(error)
        self._end()

    def _end(self) -> None:
        self._timer.stop()
        self.job, self._done, self._failed = None, _ignore, _ignore  # they hold nodes, which may be large
        self._ui.progressFrame.hide()
        self._changed()

    def _showProgress(self, job: Job[Any]) -> None:
        if time.monotonic() < self._nextRepaint:
            return
        pattern = _("{stage} on {device}") if job.device else "{stage}"
        self._ui.stageLabel.text = pattern.format(stage=job.stage, device=job.device)
        self._ui.progressBar.value = round(100 * job.fraction)
        self._nextRepaint = time.monotonic() + _REPAINT_SECONDS
