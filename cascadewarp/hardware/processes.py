"""The processes that ``torchrun`` starts, for a batch or for training."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

_PATIENCE = timedelta(days=7)  # the first to finish its rows waits for the last


@contextmanager
def process_group(backend: str) -> Iterator[None]:
    """Under torchrun, joins the other processes and makes one of this machine's GPUs the current one."""
    if "LOCAL_RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    if backend == "nccl" and not distributed.is_nccl_available():  # as on Windows; Gloo takes CUDA tensors too
        backend = "gloo"
    distributed.init_process_group(backend, timeout=_PATIENCE)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def process_rank() -> int:
    return distributed.get_rank() if process_count() > 1 else 0


def process_count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def gathered(value: Any) -> list[Any]:
    """Every process's `value`, by way of JSON: ``all_gather_object`` fails on torch 2.2 beside NumPy 2."""
    if process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = torch.tensor(len(text))
    distributed.all_reduce(longest, distributed.ReduceOp.MAX)
    own = torch.frombuffer(bytearray(text.ljust(int(longest))), dtype=torch.uint8)
    shares = [torch.empty_like(own) for _ in range(process_count())]
    distributed.all_gather(shares, own)
    return [json.loads(bytes(share.tolist())) for share in shares]
