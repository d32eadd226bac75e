"""Mutual information from a soft joint histogram, for intensities in [0, 1]."""

import torch
from torch import Tensor

from cascadewarp.tensors.filters import blur

_BINS = 32


def normalized_mutual_information(fixed: Tensor, warped: Tensor, weight: Tensor) -> Tensor:
    """(H(fixed) + H(warped)) / H(both), from 1 to 2, per batch entry; autograd can differentiate it."""
    joint = (_memberships(fixed) * weight.flatten(2)) @ _memberships(warped).transpose(1, 2)
    joint = joint / joint.sum((1, 2), keepdim=True).clamp(min=1e-6)
    return (_entropy(joint.sum(1)) + _entropy(joint.sum(2))) / _entropy(joint.flatten(1)).clamp(min=1e-6)


def pointwise_information(fixed: Tensor, warped: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """At each voxel of one pair, ``log p(f, w) / (p(f) p(w))`` and its derivative by the warped value."""
    position = warped * (_BINS - 1.001)
    fraction = position.frac()
    cell = (fixed * (_BINS - 1)).round_().mul_(_BINS).add_(position).long()
    counts = warped.new_zeros(_BINS**2).index_add_(0, cell.flatten(), (weight * (1 - fraction)).flatten())
    counts.index_add_(0, cell.flatten() + 1, (weight * fraction).flatten())
    joint = blur(counts.view(1, 1, _BINS, _BINS), 0.8)[0, 0] + 0.1
    table = (joint * joint.sum() / (joint.sum(0, keepdim=True) * joint.sum(1, keepdim=True))).log().flatten()
    below, rise = table[cell], table.diff()[cell]
    return below.addcmul_(rise, fraction), rise.mul_(_BINS - 1)


def _memberships(image: Tensor) -> Tensor:
    bins = torch.arange(_BINS, device=image.device)[:, None]
    return (1 - (image.flatten(2) * (_BINS - 1) - bins).abs()).clamp(min=0)


def _entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * (probabilities + 1e-9).log()).sum(1)
