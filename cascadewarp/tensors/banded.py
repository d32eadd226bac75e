"""A banded matrix applied along one axis of a tensor: on a CPU, this beats convolutions several times over."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cascadewarp.tensors.arrays import to_array

_LEAST_BLOCK_ROWS = 16
_FEW_PRODUCTS = 4
_SPARSE_FROM_PRODUCTS = 4_000_000  # below this, one call on the whole matrix is faster than several
_MOST_TAPS = 5  # up to this, adding shifted copies is faster than multiplying


class AxisFilter:
    @torch.inference_mode(False)  # training shares the cached filters, and cannot use what inference mode makes
    def __init__(self, matrix: Tensor, device: torch.device) -> None:
        """`matrix` is ``(new size, old size)``."""
        self.matrix = matrix.to(device, torch.float32, copy=True)
        self.new_size, self.old_size = matrix.shape

    def __call__(self, values: Tensor, axis: int) -> Tensor:
        shape = values.shape
        dense = values.requires_grad or not values.is_cpu or values.numel() * self.new_size < _SPARSE_FROM_PRODUCTS
        if dense and len(shape) == 4:  # on small pictures, reshaping would take as long as the product
            return self.matrix @ values if axis == 2 else values @ self.matrix.T
        lines = values.reshape(-1, self.old_size, math.prod(shape[axis + 1 :]))
        if dense:
            filtered = _multiply(self.matrix, lines)
        elif self._taps:
            filtered = self._by_shifts(lines.contiguous())
        else:
            filtered = lines.new_empty(lines.shape[0], self.new_size, lines.shape[2])
            for rows, columns, block in self._blocks:
                _multiply(block, lines[:, columns], out=filtered[:, rows])
        return filtered.view(*shape[:axis], self.new_size, *shape[axis + 1 :])

    def _by_shifts(self, lines: Tensor) -> Tensor:
        """All lines as one long one; then the rows near the ends, which that mixed with their neighbors, anew."""
        reach, stride = max(map(abs, self._taps)), lines.shape[2]
        filtered = torch.empty_like(lines)

        def shifted(values: Tensor, offset: int) -> Tensor:
            return values.view(-1).narrow(0, (reach + offset) * stride, lines.numel() - 2 * reach * stride)

        (offset, weight), *other_taps = self._taps.items()
        inner = torch.mul(shifted(lines, offset), weight, out=shifted(filtered, 0))
        for offset, weight in other_taps:
            inner.add_(shifted(lines, offset), alpha=weight)
        for rows, columns in ((slice(reach), slice(2 * reach)), (slice(-reach, None), slice(-2 * reach, None))):
            filtered[:, rows] = _multiply(self.matrix[rows, columns], lines[:, columns])
        return filtered

    @cached_property
    def _taps(self) -> dict[int, float]:
        """Weights by offset, if the matrix is a short convolution apart from its first and last rows."""
        middle = self.new_size // 2
        taps = {column - middle: weight for column, weight in enumerate(self.matrix[middle].tolist()) if weight}
        reach = max(map(abs, taps), default=0)
        if self.new_size != self.old_size or len(taps) > _MOST_TAPS or not 0 < reach < middle:
            return {}
        diagonals = (weight * torch.ones(self.new_size - abs(offset)).diag(offset) for offset, weight in taps.items())
        rest = self.matrix - sum(diagonals)
        rest[:reach, : 2 * reach] = rest[-reach:, -2 * reach :] = 0  # `_by_shifts` takes these from the matrix
        return taps if rest.abs().max() < 1e-6 else {}

    @cached_property
    def _blocks(self) -> list[tuple[slice, slice, Tensor]]:
        """Runs of rows without their zero columns, which makes the cost linear in the number of voxels."""
        band_rows = int(self.matrix[self.new_size // 2].count_nonzero()) * self.new_size // self.old_size
        height = _LEAST_BLOCK_ROWS * math.ceil((band_rows + 1) / _LEAST_BLOCK_ROWS)
        blocks, nonzero = [], to_array(self.matrix) != 0
        for start in range(0, self.new_size, height):
            rows = slice(start, start + height)
            used = np.flatnonzero(nonzero[rows].any(0))
            columns = slice(int(used[0]), int(used[-1]) + 1)
            blocks.append((rows, columns, self.matrix[rows, columns].contiguous()))
        return blocks


def filter_axes(values: Tensor, filters: Sequence[AxisFilter | None]) -> Tensor:
    """One filter per spatial axis; None leaves an axis as it is."""
    steps = [(axis, axis_filter) for axis, axis_filter in enumerate(filters, 2) if axis_filter]
    if math.prod([each.new_size / each.old_size for _, each in steps]) > 1:
        steps.reverse()  # the first axis is the cheapest, so it gets the most voxels
    for axis, axis_filter in steps:
        values = axis_filter(values, axis)
    return values


def _multiply(matrix: Tensor, lines: Tensor, out: Tensor | None = None) -> Tensor:
    count, _, stride = lines.shape
    if stride == 1:
        return torch.mm(lines.squeeze(2), matrix.T, out=None if out is None else out.squeeze(2)).unsqueeze(2)
    matrices = matrix.expand(count, -1, -1)
    if out is None or count <= _FEW_PRODUCTS:
        return torch.bmm(matrices, lines, out=out)
    return out.copy_(torch.bmm(matrices, lines))  # into a strided result, torch would wake its threads for each one
