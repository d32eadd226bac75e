"""Keeping PyTorch's threads from spinning while other programs want the cores.

Between operations, OpenMP's threads spin. On an idle computer that is the fastest way to wait; on a busy one a thread
spins on the very core that its partner needs, thousands of times in a registration. GNU OpenMP cannot be told so once
it has started, but its manual says that it spins only 100 times while it has more threads than there are cores. So
when the cores turn out to be contended, spare teams of threads are started and left asleep. No result changes.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

import torch

_LOOK_EVERY_S = 0.1
_CONTENDED_FROM = 0.5  # threads that are ready but have no core, on average


@contextmanager
def yielding_to_load() -> Iterator[None]:
    """Does nothing with one thread, or where there is no Linux scheduler to ask."""
    if torch.get_num_threads() == 1 or not Path("/proc/self/schedstat").exists():
        yield
        return
    finished = Event()
    watcher = Thread(target=_watch, args=(finished, torch.get_num_threads()), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()


def _watch(finished: Event, team_size: int) -> None:
    queued_s = _queued_seconds()
    while not finished.wait(_LOOK_EVERY_S):
        earlier_s, queued_s = queued_s, _queued_seconds()
        if queued_s - earlier_s > _CONTENDED_FROM * _LOOK_EVERY_S:
            count = max(1, (len(os.sched_getaffinity(0)) - 1) // (team_size - 1))
            teams = [Thread(target=_keep_team, args=(finished, team_size), daemon=True) for _ in range(count)]
            for team in teams:
                team.start()
            for team in teams:
                team.join()


def _queued_seconds() -> float:
    """How long this process's threads have waited for a core."""
    total_ns = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has ended
            total_ns += int(path.read_text().split()[1])
    return total_ns / 1e9


def _keep_team(finished: Event, size: int) -> None:
    torch.set_num_threads(size)  # a new thread takes the latest setting, which may be that for jobs side by side
    torch.zeros(100_000).add_(1)  # large enough to be split, which starts a team that lasts as long as this thread
    finished.wait()
