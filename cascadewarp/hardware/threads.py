"""Sharing the cores. A film's tensors are too small to split, so whole jobs run side by side instead."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from cascadewarp.hardware.contention import yielding_to_load

_helper: ContextVar[ThreadPoolExecutor | None] = ContextVar("helper", default=None)


@contextmanager
def suitable_threads(dimension: int, device: torch.device) -> Iterator[None]:
    """One thread for each operation on a film: more gain a tenth on an idle computer, and stall on a busy one."""
    threads = torch.get_num_threads()
    if dimension == 3 or threads == 1:
        with yielding_to_load():
            yield
        return
    with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,)) as helper:
        token = _helper.set(helper if device.type == "cpu" else None)
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            _helper.reset(token)


def side_by_side[First, Second](first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Both results; at once, where `suitable_threads` has left a core idle. `first` runs in the caller's thread."""
    if helper := _helper.get():
        pending = helper.submit(torch.inference_mode(torch.is_inference_mode_enabled())(second))
        return first(), pending.result()
    return first(), second()


def for_both[First, Second](job: Callable[[First], Second], fixed: First, moving: First) -> tuple[Second, Second]:
    return side_by_side(lambda: job(fixed), lambda: job(moving))
