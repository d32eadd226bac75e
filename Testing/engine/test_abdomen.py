"""Two generated people's abdomens, in two contrasts."""

import numpy as np
import SimpleITK as sitk
import torch
from measures import array, determinants, like
from scipy import ndimage

import cascadewarp
from cascadewarp.files.conversion import to_image, to_raster
from cascadewarp.training.abdomen_phantom import Tissue, add_body

# Center and half axes in LPS millimeters.
ORGANS = {
    Tissue.LIVER: [((-62, -5, 30), (68, 80, 62)), ((10, -48, 48), (62, 30, 32))],
    Tissue.SPLEEN: [((92, 48, 32), (26, 44, 44))],
    Tissue.RIGHT_KIDNEY: [((-66, 52, -56), (26, 28, 50))],
    Tissue.LEFT_KIDNEY: [((66, 48, -42), (26, 28, 50))],
}
KIDNEYS = Tissue.RIGHT_KIDNEY, Tissue.LEFT_KIDNEY
HOUNSFIELD = {Tissue.AIR: -1000, Tissue.LUNG: -800, Tissue.FAT: -100, Tissue.BONE: 400, "else": 45}
HOUNSFIELD |= {Tissue.LIVER: 110, Tissue.SPLEEN: 120} | dict.fromkeys(KIDNEYS, 170)
T2 = {Tissue.AIR: 0, Tissue.LUNG: 5, Tissue.FAT: 55, Tissue.MUSCLE: 45, Tissue.BONE: 35, "else": 70}
T2 |= {Tissue.LIVER: 80, Tissue.SPLEEN: 180} | dict.fromkeys(KIDNEYS, 200)


def person(seed, scale, brightness):
    rng = np.random.default_rng(seed)
    grid = sitk.Image([112, 96, 72], sitk.sitkUInt8)
    grid.SetSpacing([3.5] * 3)
    grid.SetOrigin([-194.25, -166.25, -124.25])
    points = np.moveaxis(np.indices((72, 96, 112))[::-1], 0, -1) * 3.5 + grid.GetOrigin()
    labels = np.zeros(points.shape[:-1], np.uint8)
    for organ, parts in ORGANS.items():
        shift_mm, size = rng.uniform(-14, 14, 3), rng.uniform(0.85, 1.15, 3)
        for center, half_axes in parts:
            labels[np.linalg.norm((points / scale - center - shift_mm) / half_axes / size, axis=-1) < 1] = organ
    torch.manual_seed(seed)
    body = to_raster(like(labels, grid))
    grid = to_image(add_body(body.with_values(body.values.byte())))
    tissues = sitk.GetArrayFromImage(grid)
    values = np.array([brightness.get(number, brightness["else"]) for number in range(max(Tissue) + 1)], float)[tissues]
    return like(ndimage.gaussian_filter(values + rng.normal(0, 8, values.shape), 0.5), grid), grid


def mean_dice(fixed, moving, transform):
    a, b = array(fixed), array(sitk.Resample(moving, fixed, transform, sitk.sitkNearestNeighbor))
    return np.mean([2 * ((a == k) & (b == k)).sum() / ((a == k).sum() + (b == k).sum()) for k in ORGANS])


def test_the_organs_of_two_people_are_matched_from_mr_to_ct():
    (mr, mr_labels), (ct, ct_labels) = person(0, 0.9, T2), person(1, 1.08, HOUNSFIELD)
    result = cascadewarp.register(sitk.Abs(mr), ct)
    assert result.report.situation == "Abdomen, MR and CT, two patients: deformable"
    assert mean_dice(mr_labels, ct_labels, sitk.Transform()) < 0.7
    assert mean_dice(mr_labels, ct_labels, result.transform) > 0.87
    assert determinants(result.transform, mr).min() > 0
