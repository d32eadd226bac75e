"""What the command line shows: progress, messages and exit statuses."""

import atexit
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cascadewarp.errors import InputError, InputWarning

REFUSED = 2
FAILED = 1


@contextmanager
def progress_bar() -> Iterator[Callable[[float, str], None]]:
    """Yields a function that takes the fraction done and a description. Only a terminal shows the bar."""
    if not (sys.stderr and sys.stderr.isatty() and is_first_process()):
        yield lambda fraction, description: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda fraction, description: bar.update(task, completed=fraction, description=description)


def is_first_process() -> bool:
    """Under torchrun, the processes share a terminal, and one speaks for all."""
    return os.environ.get("RANK", "0") == "0"


def warn(sentence: str) -> None:
    print(sentence, file=sys.stderr)


@contextmanager
def _plain_warnings() -> Iterator[None]:
    show_any = warnings.showwarning

    def show(message: Warning | str, *details: Any, **more: Any) -> None:
        if not isinstance(message, InputWarning):
            show_any(message, *details, **more)
        elif is_first_process():
            warn(f"Warning: {message}")

    with warnings.catch_warnings(action="always", category=InputWarning):
        warnings.showwarning = show
        yield


@contextmanager
def one_sentence_errors() -> Iterator[None]:
    try:
        import SimpleITK as sitk

        sitk.ProcessObject.SetGlobalWarningDisplay(False)
        with _plain_warnings():
            yield
    except InputError as error:
        warn(f"Error: {error}")
        sys.exit(REFUSED)
    except KeyboardInterrupt:
        warn("Interrupted.")
        sys.exit(FAILED)
    except (ArithmeticError, ImportError, MemoryError, OSError, RuntimeError) as error:
        warn(f"Error: {' '.join(str(error).split()) or 'out of memory'}")
        sys.exit(FAILED)


@contextmanager
def quick_exit() -> Iterator[None]:
    """On `sys.exit`, the process ends once the block's exit handlers have run: taking torch apart takes 0.2 s."""
    statuses: list[int] = []

    @atexit.register  # the first to be registered runs last
    def leave() -> None:
        for status in statuses:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(status)

    try:
        yield
    except SystemExit as request:
        if isinstance(request.code, int):
            statuses.append(request.code)
        raise
