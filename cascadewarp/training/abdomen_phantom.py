"""A random body around a map of abdominal organs, and images painted from it.

No abdominal MR is licensed for training distributed weights, so the networks learn its look from these.
"""

import math
from enum import IntEnum

import torch
from torch import Tensor

from cascadewarp.errors import InputError
from cascadewarp.tensors.arrays import to_tensor
from cascadewarp.tensors.fields import identity_points
from cascadewarp.tensors.filters import blur, resize
from cascadewarp.tensors.raster import Raster
from cascadewarp.training.randomness import chance, pick, smooth_noise, uniform


class Tissue(IntEnum):
    """Up to 14, the numbers that a label map must use; the rest are made up around them."""

    AIR, LIVER, SPLEEN, RIGHT_KIDNEY, LEFT_KIDNEY = range(5)
    GALLBLADDER, ESOPHAGUS, STOMACH, AORTA, VENA_CAVA, VEINS, PANCREAS, RIGHT_ADRENAL, LEFT_ADRENAL = range(6, 15)
    FAT, MUSCLE, BONE, FLUID, LUNG, HEART, BOWEL, BOWEL_CONTENT, SKIN, STOMACH_CONTENT = range(15, 25)


# The range of brightness in contrast-enhanced CT, fat-suppressed T2 and T1.
_SOFT = ((0.4, 0.6), (0.15, 0.45), (0.25, 0.55))
_BLOOD = ((0.45, 0.95), (0.0, 0.6), (0.05, 0.8))
_BRIGHTNESS = {
    Tissue.AIR: ((0, 0), (0, 0.02), (0, 0.02)),
    Tissue.LUNG: ((0, 0), (0, 0.06), (0, 0.06)),
    Tissue.LIVER: ((0.45, 0.7), (0.13, 0.42), (0.35, 0.65)),
    Tissue.SPLEEN: ((0.45, 0.75), (0.4, 0.95), (0.25, 0.6)),
    Tissue.RIGHT_KIDNEY: ((0.45, 0.9), (0.45, 0.95), (0.25, 0.7)),
    Tissue.GALLBLADDER: ((0.3, 0.4), (0.5, 1.2), (0.1, 0.6)),
    Tissue.FLUID: ((0.3, 0.45), (0.6, 1.2), (0.05, 0.25)),
    Tissue.STOMACH_CONTENT: ((0, 0.7), (0.1, 1.2), (0, 0.6)),
    Tissue.BOWEL_CONTENT: ((0, 0.7), (0.3, 1.2), (0, 0.6)),
    Tissue.FAT: ((0, 0.12), (0.03, 0.28), (0.1, 1.0)),
    Tissue.MUSCLE: ((0.38, 0.5), (0.07, 0.22), (0.2, 0.4)),
    Tissue.SKIN: ((0.1, 0.4), (0.08, 0.4), (0.2, 0.6)),
    Tissue.BONE: ((0.7, 1.1), (0.05, 0.25), (0.15, 0.5)),
    **dict.fromkeys((Tissue.AORTA, Tissue.VENA_CAVA, Tissue.VEINS, Tissue.HEART), _BLOOD),
}


