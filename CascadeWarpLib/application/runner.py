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
    """Works on the widgets in `ui`. `changed` is called when a job has started, gone a step further, or ended."""

    def __init__(self, ui: Any, changed: Callable[[], None]) -> None:
        self.job: Job[Any] | None = None
        self._ui, self._changed = ui, changed
        self._done: Callable[[Any], None] = _ignore
        self._interim: Callable[[Any], None] = _ignore
        self._failed: Callable[[Exception], None] = _ignore
        self._nextRepaint = 0.0
        self._timer = qt.QTimer(ui.progressFrame)
        self._timer.timeout.connect(self._onPoll)
        ui.cancelButton.connect("clicked()", self.cancel)
        ui.progressFrame.hide()

    def start[Outcome](
        self,
        job: Job[Outcome],
        done: Callable[[Outcome], None],
        failed: Callable[[Exception], None],
        interim: Callable[[Any], None] = _ignore,
    ) -> None:
        """Later calls `interim` with each interim outcome, and then `done`, or `failed` with what was raised."""
        self.job, self._done, self._failed, self._interim = job, done, failed, interim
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
        if (job := self.job) is None or slicer.mrmlScene.IsBatchProcessing():
            return
        self._timer.stop()  # the callbacks may process events
        try:
            with slicer.util.RenderBlocker():  # or each node that is added, removed or renamed redraws the views
                outcome = job.poll(_POLL_SECONDS)
                while job.interim:
                    self._interim(job.interim.pop(0))
                    self._changed()
                if outcome is None:
                    self._showProgress(job)
                    self._timer.start(0)
                    return
                self._done(outcome)
        except Exception as error:
            job.cancel()
            self._failed(error)
        self._end()

    def _end(self) -> None:
        self._timer.stop()
        self.job = None
        self._done = self._failed = self._interim = _ignore  # they hold nodes, which may be large
        self._ui.progressFrame.hide()
        self._changed()

    def _showProgress(self, job: Job[Any]) -> None:
        if time.monotonic() < self._nextRepaint:
            return
        pattern = _("{stage} on {device}") if job.device else "{stage}"
        self._ui.stageLabel.text = pattern.format(stage=job.stage, device=job.device)
        self._ui.progressBar.value = round(100 * job.fraction)
        self._nextRepaint = time.monotonic() + _REPAINT_SECONDS
