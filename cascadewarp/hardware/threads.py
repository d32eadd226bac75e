"""Sharing the cores. Threads that split a small operation mostly wait for each other, so jobs run side by side."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from cascadewarp.hardware.contention import yielding_to_load

_threads_for_each: ContextVar[int] = ContextVar("threads_for_each", default=0)  # of two jobs; with 0 they take turns


@contextmanager
def suitable_threads(dimension: int, device: torch.device) -> Iterator[None]:
    """One thread for each operation on a film: more gain a tenth on an idle computer, and stall on a busy one."""
    threads = torch.get_num_threads()
    half = threads // 2 if device.type == "cpu" else 0
    own, shared = (threads, half) if dimension == 3 else (1, min(half, 1))
    with _using(own, shared), yielding_to_load():
        yield


def side_by_side[First, Second](first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Both results; at once, if `suitable_threads` has cores for that. `first` runs in the caller's thread."""
    if not (threads := _threads_for_each.get()):
        return first(), second()
    with _using(threads, 0), ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(threads,)) as helper:
        pending = helper.submit(torch.inference_mode(torch.is_inference_mode_enabled())(second))
        return first(), pending.result()


def for_both[Item, Value](job: Callable[[Item], Value], both: Iterable[Item]) -> tuple[Value, Value]:
    """Only for long operations, such as on whole scans: short ones would wait for Python's lock."""
    first, second = both
    return side_by_side(lambda: job(first), lambda: job(second))


@contextmanager
def _using(threads: int, for_each_job: int) -> Iterator[None]:
    earlier, token = torch.get_num_threads(), _threads_for_each.set(for_each_job)
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(earlier)
        _threads_for_each.reset(token)
