"""MIND-SSC (Heinrich et al., 2013): a description of local structure that CT and MR share."""

from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional

from cascadewarp.tensors.filters import blur


def mind_ssc(image: Tensor, sigma_voxels: float = 0.8, noise: float = 0.02) -> Tensor:
    """How alike each two adjacent neighbors of a voxel are, less their mean: 12 channels in 3D, 4 in 2D."""
    shape = image.shape[2:]
    padded = functional.pad(image, [1, 1] * len(shape), mode="replicate")

    def neighbor(axis: int, offset: int) -> Tensor:
        starts = [1 + offset * (other == axis) for other in range(len(shape))]
        return padded[:, :, *(slice(start, start + size) for start, size in zip(starts, shape))]

    differences = [
        neighbor(first, a) - neighbor(second, b)
        for first, second in combinations(range(len(shape)), 2)
        for a in (-1, 1)
        for b in (-1, 1)
    ]
    distance = blur(torch.cat(differences, 1).square_(), sigma_voxels)
    distance -= distance.amin(1, keepdim=True)
    likeness = distance.div_(-distance.mean(1, keepdim=True) - noise**2).exp_()
    return likeness.sub_(likeness.mean(1, keepdim=True))
