"""A stand-in that enforces a GPU's rules on the CPU: its tensors mix with no others, and NumPy cannot read them.

It shows that every tensor is on the right device. It says nothing of a real GPU's kernels, memory or speed.
"""

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE, CPU = torch.device("meta"), torch.device("cpu")
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type"}
_INDEXING = {"__getitem__", "__setitem__"}
_READS = {"item", "tolist", "nonzero", "unique", "new_tensor", "__bool__", "__float__", "__int__"}


def is_there(value):
    return getattr(value, "on_second_device", False)


def _has_list_or_tensor(index):
    return any(isinstance(part, list | Tensor) for part in (index if isinstance(index, tuple) else [index]))


class SecondDevice(TorchFunctionMode):
    crossings = 0  # uploads and reads, none of which a CUDA graph may hold

    def __enter__(self):
        super().__enter__()
        if not is_there(torch.ones(2, device=DEVICE)[:1]):
            self.__exit__(None, None, None)
            pytest.skip("This torch hides indexing from function modes, so the stand-in cannot follow a tensor.")
        return self

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        there = any(map(is_there, tensors))
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cpu"):
            return {"device": DEVICE if there else CPU, "is_cpu": not there}[function.__self__.__name__]
        if name == "__set__" and function.__self__.__name__ == "data":
            args[0].on_second_device = is_there(args[1])
            return function(*args)
        assert not (there and name in ("__dlpack__", "numpy", "__array__")), "NumPy cannot read a GPU's tensor"

        if name in ("to", "cpu"):
            others = [*args[1:], *kwargs.values()]
            places = [is_there(other) or other == DEVICE for other in others if isinstance(other, torch.device)]
            places += [is_there(other) for other in others if isinstance(other, Tensor)]
            target = name == "to" and (places[0] if places else there)
            result = function(*(CPU if isinstance(arg, torch.device) else arg for arg in args), **kwargs)
            self.crossings += target != is_there(args[0])
            result, there = result.clone() if target != is_there(args[0]) else result, target
        else:
            self.crossings += (there and name in _READS) or (name == "tensor" and kwargs.get("device") == DEVICE)
            self.crossings += there and name in _INDEXING and _has_list_or_tensor(args[1])
            if name in _INDEXING and is_there(args[0]):  # an index may come from the CPU
                tensors = [args[0], *(value for value in args[2:] if isinstance(value, Tensor))]
            if there and name not in _MAY_MIX:
                assert all(is_there(tensor) or tensor.ndim == 0 for tensor in tensors), f"{name} mixes devices"
            if kwargs.get("device") is not None:
                there, kwargs["device"] = torch.device(kwargs["device"]) == DEVICE, CPU
            result = function(*args, **kwargs)
            there = is_there(args[0]) if name == "copy_" else there
        for leaf in tree_leaves(list(result) if isinstance(result, tuple) else result):
            if isinstance(leaf, Tensor):
                leaf.on_second_device = there
        return result
