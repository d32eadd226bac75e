"""The full search that starts an alignment: every shift at once, by FFT, at each of several zooms."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.fields import squared_norm
from cascadewarp.tensors.filters import resize, standardize_locally
from cascadewarp.tensors.mind import mind_ssc
from cascadewarp.tensors.raster import Raster

_FFT_MULTIPLE = 8  # sides with large prime factors take three times as long


def search(pair: ScanPair, poses: Sequence[Tensor], spacing_mm: float, zooms: Sequence[float] = (1,)) -> list[Tensor]:
    """Each of the centered affines `poses`, zoomed and shifted to where coarse features correlate most; best first."""
    fixed_organs, moving_organs = pair.organ_features or (None, None)
    pattern, candidates = _features(pair.fixed, fixed_organs, pair, spacing_mm), []
    for zoom in zooms:
        scene = _features(pair.moving, moving_organs, pair, spacing_mm * zoom)
        for pose in poses:
            zoomed = pose.clone()
            zoomed[:, :-1] *= zoom
            candidates.append(_best_shift(pattern, scene, zoomed))
    return [affine for _, affine in sorted(candidates, key=lambda candidate: -candidate[0])]


def _best_shift(pattern: Raster, scene: Raster, start: Tensor) -> tuple[float, Tensor]:
    """The significance of the best match, which grows with its correlation and its overlap, and its affine."""
    margins = [(size + 1) // 2 for size in scene.shape]
    canvas = pattern.with_values(pattern.values[:, :1]).padded(margins)  # only its grid matters
    scene = Raster(scene.values, pattern.cube_to_lps_mm @ np.linalg.inv(to_array(start[0])))
    placed = pattern.values[0], scene.sampled_on(canvas).values[0]
    if not pattern.values.is_cuda:  # MPS may have no FFT
        placed = placed[0].cpu(), placed[1].cpu()
    shape = [size + -size % _FFT_MULTIPLE for size in canvas.shape]
    a, b = torch.fft.rfftn(placed[0], shape).conj(), torch.fft.rfftn(placed[1], shape)
    sums = torch.stack([(a[2:] * b[2:]).sum(0), a[0] * b[0], a[1] * b[0], a[0] * b[1]])
    products, overlap, *energies = torch.fft.irfftn(sums, shape)
    correlation = products * ((energies[0] + 1) * (energies[1] + 1)).rsqrt()
    share = overlap.clamp(min=0) / (placed[0][0].sum() * placed[1][0].sum()).sqrt().clamp(min=1)
    significance = correlation.clamp(-0.99, 0.99).atanh() * share.sqrt()
    sizes, peak = np.array(shape), np.unravel_index(int(significance.argmax()), shape)
    shift_voxels = (np.subtract(peak, margins) + sizes // 2) % sizes - sizes // 2  # shifts wrap round
    shift = torch.eye(pattern.dimension + 1)
    shift[:-1, -1] = to_tensor((2 * shift_voxels / pattern.shape)[::-1])
    return float(significance.max()), start @ shift.to(start.device)


def _features(scan: Scan, organs: Raster | None, pair: ScanPair, spacing_mm: float) -> Raster:
    """How much each voxel counts, its energy, and then features with a mean near 0."""
    image = scan.intensity.at_spacing(spacing_mm)
    features = standardize_locally(image.values, 3, noise=0.05) if pair.same_contrast else mind_ssc(image.values)
    if organs:
        features = torch.cat([features, 2 * organs.resized(image.shape).values], 1)
    weight = resize(scan.weight_or_one, image.shape)
    return image.with_values(torch.cat([weight, weight * squared_norm(features), weight * features], 1))
