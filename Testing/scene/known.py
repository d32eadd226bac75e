"""Results whose transform is known, made without the engine."""

import numpy as np
import SimpleITK as sitk
from scenes import AS_PNG, addVolume, matrix, waves

from cascadewarp.worker.conversion import image_arrays, take_image, transform_arrays
from cascadewarp.worker.messages import Message
from CascadeWarpLib.scene import frames, images, placement, transforms
from CascadeWarpLib.scene.placement import Placed
from CascadeWarpLib.scene.results import addImages, addResult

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
    "cascadewarp": "0.1.0",
    "start": "network",
    "quality": "standard",
    "affine_only": False,
    "smoothness": 0.5,
    "weights_sha256": None,
    "masks": [],
    "created": "2026-01-01T00:00:00",
    "versions": {},
    "overlap": 1.0,
    "local_correlation": 0.9,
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
    placed = {"fixed": Placed.onScreen(fixed), "moving": Placed.onScreen(moving)}
    grids = [each.grid for each in placed.values()]
    fixedImage, movingImage = (
        take_image(frames.toEngine("image", images.readVoxels(volume, grid), grid), "image")
        for volume, grid in zip((fixed, moving), grids)
    )
    known = knownTransform(fixedImage, movingImage, affineOnly)
    warped, arrays = sitk.Resample(movingImage, fixedImage, known), transform_arrays(known)
    node = transforms.createTransformNode(arrays, *grids, transforms.worldToLocal(images.anchor(moving)))
    result = addResult(node, report, fixed, moving)
    placement.store(result, {side: each.describe() for side, each in placed.items()}, arrays)
    for name, image in (("warped", warped), ("jacobian", warped * 0 + 1), ("subtraction", warped - 3)):
        addImages(result, Message("result", {"facts": {name: {}}}, image_arrays(name, image)), grids[0])
    return result


def addPair(scene, slices=1, fixedToRas=AS_PNG, movingToRas=AS_PNG):
    fixed = addVolume(scene, waves((slices, 40, 50)), fixedToRas, "current")
    return fixed, addVolume(scene, waves((slices + 10 * (slices > 1), 70, 60)), movingToRas, "prior")


GEOMETRIES = {
    "pictures": {"movingToRas": matrix((0, 0, 180), (1.2, 1.2, 1), (5, 9, 30))},
    "different planes": {"fixedToRas": matrix((80, 5, 10), (1, -1, 2), (9, 80, 7)), "movingToRas": matrix((0, 95, 0))},
    "oblique volumes": {"slices": 20, "fixedToRas": matrix((20, 30, 9), (1, -0.8, 1.5), (900, 5, 5))},
}
