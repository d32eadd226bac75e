"""How one patient may look on another day or in another scanner. Values run from 0 to 1, in a CT from -1000 HU."""

import math

import numpy as np
import torch
from torch import Tensor

from cascadewarp.tensors.arrays import to_array, to_tensor
from cascadewarp.tensors.fields import identity_points, sample, squared_norm
from cascadewarp.tensors.filters import blur
from cascadewarp.tensors.raster import Raster
from cascadewarp.training.randomness import chance, pick, uniform
from Testing.benchmark.known_motion import TISSUE_ABOVE, blobs, offsets_mm

_FAT, _WATER, _MUSCLE, _BONE = 0.45, 0.5, 0.525, 0.65


def as_scanned(image: Raster, strength: float, is_ct: bool) -> Raster:
    """With tissue that has changed, things that have no counterpart, shading and noise."""
    values, n = image.values, image.dimension
    tissue = (blur(values, 1.5) > TISSUE_ABOVE).float()
    gain = 0.25 if is_ct else 0.5 if n == 2 else 1  # soft tissue spans little of a CT's range
    changed = (blobs(image, 80) + uniform(-0.5, 1)).clamp(0, 1) * tissue
    texture = 0.06 * blobs(image, uniform(5, 10)) + 0.08 * blobs(image, uniform(15, 30))
    values = values + changed * gain * strength * texture
    if chance(0.35):
        patches = (6 * (blobs(image, uniform(15, 35)) - uniform(1.7, 2.7))).clamp(0, 1) * tissue
        values = values.lerp(torch.full_like(values, max(0, uniform(-0.5, 0.8))), patches * (1 if n == 3 else 0.4))
    if not is_ct:
        values = (values * (0.15 * strength * blobs(image, 150)).exp()).clamp(min=0) ** math.exp(uniform(-0.2, 0.2))
    noise = gain * uniform(0.005, 0.02 + 0.04 * strength) * torch.randn_like(values)
    return image.with_values((values + noise).abs())


def resampled(image: Raster, axis: int, slice_mm: float, pixel_mm: float) -> Raster:
    """In slices across `axis`. Some scanners leave gaps between them, and so alias what they see."""
    spacings_mm = [slice_mm if each == axis else pixel_mm for each in range(3)]
    shape = np.clip(np.round(image.extent_mm / spacings_mm), 8, image.shape).astype(int).tolist()
    if chance(0.3):
        return image.with_values(sample(image.values, identity_points(shape, image.values.device)))
    return image.resized(shape)


def lump(image: Raster, radius_mm: float) -> Tensor:
    """1 in an uneven ball round a place in the tissue."""
    offsets = offsets_mm(image)
    places = offsets[0][:, blur(image.values, 3)[0, 0] > 0.5 * image.values.mean()]
    center = places[:, torch.randint(places.shape[1], ())].view(1, -1, *[1] * image.dimension)
    return (radius_mm * (1 + 0.2 * blobs(image, 40)) - squared_norm(offsets - center).sqrt()).div(3).clamp(0, 1)


def resected(image: Raster, is_ct: bool) -> Raster:
    """A cavity, filled with air, fat or fluid."""
    filling = pick([0, _FAT, _WATER]) if is_ct else uniform(0, 0.9)
    cavity = lump(image, uniform(15, 55)) * (blur(image.values, 1) > TISSUE_ABOVE)
    return image.with_values(image.values.lerp(torch.full_like(cavity, filling), cavity))


def other_phase(image: Raster) -> Raster:
    """Of contrast medium in a CT: what was enhanced fades, and other soft tissue brightens."""
    values = image.values
    soft = (1 - 4 * blur((values > _BONE).float(), 1)).clamp(0, 1)
    enhanced = (values - _MUSCLE).clamp(0, _BONE - _MUSCLE) * soft
    return image.with_values(values + enhanced * (uniform(-1, 0.5) + 0.8 * blobs(image, 70)).clamp(-1, 2))


