"""Where two images lay when they were registered, so that a result stays usable after their parents have changed."""

import json
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import slicer
import vtk

from cascadewarp import InputError
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.scene import frames, images, transforms
from CascadeWarpLib.scene.images import Grid
from CascadeWarpLib.scene.points import readPoints, transformPoints
from CascadeWarpLib.scene.results import Result, resultsOfPair

_ATTRIBUTE = "CascadeWarp.Placement"


@dataclass(frozen=True)
class Placed:
    """A volume at one place in the world."""

    volume: slicer.vtkMRMLScalarVolumeNode
    toWorld: np.ndarray | None  # None under a non-linear parent, which then has to stay
    grid: Grid

    @staticmethod
    def onScreen(volume: slicer.vtkMRMLScalarVolumeNode) -> "Placed":
        grid = images.checkedGrid(volume)
        return Placed(volume, images.linearPlacement(volume), grid)

    @staticmethod
    def asDescribed(volume: slicer.vtkMRMLScalarVolumeNode | None, described: dict[str, Any]) -> "Placed":
        """At the place that `describe` gave."""
        if volume is None or volume.GetImageData() is None:
            raise InputError(_("An image of this result was deleted; load it and register again."))
        toWorld = None if described["toWorld"] is None else np.array(described["toWorld"])
        grid = images.enclosingGrid(volume) if toWorld is None else images.gridUnder(volume, toWorld)
        placed = Placed(volume, toWorld, grid)
        if not np.allclose(_outline(grid), described["outline"], rtol=0, atol=placed.toleranceMm):
            raise _changed(volume)
        return placed

    def describe(self) -> dict[str, Any]:
        return {
            "toWorld": None if self.toWorld is None else self.toWorld.tolist(),
            "outline": _outline(self.grid),
            "checksum": _checksum(self.volume),
        }

    @property
    def toleranceMm(self) -> float:
        # A non-linear parent is interpolated differently after reloading, and its grid is rounded to whole voxels.
        return 0.05 if self.toWorld is not None else max(1, *self.grid.spacingMm)

    @property
    def voxels(self) -> np.ndarray:
        return images.resample(self.volume, self.grid) if self.toWorld is None else images.ownVoxels(self.volume)

    @property
    def anchorToWorld(self) -> vtk.vtkAbstractTransform:
        if self.toWorld is None:
            return images.localToWorld(self.volume)
        return images.chain(slicer.util.vtkMatrixFromArray(self.toWorld))

    @property
    def worldToAnchor(self) -> vtk.vtkGeneralTransform:
        """A snapshot."""
        if self.toWorld is None:
            return transforms.worldToLocal(self.volume)
        return images.chain(slicer.util.vtkMatrixFromArray(np.linalg.inv(self.toWorld)))

    @property
    def ownToWorld(self) -> np.ndarray:
        """From coordinates that stay with the image if it is moved: its anchor's, or else the world's."""
        return np.eye(4) if self.toWorld is None else self.toWorld

    @property
    def hasMoved(self) -> bool:
        """Whether the volume now lies elsewhere."""
        now = images.linearPlacement(self.volume)
        return self.toWorld is not None and (now is None or not np.allclose(now, self.toWorld, rtol=0, atol=1e-3))

    def takeAlong(self, node: slicer.vtkMRMLTransformableNode) -> None:
        """Puts data that were made for this place on the volume where it lies now."""
        if hasMoved := self.hasMoved:
            node.ApplyTransformMatrix(slicer.util.vtkMatrixFromArray(np.linalg.inv(self.ownToWorld)))
        node.SetAndObserveTransformNodeID(images.anchor(self.volume).GetTransformNodeID() if hasMoved else None)

    def nodeToWorld(self, node: slicer.vtkMRMLTransformableNode) -> vtk.vtkAbstractTransform:
        """Places other data that lie with this image: as on screen, unless they went along when it was moved."""
        anchor, parent = images.anchor(self.volume), node.GetParentTransformNode()
        if self.toWorld is not None and parent is anchor:
            return images.chain(self.anchorToWorld, anchor.GetTransformToParent())
        if self.toWorld is not None and parent is anchor.GetParentTransformNode():
            return self.anchorToWorld
        return images.localToWorld(node)

    def pointsToEngine(self, node: slicer.vtkMRMLDisplayableNode) -> np.ndarray:
        return frames.pointsToEngine(readPoints(node, self.nodeToWorld(node)), self.grid)


@dataclass(frozen=True)
class PlacedImage(Placed):
    """The fixed or the moving image of a result, at its place during the registration."""

    result: Result
    side: str

    @classmethod
    def of(cls, result: Result, side: str) -> Self:
        placed = Placed.asDescribed(getattr(result, side), _stored(result)[side])
        return cls(placed.volume, placed.toWorld, placed.grid, result, side)

    def checkVoxels(self) -> None:
        if not math.isclose(_checksum(self.volume), _stored(self.result)[self.side]["checksum"]):
            raise _changed(self.volume)

    def checkPlace(self) -> None:
        if self.hasMoved:
            text = _("'{name}' was moved since the registration; move it back, or register again.")
            raise InputError(text.format(name=self.volume.GetName()))

    def nodeToWorld(self, node: slicer.vtkMRMLTransformableNode) -> vtk.vtkAbstractTransform:
        if self.side == "moving" and node.GetParentTransformNode() is self.result.transform:
            return self.anchorToWorld
        return super().nodeToWorld(node)


