"""Where two images lay when they were registered, so that a result stays usable after their parents have changed."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
import vtk

from cascadewarp import InputError
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.scene import frames, images, transforms
from CascadeWarpLib.scene.images import Grid
from CascadeWarpLib.scene.points import readPoints
from CascadeWarpLib.scene.results import Result, resultsOfPair

_ATTRIBUTE = "CascadeWarp.Placement"


def describe(volume: slicer.vtkMRMLVolumeNode, grid: Grid) -> dict[str, Any]:
    toWorld = images.linearMatrix(images.localToWorld(volume))
    return {
        "toWorld": None if toWorld is None else toWorld.tolist(),
        "outline": _outline(grid),
        "checksum": _checksum(volume),
    }


def store(result: Result, sides: dict[str, dict[str, Any]], arrays: dict[str, np.ndarray]) -> None:
    """`sides` has what `describe` gave for "fixed" and "moving", and `arrays` are the worker's."""
    cells = math.prod(arrays["field"].shape[:-1]) if "field" in arrays else 0
    result.transform.SetAttribute(_ATTRIBUTE, json.dumps(sides | {"affine": arrays["affine"].tolist(), "cells": cells}))


def fieldTransform(result: Result) -> slicer.vtkOrientedGridTransform | None:
    """The local deformation within the result's transform; None if it is affine."""
    return transforms.findGridTransform(result.transform, _stored(result)["cells"])


@dataclass(frozen=True)
class PlacedImage:
    """The fixed or the moving image of a result, at its place during the registration."""

    result: Result
    side: str
    volume: slicer.vtkMRMLScalarVolumeNode
    toWorld: np.ndarray | None  # None under a non-linear parent, which then has to be still there
    grid: Grid

    @classmethod
    def of(cls, result: Result, side: str) -> "PlacedImage":
        volume, stored = getattr(result, side), _stored(result)[side]
        if volume is None or volume.GetImageData() is None:
            raise InputError(_("An image of this result was deleted; load it and register again."))
        toWorld = None if stored["toWorld"] is None else np.array(stored["toWorld"])
        grid = images.worldGrid(volume) if toWorld is None else images.gridUnder(volume, toWorld)
        # A non-linear parent is interpolated differently after reloading, and its grid is rounded to whole voxels.
        tolerance = 0.05 if toWorld is not None else max(1, *grid.extentMm / grid.sizeIjk)
        if not np.allclose(_outline(grid), stored["outline"], rtol=0, atol=tolerance):
            raise _changed(volume)
        return cls(result, side, volume, toWorld, grid)

    @property
    def voxels(self) -> np.ndarray:
        if self.toWorld is None:
            return images.readVoxels(self.volume, self.grid)
        return slicer.util.arrayFromVolume(self.volume)

    def checkVoxels(self) -> None:
        if not math.isclose(_checksum(self.volume), _stored(self.result)[self.side]["checksum"]):
            raise _changed(self.volume)

    def nodeToWorld(self, node: slicer.vtkMRMLTransformableNode) -> vtk.vtkAbstractTransform:
        """Places other data that lie with this image: as on screen, unless they went along when it was moved."""
        parent = node.GetParentTransformNode()
        wentAlong = parent is self.volume.GetParentTransformNode() or (
            parent is self.result.transform and self.side == "moving"
        )
        if self.toWorld is None or not wentAlong:
            return images.localToWorld(node)
        return images.chain(slicer.util.vtkMatrixFromArray(self.toWorld))

    def pointsToEngine(self, node: slicer.vtkMRMLDisplayableNode) -> np.ndarray:
        toWorld = frames.engineToWorld(self.grid)  # rigid, so its transpose undoes it
        return (readPoints(node, self.nodeToWorld(node)) - toWorld[:3, 3]) @ toWorld[:3, : self.grid.dimension]

    def pointsFromEngine(self, points: np.ndarray) -> np.ndarray:
        toWorld = frames.engineToWorld(self.grid)
        return points @ toWorld[:3, : self.grid.dimension].T + toWorld[:3, 3]


def registrationArrays(fixed: PlacedImage, moving: PlacedImage) -> dict[str, np.ndarray]:
    """The images and the transform as the engine had them."""
    arrays = _transformArrays(fixed.result, fixed.grid)
    for image in (fixed, moving):
        arrays |= frames.toEngine(image.side, image.voxels, image.grid)
    return arrays


def reverseArrays(result: Result) -> dict[str, np.ndarray]:
    """The transform of the same images in the same places, registered the other way; empty if there is none."""
    own = _stored(result)
    for other in reversed(resultsOfPair(result.moving, result.fixed)):
        if not other.failed and (_stored(other)["moving"], _stored(other)["fixed"]) == (own["fixed"], own["moving"]):
            arrays = _transformArrays(other, PlacedImage.of(other, "fixed").grid)
            return {f"reverse.{name}": array for name, array in arrays.items()}
    return {}


def _transformArrays(result: Result, fixed: Grid) -> dict[str, np.ndarray]:
    stored, field = _stored(result), fieldTransform(result)
    if field is None and stored["cells"]:
        raise _changed(result.transform)
    return {"affine": np.array(stored["affine"])} | ({} if field is None else transforms.fieldToEngine(field, fixed))


def _stored(result: Result) -> dict[str, Any]:
    return json.loads(result.transform.GetAttribute(_ATTRIBUTE))


def _changed(node: slicer.vtkMRMLNode) -> InputError:
    return InputError(_("'{name}' has changed since the registration; register again.").format(name=node.GetName()))


def _outline(grid: Grid) -> list[float]:
    """The size and the bounds, which stay the same when Slicer reverses the slices of a volume that it loads."""
    steps = grid.ijkToWorld[:3, :3] * (np.array(grid.sizeIjk) - 1) / 2
    return [*grid.sizeIjk, *(grid.ijkToWorld[:3, 3] + steps.sum(1)).tolist(), *np.abs(steps).sum(1).tolist()]


def _checksum(volume: slicer.vtkMRMLVolumeNode) -> float:
    sample = slicer.util.arrayFromVolume(volume)[:, ::8, ::8]
    return float(sample[np.isfinite(sample)].sum(dtype=float))
