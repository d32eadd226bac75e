"""Slicer's side of the child process that runs the engine, one request at a time."""

import collections
import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import cascadewarp
from cascadewarp.worker.messages import GREETING, Message
from CascadeWarpLib.i18n import tr as _

_CANCEL_GRACE_SECONDS = 0.6
_INTERIM_KINDS = ("device", "progress")


class WorkerError(RuntimeError):
    """The engine crashed or could not start. `details` is for the log."""

    def __init__(self, text: str, details: str = "") -> None:
        super().__init__(text)
        self.details = details


class Worker:
    """Starts the child ahead of or at the first request, keeps it warm, and replaces it if it dies."""

    def __init__(self) -> None:
        self._child: _Child | None = None
        self.busy = False

    @property
    def processId(self) -> int | None:
        return self._child.engineProcessId if self._child and self._child.alive else None

    @property
    def ready(self) -> bool:
        """Whether PyTorch is known to be loaded."""
        return self._child is not None and self._child.ready and self._child.alive

    def warmUp(self) -> None:
        """Returns at once. A child that could not start is left for the next request to explain."""
        if self._child is None:
            self._child = _Child()

    def checkIdle(self) -> None:
        if self.busy:
            raise cascadewarp.InputError(_("Another job is running; wait for it or cancel it."))

    def submit(self, request: Message, supplies: Iterable[Message] = ()) -> None:
        """`supplies` are the studies and results that the child said it lacks."""
        self.checkIdle()
        if self._child is None or not self._child.alive:
            self.stop()
            self._child = _Child()
        for message in (*supplies, request):
            self._child.outbox.put(message)
        self.busy = True

    def receive(self, timeoutSeconds: float) -> Message | None:
        """The next message, if one arrives in time.

        Python threads in Slicer run only while the main thread waits in Python, so this wait is what moves the data.
        """
        if self._child is None:
            raise WorkerError(_("The registration process was stopped."))
        try:
            message = self._child.inbox.get(timeout=timeoutSeconds)
        except queue.Empty:
            return None
        if message is None:
            child = self._child
            self.stop()
            raise child.explainEnd()
        if message.kind == "error":
            self.stop()  # a failed import or a GPU fault stays with the process
            text = _("The work stopped with an error ({error}).").format(error=message.values["text"])
            raise WorkerError(text, message.values["details"])
        self.busy = message.kind in _INTERIM_KINDS
        return message

    def cancel(self) -> None:
        """Ends the request within a second. The child stays warm if it answers in time."""
        if self._child is None or not self.busy:
            return
        self._child.outbox.put(Message("cancel"))
        deadline = time.monotonic() + _CANCEL_GRACE_SECONDS
        with contextlib.suppress(WorkerError):
            while self.busy and time.monotonic() < deadline:
                self.receive(0.02)
        if self.busy:
            self.stop()

    def forget(self) -> None:
        """Has the child let go of all images and results."""
        if self._child is not None and not self.busy:
            self._child.outbox.put(Message("forget"))

    def stop(self) -> None:
        if self._child is not None:
            self._child.kill()
        self._child, self.busy = None, False


class _Child:
    """One process, with a thread on each pipe. None in a queue means that the conversation is over."""

    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self.outbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self.errorOutput: collections.deque[bytes] = collections.deque(maxlen=20)
        self.engineProcessId: int | None = None
        self.ready = False
        self._process = subprocess.Popen(
            [sys.executable, "-m", "cascadewarp.worker"],  # in Slicer, sys.executable is PythonSlicer
            cwd=Path(cascadewarp.__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        pipes = self._process.stdin, self._process.stdout, self._process.stderr
        self._threads = [
            threading.Thread(target=serve, args=(pipe,), daemon=True)
            for serve, pipe in zip((self._write, self._read, self._readErrors), pipes)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        self.outbox.put(None)
        if self.alive and self.engineProcessId is not None:
            # PythonSlicer is only a launcher: killing it would leave the engine running.
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.kill(self.engineProcessId, getattr(signal, "SIGKILL", signal.SIGTERM))
                self._process.wait(0.1)
        self._process.kill()
        self._process.wait()
        for thread in self._threads:
            thread.join(0.05)

    def explainEnd(self) -> WorkerError:
        details = b"".join(self.errorOutput).decode(errors="replace").strip()
        if self.ready:
            text = _("The registration process ended unexpectedly, perhaps for lack of memory. Try again.")
        else:
            text = _(
                "PyTorch could not be loaded ({reason}). "
                "To reinstall it, enter slicer.util.pip_uninstall('torch') in the Python console and click Register."
            ).format(reason=details.splitlines()[-1] if details else _("it crashed"))
        return WorkerError(text, details)

    def _write(self, pipe: IO[bytes]) -> None:
        with contextlib.suppress(OSError), pipe:
            while message := self.outbox.get():
                message.write(pipe)
                del message  # let go of the images while idle

    def _read(self, pipe: IO[bytes]) -> None:
        try:
            with contextlib.suppress(EOFError, OSError), pipe:
                for line in pipe:  # whatever the launcher prints comes before the greeting
                    if line.startswith(GREETING):
                        self.engineProcessId = int(line.removeprefix(GREETING))
                        break
                self.ready = Message.read(pipe).kind == "ready"
                while True:
                    self.inbox.put(Message.read(pipe))
        finally:
            self.inbox.put(None)

    def _readErrors(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := pipe.read(4096):
                self.errorOutput.append(chunk)
