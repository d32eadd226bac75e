"""What two registered images and their transform say, place by place, about how far it may be off."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cascadewarp.anatomy.counterparts import within_fields_of_view
from cascadewarp.anatomy.masks import signed_distances
from cascadewarp.anatomy.scan import ScanPair
from cascadewarp.results.deformation import Deformation
from cascadewarp.results.trust.rivals import NOISE, rival_fields, rival_shifts
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.correlation import weighted_mean
from cascadewarp.tensors.fields import squared_norm
from cascadewarp.tensors.filters import blur, blur_amid_zeros, gradient, resize, standardize_locally
from cascadewarp.tensors.raster import Raster

# Lengths are working millimeters.
_CELL_MM, _MOST_CELLS = 4.5, 70_000
_SEARCHED_MM, _MOST_SEARCHED = 6, 25_000
_FINEST_MM, _COARSEST_MM, _MOST_VOXELS = {2: 1.5, 3: 2.5}, 10, 600_000
_WINDOWS_MM = 6, 16  # Gaussian sigmas; at a coarse scale, one and two voxels
_SLIP_WINDOWS_MM = 4, 9, 20
_TISSUE_ABOVE = 0.05
_LEAST_USUAL_MATCH = 0.3  # a pair that shares less fine detail, as PET and CT do, lacks it nowhere in particular
_LEAST_SHARED_EDGES = 0.1  # round a cell: noise gives less, and a clear edge three times as much
_SUMMARIZED = 4  # of a match's features, the first are also averaged over the whole image


@dataclass(frozen=True)
class Evidence:
    local: Raster  # a channel for each feature; on the fixed scan, in LPS millimeters
    overall: Tensor  # the features of the whole pair
    tissue: Tensor  # from 0 in air to 1
    seen: Tensor  # from 0 where the moving image does not reach to 1
    match: Tensor  # of fine detail, as a share of what is usual in this pair
    blank_mm: Tensor  # the distance from the nearest edge that both images show


def gather_evidence(pair: ScanPair, deformation: Deformation) -> Evidence:
    """How well and how firmly the images match, whether another motion matches as well, and what the field does."""
    mapping = pair.from_patient(deformation.affine_mm, deformation.field)
    pair = within_fields_of_view(pair, mapping) if pair.dimension == 3 else pair
    scan = pair.fixed.intensity
    finest_mm = max(_FINEST_MM[pair.dimension], scan.spacing_for(_MOST_VOXELS))
    fixed, *warped_and_seen = pair.overlaid(mapping, finest_mm, cubic=True)
    images = fixed.with_values(torch.cat([fixed.values, *warped_and_seen], 1))
    coarse = images.resized(scan.shape_at(_CELL_MM, most_voxels=_MOST_CELLS))
    shades, _, seen = coarse.values.split(1, 1)
    cells, tissue = coarse.shape, (blur(shades, 0.7) > _TISSUE_ABOVE).float()

    def mean(values: Tensor) -> float:
        return float(weighted_mean(values, tissue * seen))

    local, shared_edges = [], []
    overall: list[float] = []
    for spacing_mm in np.geomspace(finest_mm, max(_COARSEST_MM, 2 * finest_mm), 3).tolist():
        products = _products(images.at_spacing(spacing_mm), pair.same_contrast)
        products = products.resized([min(sizes) for sizes in zip(products.shape, cells)])
        shared_edges.append(products.values[:, :1])
        for voxels, window_mm in enumerate(_WINDOWS_MM, 1):
            sums = products.blurred(max(window_mm, voxels * spacing_mm)).no_finer_than(window_mm / 2).values
            local.append(resize(_match(sums, spacing_mm), cells))
        overall += map(mean, local[-1].split(1, 1)[:_SUMMARIZED])
    match, blank_mm = torch.ones_like(seen), torch.zeros_like(seen)
    if overall[0] > _LEAST_USUAL_MATCH:
        match = local[0][:, :1] / overall[0]
        has_edges = to_array(blur(resize(shared_edges[0], cells), 0.7))[0, 0] >= _LEAST_SHARED_EDGES
        blank_mm = to_tensor(signed_distances(has_edges).clip(0, max(cells)) * coarse.voxel_mm)[None, None]

    searched = images.resized(scan.shape_at(_SEARCHED_MM, most_voxels=_MOST_SEARCHED))
    shifts, shift_of_all = rival_shifts(searched, tissue * seen, pair.same_contrast)
    still, smoother = rival_fields(coarse.with_values(shades), pair.moving.intensity, mapping, seen, pair.same_contrast)
    half_extent_mm = to_tensor(scan.extent_mm[::-1] / 2).view(1, -1, *[1] * len(cells))
    field_mm = coarse.with_values(mapping.displacement_on(cells) * half_extent_mm)
    slip = _slip(field_mm)
    # How far a place has been moved, where leaving it would match as well.
    needless = (squared_norm(field_mm.values) * (10 * still.clamp(-2, 0.1)).exp() + 0.1).log()
    depth = blur_amid_zeros(seen, 1.5, margin_voxels=3)
    local += [resize(shifts, cells), still, smoother, needless, slip, _strain(field_mm)]
    local += [seen, blur(seen, 3), depth, blur(tissue, 2)]
    overall += [*shift_of_all, mean(slip[:, :1]), mean(slip[:, 4:5]), pair.same_contrast, deformation.field is None]
    overall += [mean(depth), np.log(1 + float((tissue * seen).sum()) * coarse.voxel_mm ** len(cells) / 1000)]
    overall += [np.log(finest_mm), *_voxel_sizes(pair, deformation)]
    features = Raster(torch.cat(local, 1), pair.fixed.cube_to_lps_mm)
    return Evidence(features, to_tensor(overall), tissue, seen, match, blank_mm)


def _products(images: Raster, same_contrast: bool) -> Raster:
    """At each voxel: of the edges, then of each image with itself, then of the two at no shift and one voxel aside."""
    fixed, warped, seen = images.values.split(1, 1)
    edges = [_edge_tensor(image) * seen for image in (fixed, warped)]
    a, b = (standardize_locally(image, 2, NOISE) * seen for image in (fixed, warped)) if same_contrast else edges
    n, padded = images.dimension, functional.pad(b, [1, 1] * images.dimension)
    starts = [[1] * n] + [[1 + step * (other == axis) for other in range(n)] for axis in range(n) for step in (-1, 1)]
    shifted = (padded[:, :, *(slice(at, at + size) for at, size in zip(start, images.shape))] for start in starts)
    products = [_dot(*edges), *map(squared_norm, (*edges, a, b)), *(_dot(a, each) for each in shifted)]
    return images.with_values(torch.cat(products, 1))


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


def _edge_tensor(image: Tensor) -> Tensor:
    """The direction of each edge, without its sign, so that unrelated edges have a product of 0 on average.

    No term fits it, so a deformation cannot flatter it, and it means the same in any two contrasts.
    """
    slopes = gradient(image)[:, 0]
    unit = (slopes * (squared_norm(slopes) + NOISE**2).rsqrt_()).split(1, 1)
    mean_square = sum(each * each for each in unit) / len(unit)
    axes = combinations_with_replacement(range(len(unit)), 2)
    return torch.cat([unit[i] * unit[i] - mean_square if i == j else 2**0.5 * unit[i] * unit[j] for i, j in axes], 1)


def _match(sums: Tensor, spacing_mm: float) -> Tensor:
    """From the sums of `_products` over a window."""
    edges, fixed_edges, warped_edges, fixed, warped = sums[:, :5].split(1, 1)
    correlations = sums[:, 5:] * ((fixed + 0.01) * (warped + 0.01)).rsqrt()
    here, before, after = correlations[:, :1], correlations[:, 1::2], correlations[:, 2::2]
    stiffness = (2 * here - before - after).clamp_(min=0).add_(0.02)
    peak_mm = squared_norm((after - before) / stiffness).sqrt_() * (spacing_mm / 2)  # of a parabola through the three
    features = [
        here,
        edges * ((fixed_edges + 0.01) * (warped_edges + 0.01)).rsqrt(),
        (peak_mm + 0.3).log(),
        stiffness.mean(1, keepdim=True).log(),
        stiffness.amin(1, keepdim=True).log(),
        (fixed_edges + 0.01).log(),
        ((fixed_edges + 0.01) / (warped_edges + 0.01)).log().abs(),
    ]
    return torch.cat(features, 1)


def _slip(field_mm: Raster) -> Tensor:
    """In each window, how much the motion varies and how far this place's differs; and last, how large that is.

    Beside a surface on which tissue slides, a place may have been given the motion of the other side.
    """
    own, squares = field_mm.values, squared_norm(field_mm.values)
    features = []
    for window_mm in _SLIP_WINDOWS_MM:
        usual, usual_square = (
            field_mm.with_values(torch.cat([own, squares], 1)).blurred(window_mm).values.split(own.shape[1], 1)
        )
        features += [(usual_square - squared_norm(usual)).clamp_(min=0), squared_norm(own - usual)]
    return torch.cat([*features, squares], 1).add_(0.1).log_()


def _strain(field_mm: Raster) -> Tensor:
    """How much the field stretches and how sharply it bends, near and far."""
    slopes = gradient(field_mm.values / field_mm.voxel_mm)
    stretch = squared_norm((slopes + slopes.transpose(1, 2)).flatten(1, 2) / 2)
    bend = squared_norm(gradient(slopes.flatten(1, 2)).flatten(1, 2))
    both = torch.cat([stretch, bend], 1)
    return torch.cat([blur(both, 0.7), blur(both, 2.5)], 1).add_(0.02**2).log_()


def _voxel_sizes(pair: ScanPair, deformation: Deformation) -> list[float]:
    """The logarithm of the longest side of a voxel, in the finer and in the coarser image."""
    if pair.dimension == 2:
        return [0, 0]
    sides_mm = sorted(max(grid.GetSpacing()) for grid in (deformation.fixed_grid, deformation.moving_grid))
    working_sides_mm = np.divide(sides_mm, pair.fixed.working_to_lps_mm[0, 0])
    return np.log(working_sides_mm.clip(2, 8)).tolist()