def add_body(organs: Raster) -> Raster:
    """An upright organ map, with a body wall, spine, lungs and bowel in place of its background."""
    spacing_mm = float(organs.extent_mm[2] / organs.shape[2])
    margin = round(50 / spacing_mm)
    organs = organs.cropped([slice(0, organs.shape[0]), *(slice(-margin, n + margin) for n in organs.shape[1:])])
    labels, shape, device = organs.values[0, 0], organs.shape, organs.values.device
    if not {Tissue.LIVER, Tissue.RIGHT_KIDNEY, Tissue.LEFT_KIDNEY} <= set(labels.unique().tolist()):
        raise InputError("A label map without an image must outline the liver (1) and kidneys (3, 4); add its image.")

    def noise(cell_mm: float) -> Tensor:
        return smooth_noise(1, shape, cell_mm / spacing_mm, device)[0, 0]

    x, y, z = identity_points(shape, device)[0] * to_tensor(organs.extent_mm[::-1] / 2).view(3, 1, 1, 1)
    kidneys = [labels == Tissue.RIGHT_KIDNEY, labels == Tissue.LEFT_KIDNEY]
    x, y = (axis - sum(axis[kidney].mean() for kidney in kidneys) / 2 for axis in (x, y))
    outside_mm = _distance_from_hull(x[0], y[0], (labels > 0).any(0)) + 2 * noise(60) + uniform(-4, 3)
    wall_mm = uniform(7, 16) + uniform(10, 25) * torch.exp(-((x / 70) ** 2)) * (y > 0)
    skin_mm = wall_mm + uniform(3, 30)
    above_dome_mm = z - z[labels == Tissue.LIVER].max() + uniform(30, 60) * torch.exp(outside_mm.clamp(max=0) / 25)
    spine_y, loops, crowding = uniform(-12, 4), noise(uniform(14, 26)) + 0.5 * noise(60), uniform(-0.3, 0.9)
    gut = (outside_mm < -2) & (y < uniform(-20, 15))
    vertebra = x**2 + (y - spine_y) ** 2 < uniform(16, 21) ** 2
    layers = [
        (outside_mm < skin_mm + 2, Tissue.SKIN),
        (outside_mm < skin_mm, Tissue.FAT),
        ((outside_mm < wall_mm) & (outside_mm > 0), Tissue.MUSCLE),
        (((outside_mm - 5).abs() < 3.5) & (torch.sin((z - 0.6 * y) / 4.5) > 0.4) & (x.abs() > 30), Tissue.BONE),
        (gut & (loops > crowding), Tissue.BOWEL),
        (gut & (loops > crowding + uniform(0.3, 0.8)), Tissue.BOWEL_CONTENT),
        (gut & (loops > crowding + 0.3) & (noise(40) > 0.7), Tissue.AIR),
        ((outside_mm < 0) & (above_dome_mm > 0) & (x.abs() > 18), Tissue.LUNG),
        (
            (outside_mm < 0) & (((x - 20) / 60) ** 2 + ((y + 85) / 48) ** 2 + ((above_dome_mm - 30) / 45) ** 2 < 1),
            Tissue.HEART,
        ),
        ((x.abs() < 55) & (y > spine_y + 25) & (outside_mm < wall_mm), Tissue.MUSCLE),
        ((x.abs() - 30) ** 2 + (y - spine_y - 5) ** 2 < 3 * (z[kidneys[0]].max() - z), Tissue.MUSCLE),
        (vertebra | (x**2 + (y - spine_y - 30) ** 2 < 14**2), Tissue.BONE),
        (vertebra & (torch.sin(z / 5) > 0.75), Tissue.PANCREAS),  # discs, about as bright
        (x**2 + (y - spine_y - 28) ** 2 < 8**2, Tissue.FLUID),
    ]
    body = torch.zeros_like(labels)
    for where, tissue in layers:
        body.masked_fill_(where, tissue)
    body = torch.where(labels > 0, labels, body)
    in_stomach = blur((labels == Tissue.STOMACH).float()[None, None], 2)[0, 0] > 0.8
    return organs.with_values(body.masked_fill_(in_stomach, Tissue.STOMACH_CONTENT)[None, None])


def paint(tissues: Tensor, spacing_mm: float) -> Tensor:
    """An image of a tissue map whose rows and columns are twice as fine as the result, for partial volume."""
    device, shape = tissues.device, (tissues.shape[2], tissues.shape[3] // 2, tissues.shape[4] // 2)
    contrast = pick([0, 1, 1, 1, 2])
    brightness = torch.tensor([uniform(*_BRIGHTNESS.get(t, _SOFT)[contrast]) for t in range(max(Tissue) + 1)])  # type: ignore[call-overload]
    if chance(0.15):
        brightness[1:] = torch.rand(len(brightness) - 1)
    brightness[Tissue.LEFT_KIDNEY] = brightness[Tissue.RIGHT_KIDNEY]
    index = tissues.long()
    image = resize(brightness.to(device)[index], shape)
    roughness = (0.22 * torch.rand(len(brightness), device=device) ** 1.5)[index[..., ::2, ::2]]
    image = image * (1 + roughness * smooth_noise(1, shape, uniform(5, 12) / spacing_mm, device))
    vessels = (smooth_noise(1, shape, uniform(6, 12) / spacing_mm, device) - uniform(1, 2)).clamp(0, 1)
    image = image + uniform(-0.2, 0.5) * vessels * (index[..., ::2, ::2] > 0)
    coil = uniform(0, 0.3 if contrast else 0) * smooth_noise(1, shape, 120 / spacing_mm, device)
    return (image * coil.exp()).clamp(0, 1)


def _distance_from_hull(x_mm: Tensor, y_mm: Tensor, shadow: Tensor) -> Tensor:
    """Signed distance, in an axial plane, from the convex hull of the organs' shadow and its mirror image."""
    angles = torch.linspace(-math.pi / 2, math.pi / 2, 17)[:, None, None]
    reach = x_mm.abs() * angles.cos() + y_mm * angles.sin()
    return (reach - reach[:, shadow].amax(1)[:, None, None]).amax(0)
