"""Repeating one step of an optimizer as a CUDA graph. A GPU runs its small kernels faster than Python launches them."""

from collections.abc import Callable
from functools import lru_cache
from threading import get_ident

import torch
from torch import Tensor

type Step = Callable[[Tensor], Tensor]


def replayed(step: Step) -> Step:
    """`step`, which on a CUDA device is recorded at its second call and from then on replayed.

    It must take tensors of one shape, keep its state in tensors that it changes in place, and after its first call
    move nothing between devices. It is valid until the next step is recorded, with which it shares its memory.
    """
    graph: torch.cuda.CUDAGraph | None = None
    given = made = None

    def run(values: Tensor) -> Tensor:
        nonlocal graph, given, made
        if not values.is_cuda:
            return step(values)
        if given is None:  # the first call fills the caches of filters and grids
            given = torch.empty_like(values)
            return step(values)
        given.copy_(values)
        if graph is None or made is None:
            graph, made = _recorder(values.device, get_ident()).record(step, given)
        graph.replay()
        return made.clone()

    return run


def forget_recordings() -> None:
    """So that their memory can be given back."""
    _recorder.cache_clear()


class _Recorder:
    """`torch.cuda.graph` would empty the allocator's cache each time, which costs more than a replay saves."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._latest: torch.cuda.CUDAGraph | None = None  # keeps the pool of memory alive for the next
        with torch.cuda.stream(self._stream):  # cuBLAS keeps a workspace for each stream, which no pool may own
            torch.ones(2, 2, device=device) @ torch.ones(2, 2, device=device)

    def record(self, step: Step, given: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        graph, pool = torch.cuda.CUDAGraph(), self._latest.pool() if self._latest else None
        with torch.cuda.stream(self._stream):
            with torch.inference_mode(False):  # it makes tensors that the caller's own graphs would share
                graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                made = step(given)
            finally:
                graph.capture_end()
        self._latest = graph
        return graph, made


@lru_cache(maxsize=4)
def _recorder(device: torch.device, _thread: int) -> _Recorder:
    """One for each thread, whose steps would otherwise overwrite each other's memory."""
    return _Recorder(device)
