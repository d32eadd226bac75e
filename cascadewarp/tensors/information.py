"""Normalized mutual information from a soft joint histogram, which can be differentiated."""

import torch
from torch import Tensor

_BINS = 32


def normalized_mutual_information(fixed: Tensor, warped: Tensor, weight: Tensor) -> Tensor:
    """(H(fixed) + H(warped)) / H(both), from 1 to 2, per batch entry, for intensities in [0, 1]."""
    joint = (_memberships(fixed) * weight.flatten(2)) @ _memberships(warped).transpose(1, 2)
    joint = joint / joint.sum((1, 2), keepdim=True).clamp(min=1e-6)
    return (_entropy(joint.sum(1)) + _entropy(joint.sum(2))) / _entropy(joint.flatten(1)).clamp(min=1e-6)


def _memberships(image: Tensor) -> Tensor:
    bins = torch.arange(_BINS, device=image.device)[:, None]
    return (1 - (image.flatten(2) * (_BINS - 1) - bins).abs()).clamp(min=0)


def _entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * (probabilities + 1e-9).log()).sum(1)
