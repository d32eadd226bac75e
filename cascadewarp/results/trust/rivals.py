"""Second opinions on a transform: whether another motion would match the images as well, or better."""

import torch
from torch import Tensor
from torch.nn import functional

from cascadewarp.tensors.correlation import LocalNCC, weighted_mean
from cascadewarp.tensors.fields import sample
from cascadewarp.tensors.filters import blur, resize, standardize_locally
from cascadewarp.tensors.mapping import Mapping
from cascadewarp.tensors.raster import Raster

NOISE = 0.01  # contrast below this share of the intensity range counts as none

_BINS = 48
_REACH_VOXELS = 2
_SHARPNESS = 15  # the log odds that a unit of correlation is worth
_SMOOTHED_MM = 15


def rival_shifts(images: Raster, tissue: Tensor, same_contrast: bool) -> tuple[Tensor, list[float]]:
    """Tries every shift of up to two voxels. `images` has the fixed one, the warped one, and where both are seen.

    Returns four channels for each of two windows, at half the resolution, and four figures for a shift of the whole.
    """
    fixed, warped, seen = images.values.split(1, 1)
    if not same_contrast:
        fixed, warped = _in_one_contrast(fixed, warped, seen)
    n, half = images.dimension, [max(2, size // 2) for size in images.shape]
    a, b = (standardize_locally(image, 2, NOISE) * seen for image in (fixed, warped))
    shifted = functional.pad(b[0, 0], [_REACH_VOXELS] * 2 * n)
    for axis, size in enumerate(images.shape):
        shifted = shifted.unfold(axis, size, 1)
    products = blur(resize((shifted * a[0, 0]).reshape(1, -1, *images.shape), half), 0.8)
    energies = blur(resize(torch.cat([a * a, b * b], 1), half), 0.8) + 0.01
    correlations = products * energies.prod(1, keepdim=True).rsqrt()

    steps = torch.arange(-_REACH_VOXELS, _REACH_VOXELS + 1.0)
    lengths = torch.cartesian_prod(*[steps] * n).norm(dim=1).view(1, -1, *[1] * n)
    local = [_local_rivals(each, lengths, images.voxel_mm) for each in (correlations, blur(correlations, 1.5))]
    weight = resize(tissue, half)
    means = (correlations * weight).flatten(2).sum(2) / weight.sum().clamp(min=1)
    return torch.cat(local, 1), _overall_rivals(means.view([len(steps)] * n), images.voxel_mm)


def rival_fields(fixed: Raster, moving: Raster, mapping: Mapping, seen: Tensor, same_contrast: bool) -> list[Tensor]:
    """By how much the match would rise without the displacement, and with a smoother one, on the grid of `fixed`."""
    if mapping.displacement is None:
        return [torch.zeros_like(seen)] * 2
    ncc, source = LocalNCC(fixed.values, 1.2, NOISE), moving.no_finer_than(fixed.voxel_mm).values
    smoother = fixed.with_values(mapping.displacement_on(fixed.shape)).blurred(_SMOOTHED_MM).values
    matches = []
    for displacement in (mapping.displacement, None, smoother):
        warped = sample(source, Mapping(mapping.affine, displacement).points(fixed.shape))
        matches.append(ncc(warped if same_contrast else _repainted(warped, fixed.values, seen)))
    return [rival - matches[0] for rival in matches[1:]]


def _local_rivals(correlations: Tensor, lengths: Tensor, voxel_mm: float) -> Tensor:
    """The expected shift, the best one's lead over none, the lead of none over all far ones, and the match itself."""
    here = correlations[:, correlations.shape[1] // 2, None]
    best, best_far = (each.amax(1, keepdim=True) for each in (correlations, correlations - 2 * (lengths < 2)))
    odds = (correlations - best).mul_(_SHARPNESS).clamp_(min=-20).exp_()
    expected_mm = (odds * lengths).sum(1, keepdim=True) / odds.sum(1, keepdim=True) * voxel_mm
    return torch.cat([(expected_mm + 0.5).log(), (best - here + 0.01).log(), here - best_far, here], 1)


def _overall_rivals(means: Tensor, voxel_mm: float) -> list[float]:
    """How far away a parabola puts the peak, how sharp that is, the match itself, and the best shift's lead."""
    middle = [_REACH_VOXELS] * means.ndim
    lines = torch.stack([means.movedim(axis, -1)[*middle[1:]] for axis in range(means.ndim)])
    before, here, after = lines[:, _REACH_VOXELS - 1 : _REACH_VOXELS + 2].T
    stiffness = (2 * here - before - after).clamp(min=0) + 0.002
    peak_mm = ((after - before) / stiffness).norm() * voxel_mm / 2
    figures = (peak_mm + 0.3).log(), stiffness.min().log(), here[0], (means.max() - here[0] + 0.003).log()
    return [float(each) for each in figures]


def _in_one_contrast(fixed: Tensor, warped: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
    """Of the two images, the one that tells more about the other is repainted in the other's tones."""

    def unexplained(repainted: Tensor, original: Tensor) -> float:
        spread = weighted_mean((original - weighted_mean(original, seen)).square(), seen)
        return float(weighted_mean((original - repainted).square(), seen) / spread.clamp(min=1e-9))

    new_fixed, new_warped = _repainted(fixed, warped, seen), _repainted(warped, fixed, seen)
    return (
        (new_fixed, warped) if unexplained(new_fixed, warped) < unexplained(new_warped, fixed) else (fixed, new_warped)
    )


def _repainted(image: Tensor, other: Tensor, seen: Tensor) -> Tensor:
    """Each intensity of `image` gives way to the mean of `other` where it occurs."""
    bins = (image.clamp(0, 1) * (_BINS - 1)).round_().long().flatten()
    sums = torch.zeros(2, _BINS).index_add_(1, bins, torch.stack([(other * seen).flatten(), seen.flatten()]))
    total, count = blur(sums.view(1, 2, 1, -1), 1)[0, :, 0]
    return (total / count.clamp(min=1e-3))[bins].view_as(image)
