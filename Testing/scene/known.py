"""Results whose transform is known, made without the engine."""

import numpy as np
import SimpleITK as sitk
from scenes import AS_PNG, addVolume, matrix, waves

from cascadewarp.worker.conversion import take_image, transform_arrays
from CascadeWarpLib.scene import frames, images, placement, transforms
from CascadeWarpLib.scene.results import addResult

REPORT = {
    "verdict": "ok",
    "warnings": ['a; b: "c" <d> 5%'],
    "task": "general",
    "device": "cpu",
    "seconds": 1.0,
    "weights": "mine.npz",
    "calibrated": True,
    "negatives": [],
    "same_contrast": True,
    "jacobian_divided_by": 1.0,
}


def center(image):
    return np.array(image.TransformContinuousIndexToPhysicalPoint([size / 2 for size in image.GetSize()]))


def knownTransform(fixed, moving, affineOnly):
    dimension = fixed.GetDimension()
    affine = sitk.AffineTransform(dimension)
    affine.SetCenter(center(fixed))
    affine.Rotate(0, 1, 0.1)
    affine.Scale(0.8)
    affine.SetTranslation(center(moving) - center(fixed) + 2)
    if affineOnly:
        return affine
    steps = np.indices([24] * dimension)
    field = sitk.GetImageFromArray(np.stack([2.5 * np.sin(steps[a] / 3 + a) for a in range(dimension)], -1), True)
    field.SetSpacing([6, 7, 8][:dimension])
    field.SetDirection(matrix((0, 0, 25), (1, -1, 1))[:dimension, :dimension].ravel())
    field.SetOrigin(center(fixed) - center(field))
    return sitk.CompositeTransform([affine, sitk.DisplacementFieldTransform(field)])


def addKnownResult(fixed, moving, affineOnly=False, report=REPORT):
    grids = [images.worldGrid(volume) for volume in (fixed, moving)]
    fixedImage, movingImage = (
        take_image(frames.toEngine("image", images.readVoxels(volume, grid), grid), "image")
        for volume, grid in zip((fixed, moving), grids)
    )
    known = knownTransform(fixedImage, movingImage, affineOnly)
    warped = sitk.GetArrayFromImage(sitk.Resample(movingImage, fixedImage, known))
    node = transforms.createTransformNode(transform_arrays(known), *grids, transforms.worldToLocal(moving))
    outputs = {"warped": warped, "jacobian": np.ones_like(warped), "subtraction": warped - 3}
    result = addResult(node, outputs, report, fixed, moving, grids[0])
    sides = {"fixed": placement.describe(fixed, grids[0]), "moving": placement.describe(moving, grids[1])}
    placement.store(result, sides, transform_arrays(known))
    return result


def addPair(scene, slices=1, fixedToRas=AS_PNG, movingToRas=AS_PNG):
    fixed = addVolume(scene, waves((slices, 40, 50)), fixedToRas, "current")
    return fixed, addVolume(scene, waves((slices + 10 * (slices > 1), 70, 60)), movingToRas, "prior")


GEOMETRIES = {
    "pictures": {"movingToRas": matrix((0, 0, 180), (1.2, 1.2, 1), (5, 9, 30))},
    "different planes": {"fixedToRas": matrix((80, 5, 10), (1, -1, 2), (9, 80, 7)), "movingToRas": matrix((0, 95, 0))},
    "oblique volumes": {"slices": 20, "fixedToRas": matrix((20, 30, 9), (1, -0.8, 1.5), (900, 5, 5))},
}
