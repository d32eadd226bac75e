"""Work that involves the engine: it shows progress, can be canceled, and never leaves half a node in the scene."""

import time
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import slicer

from cascadewarp import InputError
from cascadewarp.worker.messages import Message
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs.client import Worker


class CanceledError(Exception):
    """The job ended early."""


@dataclass(frozen=True)
class Request:
    """A message for the worker, and its place among the job's requests."""

    message: Message
    supplies: Mapping[str, Message] = field(default_factory=dict)  # by key; each is sent only if the worker lacks it
    title: str = ""
    span: tuple[float, float] = (0, 1)  # of the progress bar


@dataclass(frozen=True)
class Interim:
    """Something that is in the scene and can be shown while the job goes on."""

    outcome: Any


# Reads the scene, yields each request, and is sent its answer or thrown its refusal.
type Steps[Outcome] = Generator[Request | Interim, Any, Outcome]


def within[Outcome](steps: Steps[Outcome], start: float, end: float, title: str = "") -> Steps[Outcome]:
    """The same steps, as one part of a longer job."""
    resume, sent = steps.send, None
    try:
        while True:
            step = resume(sent)
            if isinstance(step, Request):
                low, high = (start + share * (end - start) for share in step.span)
                step = replace(step, span=(low, high), title=step.title or title)
            try:
                resume, sent = steps.send, (yield step)
            except InputError as refusal:
                resume, sent = steps.throw, refusal
    except StopIteration as finished:
        return finished.value


class Job[Outcome]:
    """Starts when it is made, and is driven by `poll` or `wait`. Deleting one of `inputs` cancels it."""

    def __init__(self, worker: Worker, steps: Steps[Outcome], inputs: Iterable[slicer.vtkMRMLNode]) -> None:
        self.fraction, self.device = 0.0, ""
        self.stage = _("Starting") if worker.ready else _("Loading PyTorch")
        self.interim: list[Any] = []  # the outcomes of `Interim` steps, for the caller to take
        self._worker, self._steps, self._inputs = worker, steps, list(inputs)
        self._request: Request | None = None
        self._outcome: Outcome | None = None
        worker.checkIdle()
        self._resume(None)

    def poll(self, seconds: float) -> Outcome | None:
        """Works for up to `seconds`, and returns the outcome if it is complete.

        Raises InputError, WorkerError or CanceledError; each ends the job.
        """
        if self._request is None and self._outcome is None:
            raise CanceledError(_("Canceled."))
        deadline = time.monotonic() + seconds
        try:
            while self._request and (message := self._receive(deadline)):
                self._handle(message, self._request)
        except BaseException:
            self.cancel()
            raise
        return self._outcome

    def wait(self) -> Outcome:
        while (outcome := self.poll(0.1)) is None:
            pass
        return outcome

    def cancel(self) -> None:
        if self._request is not None:
            self._request = None
            self._worker.cancel()
            self._steps.close()  # last, so that they can clear up after the worker

    def _receive(self, deadline: float) -> Message | None:
        checkPresent(*self._inputs)
        return self._worker.receive(max(0.0, deadline - time.monotonic()))

    def _handle(self, message: Message, request: Request) -> None:
        if message.kind == "progress":
            start, end = request.span
            self.fraction = max(self.fraction, start + message.values["fraction"] * (end - start))
            self.stage = ": ".join(filter(None, (request.title, message.values["stage"])))
        elif message.kind == "device":
            self.device = message.values["name"]
        elif message.kind == "missing":
            lacking = [request.supplies[key] for key in message.values["keys"]]
            self._worker.submit(request.message, lacking)
        else:
            self._resume(message)

    def _resume(self, answer: Message | None) -> None:
        self._request = None
        try:
            if answer is not None and answer.kind == "refused":
                step = self._steps.throw(InputError(answer.values["text"]))
            else:
                step = self._steps.send(answer)
            while isinstance(step, Interim):
                self.interim.append(step.outcome)
                step = next(self._steps)
        except StopIteration as end:
            self._outcome = end.value
        else:
            step.message.values["needs"] = list(step.supplies)
            self._worker.submit(step.message)
            self._request = step


def checkPresent(*inputs: slicer.vtkMRMLNode) -> None:
    for node in inputs:
        if node.GetScene() is None:
            raise CanceledError(_("Canceled, because '{name}' was deleted.").format(name=node.GetName()))