def other_contrast(image: Raster) -> Raster:
    """Each band of intensity, of about an eighth of the tissue, gets a brightness of its own."""
    tissue = to_array(image.values[image.values > TISSUE_ABOVE])
    bands = [0, TISSUE_ABOVE, *np.percentile(tissue[::7], np.linspace(8, 98, 6))]
    tones = [0, 0, *(uniform(0.2, 1) for _ in bands[2:])]
    return image.with_values(blur(to_tensor(np.interp(to_array(blur(image.values, 0.7)), bands, tones)), 0.5))


def uptake(image: Raster) -> Raster:
    """A PET for a CT: faint fat and lungs, some bright organs, hot spots, and little sharpness."""
    smooth = blur(image.values, 0.7)
    bands, tones = [0, 0.04, 0.1, _FAT, _MUSCLE, 0.56, 0.8], [0, 0, 0.03, 0.04, 0.08, 0.12, 0.07]
    values = to_tensor(np.interp(to_array(smooth), bands, tones))
    organs = (blur((smooth > _WATER).float(), 3) > 0.8) * (3 * blobs(image, 70) + 1).clamp(0, 2)
    values *= 1 + uniform(0.3, 1.2) * organs + 0.25 * blobs(image, 30) + uniform(0.1, 0.6) * blobs(image, 6)
    for _ in range(3):
        values += lump(image, uniform(8, 20)) * (smooth > TISSUE_ABOVE) * uniform(0.3, 1.5)
    return image.with_values(values.clamp(min=0)).blurred(uniform(2, 4)).no_finer_than(uniform(3, 5))


def cone_beam(image: Raster) -> Raster:
    """A short, round field of view, with shading and streaks."""
    offsets = offsets_mm(image)
    seen = (squared_norm(offsets[:, :2]).sqrt() < uniform(100, 220)) & (offsets[:, 2:].abs() < uniform(60, 100))
    streaks = sum(uniform(0.003, 0.035) * blobs(image, size_mm) for size_mm in (5, 11, 22))
    # Scatter takes the contrast out of soft tissue.
    faded = image.values + uniform(0, 0.8) * (_WATER - image.values.clamp(0.42, 0.6)) * (image.values > 0.3)
    shaded = faded * (1 + uniform(0.04, 0.2) * blobs(image, 100)) + streaks * (image.values > 0.2)
    return image.with_values(blur(shaded, 0.7) * seen)


def with_arms(image: Raster, is_ct: bool) -> Raster:
    """Two arms, each with a bone, that lie beside the trunk."""
    wide = image.padded([0, 0, margin := round(70 / image.voxel_mm)])
    x, y, z = offsets_mm(wide).split(1, 1)
    values = wide.values * (x.abs() < image.extent_mm[2] / 2)
    occupied = to_array((values > 0.3).float().mean((0, 1, 2, 3))) > 0.15
    side_mm = min(int(occupied.sum()), image.shape[2] + margin) * image.voxel_mm / 2
    across_mm = x.abs() - side_mm - 25 + z * uniform(0, 0.15), y - uniform(-20, 50) + z * uniform(-0.2, 0.2)
    radii_mm = torch.hypot(*across_mm)
    tones = [0.55, 0.9, _MUSCLE, _FAT, 0] if is_ct else [0.8, 0.05, 0.35, 0.8, 0]
    arms = blur(to_tensor(np.take(tones, np.digitize(to_array(radii_mm), [6, 11, 32, 42]))), 0.6)
    return wide.with_values(torch.where(values > 0.3, values, values.maximum(arms)))


def cut(image: Raster, least_share: float) -> Raster:
    """Mostly from head to foot."""
    box, axis = [slice(0, size) for size in image.shape], 0 if chance(0.8) else pick(range(image.dimension))
    kept = min(image.shape[axis], max(8, round(image.shape[axis] * uniform(least_share, 0.95))))
    start = pick([0, image.shape[axis] - kept, round(uniform(0, image.shape[axis] - kept))])
    box[axis] = slice(start, start + kept)
    return image.cropped(box)
