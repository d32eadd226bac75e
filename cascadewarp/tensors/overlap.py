"""Agreement between label maps."""

from itertools import product

import torch
from torch import Tensor

ORGAN_CHANNELS = 6
MAX_ORGANS = 31  # as many as six channels can tell apart


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """``(batch, 1, ...)`` label numbers to ``(batch, classes, ...)``, the background first."""
    return torch.zeros(len(labels), classes, *labels.shape[2:], device=labels.device).scatter_(1, labels.long(), 1.0)


def soft_dice(a: Tensor, b: Tensor) -> Tensor:
    """Per batch entry, the mean over channels of the Dice overlap of two probability maps; 1 where both are empty."""
    a, b = a.flatten(2), b.flatten(2)
    return ((2 * (a * b).sum(2) + 1) / ((a * a).sum(2) + (b * b).sum(2) + 1)).mean(1)


def encode_organs(probabilities: Tensor, gains: Tensor | float = 1) -> Tensor:
    """At most `ORGAN_CHANNELS` channels in which any two organs differ, so that many cost no more to warp than few."""
    organs = probabilities.shape[1]
    if organs <= ORGAN_CHANNELS:
        return probabilities
    even_words = [word for word in product((0.0, 1.0), repeat=ORGAN_CHANNELS) if sum(word) in (2, 4, 6)]
    codes = torch.tensor(sorted(even_words, key=sum)[:organs], device=probabilities.device) / 2**0.5
    return ((codes.T * gains) @ probabilities.flatten(2)).unflatten(2, probabilities.shape[2:])
