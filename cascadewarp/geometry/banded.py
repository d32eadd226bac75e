"""A banded matrix applied along one axis of a tensor: on a CPU, this beats convolutions several times over."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

_BLOCK_ROWS = 16
_FEW_PRODUCTS = 4
_BLOCKS_FROM_PRODUCTS = 12_000_000  # below this, one call on the whole matrix is faster than several


class AxisFilter:
    def __init__(self, matrix: Tensor, device: torch.device) -> None:
        """`matrix` is ``(new size, old size)``."""
        self.matrix = matrix.float().to(device)

    def __call__(self, values: Tensor, axis: int) -> Tensor:
        shape, new_size = values.shape, len(self.matrix)
        lines = values.reshape(math.prod(shape[:axis]), shape[axis], -1)
        if values.requires_grad or values.device.type != "cpu" or values.numel() * new_size < _BLOCKS_FROM_PRODUCTS:
            filtered = _multiply(self.matrix, lines)
        else:
            filtered = lines.new_empty(len(lines), new_size, lines.shape[2])
            for rows, columns, block in self._blocks:
                _multiply(block, lines[:, columns], out=filtered[:, rows])
        return filtered.view(*shape[:axis], new_size, *shape[axis + 1 :])

    @cached_property
    def _blocks(self) -> list[tuple[slice, slice, Tensor]]:
        """Runs of rows without their zero columns, which makes the cost linear in the number of voxels."""
        blocks = []
        for start in range(0, len(self.matrix), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            used = self.matrix[rows].any(0).nonzero()
            columns = slice(int(used[0]), int(used[-1]) + 1)
            blocks.append((rows, columns, self.matrix[rows, columns].contiguous()))
        return blocks


def filter_axes(values: Tensor, filters: Sequence[AxisFilter | None]) -> Tensor:
    """One filter per spatial axis; None leaves an axis as it is."""
    steps = [(axis, axis_filter) for axis, axis_filter in enumerate(filters, 2) if axis_filter]
    grows = math.prod(len(axis_filter.matrix) / values.shape[axis] for axis, axis_filter in steps) > 1
    for axis, axis_filter in steps[::-1] if grows else steps:  # the first axis is the cheapest, so it gets the most
        values = axis_filter(values, axis)
    return values


def _multiply(matrix: Tensor, lines: Tensor, out: Tensor | None = None) -> Tensor:
    if lines.shape[2] == 1:
        return torch.mm(lines[:, :, 0], matrix.T, out=None if out is None else out[:, :, 0])
    matrices = matrix.expand(len(lines), -1, -1)
    if out is None or len(lines) <= _FEW_PRODUCTS:
        return torch.bmm(matrices, lines, out=out)
    return out.copy_(torch.bmm(matrices, lines))  # into a strided result, torch would wake its threads for each one
