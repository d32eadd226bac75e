"""Work that involves the engine: it shows progress, can be canceled, and changes the scene only when it is complete."""

import time
from collections.abc import Generator, Iterable
from dataclasses import dataclass

import slicer

from cascadewarp import InputError
from cascadewarp.worker.messages import Message
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs.client import Worker


class CanceledError(Exception):
    """The job ended early, and added nothing to the scene."""


@dataclass(frozen=True)
class Request:
    """A message for the worker, and its place among the job's requests."""

    message: Message
    title: str = ""
    index: int = 0
    count: int = 1


# Reads the scene, yields each request and is sent its answer, and changes the scene after the last one.
type Steps[Outcome] = Generator[Request, Message, Outcome]


class Job[Outcome]:
    """Starts when it is made, and is driven by `poll` or `wait`. Deleting one of `inputs` cancels it."""

    def __init__(self, worker: Worker, steps: Steps[Outcome], inputs: Iterable[slicer.vtkMRMLNode]) -> None:
        self.fraction, self.device = 0.0, ""
        self.stage = _("Starting") if worker.ready else _("Loading PyTorch")
        self._worker, self._steps, self._inputs = worker, steps, list(inputs)
        self._request: Request | None = None
        self._outcome: Outcome | None = None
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
            self._steps.close()
            self._worker.cancel()

    def _receive(self, deadline: float) -> Message | None:
        for node in self._inputs:
            if node.GetScene() is None:
                raise CanceledError(_("Canceled, because '{name}' was deleted.").format(name=node.GetName()))
        return self._worker.receive(max(0.0, deadline - time.monotonic()))

    def _handle(self, message: Message, request: Request) -> None:
        if message.kind == "progress":
            self.fraction = (request.index + message.values["fraction"]) / request.count
            self.stage = ": ".join(filter(None, (request.title, message.values["stage"])))
        elif message.kind == "device":
            self.device = message.values["name"]
        elif message.kind == "refused":
            raise InputError(message.values["text"])
        else:
            self._resume(message)

    def _resume(self, answer: Message | None) -> None:
        self._request = None
        try:
            request = next(self._steps) if answer is None else self._steps.send(answer)
        except StopIteration as end:
            self._outcome = end.value
        else:
            self._worker.submit(request.message)
            self._request = request