def checkedImages(result: Result) -> tuple[PlacedImage, PlacedImage]:
    """The fixed and the moving image, or InputError if their voxels are no longer those that were registered."""
    fixed, moving = PlacedImage.of(result, "fixed"), PlacedImage.of(result, "moving")
    fixed.checkVoxels()
    moving.checkVoxels()
    return fixed, moving


def store(result: Result, sides: dict[str, dict[str, Any]], arrays: dict[str, np.ndarray]) -> None:
    """`sides` has what `describe` gave for "fixed" and "moving", and `arrays` are the worker's."""
    cells = math.prod(arrays["field"].shape[:-1]) if "field" in arrays else 0
    result.transform.SetAttribute(_ATTRIBUTE, json.dumps(sides | {"affine": arrays["affine"].tolist(), "cells": cells}))


def storedSides(result: Result) -> dict[str, dict[str, Any]]:
    return {side: _stored(result)[side] for side in ("fixed", "moving")}


def fieldTransform(result: Result) -> slicer.vtkOrientedGridTransform | None:
    """The local deformation within the result's transform, inverted or not; None if it is linear."""
    cells, node = _stored(result)["cells"], result.transform
    ways = node.GetTransformFromParent(), node.GetTransformToParent()
    return next(filter(None, (transforms.findGridTransform(way, cells) for way in ways)), None)


def restoreInterpolation(result: Result) -> None:
    """Slicer reads every displacement field as cubic, so that a reopened result would be a little off."""
    if result.transform.GetAttribute(_ATTRIBUTE) and (field := fieldTransform(result)) is not None:
        field.SetInterpolationModeToLinear()


def transformArrays(fixed: PlacedImage, moving: PlacedImage) -> dict[str, np.ndarray]:
    """The result's transform for the worker: as the engine made it, or as the user has since edited it."""
    if isEdited(fixed, moving):
        return transforms.toEngine(_fixedToMoving(fixed, moving)[0], fixed.grid, moving.grid)
    return storedArrays(fixed.result, fixed.grid)


def storedArrays(result: Result, fixedGrid: Grid) -> dict[str, np.ndarray]:
    field, affine = fieldTransform(result), np.array(_stored(result)["affine"])
    return {"affine": affine} | ({} if field is None else transforms.fieldToEngine(field, fixedGrid))


def isEdited(fixed: PlacedImage, moving: PlacedImage) -> bool:
    """Whether the transform node no longer does what the engine found. Merely inverting it is no edit."""
    stored, field, grid = _stored(fixed.result), fieldTransform(fixed.result), fixed.grid
    if field is None and stored["cells"]:
        return True
    probesIjk = np.indices((2, 2, 2)).reshape(3, -1).T * 0.6 + 0.2
    probes = probesIjk * (np.array(grid.sizeIjk) - 1) @ grid.ijkToWorld[:3, :3].T + grid.ijkToWorld[:3, 3]
    bent = frames.pointsToEngine(probes if field is None else transformPoints(field, probes), grid)
    affine = np.array(stored["affine"])
    expected = frames.pointsFromEngine(bent @ affine[:-1, :-1].T + affine[:-1, -1], moving.grid)
    return not any(
        np.allclose(transformPoints(way, probes), expected, rtol=0, atol=moving.toleranceMm)
        for way in _fixedToMoving(fixed, moving)
    )


def toMoving(result: Result, pointWorld: np.ndarray) -> np.ndarray:
    """Where a point of the fixed or the warped image lay on the moving one."""
    fixed, moving = PlacedImage.of(result, "fixed"), PlacedImage.of(result, "moving")
    node = transforms.createTransformNode(transformArrays(fixed, moving), fixed.grid, moving.grid)
    return transformPoints(node.GetTransformFromParent(), np.array([pointWorld]))[0]


def whyOutdated(result: Result) -> str:
    """A sentence if the verdict and the pictures no longer describe what is in the scene; else empty."""
    try:
        fixed, moving = checkedImages(result)
        edited = isEdited(fixed, moving)
        if not edited:
            fixed.checkPlace()
    except InputError as error:
        return str(error)
    return _("The transform was edited. Carrying follows it; the verdict and the pictures do not.") if edited else ""


def reverseResult(result: Result) -> Result | None:
    """The same images in the same places, registered the other way."""
    own = _stored(result)
    for other in reversed(resultsOfPair(result.moving, result.fixed)):
        if not other.failed and (_stored(other)["moving"], _stored(other)["fixed"]) == (own["fixed"], own["moving"]):
            return other
    return None


def _fixedToMoving(fixed: PlacedImage, moving: PlacedImage) -> list[vtk.vtkAbstractTransform]:
    """What the transform node does to world points now, and what it would do inverted."""
    node, way = fixed.result.transform, vtk.vtkGeneralTransform()
    parent = node.GetParentTransformNode()
    wentAlong = parent is images.anchor(fixed.volume).GetParentTransformNode()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(parent if wentAlong else None, node, way)
    return [images.chain(moving.anchorToWorld, each) for each in (way, way.GetInverse())]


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
