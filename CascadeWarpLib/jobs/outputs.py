"""Steps that make a result's images and carried copies, for a new result and for one that is already in the scene."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import slicer

from cascadewarp import InputError
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs.job import Steps, checkPresent
from CascadeWarpLib.jobs.subjects import Subject, layerArrays, readLayers
from CascadeWarpLib.scene import carried, frames, images, labels, results
from CascadeWarpLib.scene.images import Grid
from CascadeWarpLib.scene.nodes import copyOf
from CascadeWarpLib.scene.placement import PlacedImage
from CascadeWarpLib.scene.points import writePoints
from CascadeWarpLib.scene.results import Result

type Node = slicer.vtkMRMLNode

OTHER_SIDE = {"fixed": "moving", "moving": "fixed"}


def addImages(result: Result, subject: Subject, names: Iterable[str], isLatest: bool = False) -> Steps[Result]:
    """`isLatest` says that the worker has just made this result, and should keep it."""
    answer = yield subject.request("images", images=list(names), is_latest=isLatest)
    checkPresent(result.transform)
    results.addImages(result, answer.arrays, subject.fixed.placed.grid)
    return result


def renewCopies(result: Result, subject: Subject) -> Steps[None]:
    """Carries the outdated copies again. Those that cannot be keep the name that says they are outdated."""
    for copy in carried.copiesOf(result):
        if (source := carried.renewableSource(copy)) is not None and (to := carried.sideOf(copy, result)):
            with suppress(InputError):
                fresh = yield from carry(result, subject, source, to)
                if copy.GetScene() is not None and carried.renewableSource(copy) is not None:
                    carried.renew(copy, fresh)


def carry(result: Result, subject: Subject, node: Node, to: str) -> Steps[Node]:
    """A copy of `node` on the image `to`, not yet in the scene."""
    source, target = PlacedImage.of(result, OTHER_SIDE[to]), PlacedImage.of(result, to)

    def carryLayers(layers: list[np.ndarray], grid: Grid, areLabels: bool) -> Steps[tuple[list[np.ndarray], Grid]]:
        answer = yield subject.request("carry", layerArrays("source", layers, grid), to=to, labels=areLabels)
        moved = [frames.fromEngine(f"carried.{index}", answer.arrays, target.grid) for index in range(len(layers))]
        return [voxels for voxels, _grid in moved], moved[0][1]

    if node.IsA("vtkMRMLSegmentationNode"):
        layers, segments = readLayers(node, source, visibleOnly=False)
        layers, grid = yield from carryLayers(layers, source.grid, areLabels=True)
        return labels.newSegmentation(layers, segments, grid)
    if node.IsA("vtkMRMLScalarVolumeNode") and images.dimensionOf(node):
        isLabelMap = bool(node.IsA("vtkMRMLLabelMapVolumeNode"))
        voxels, grid = _readVolume(node, source, isLabelMap)
        channels = [voxels] if voxels.ndim == 3 else list(np.moveaxis(voxels, 3, 0))
        channels, grid = yield from carryLayers(channels, grid, isLabelMap)
        return images.newVolume(channels[0] if voxels.ndim == 3 else np.stack(channels, 3), grid, type(node))
    isModel = node.IsA("vtkMRMLModelNode") and source.grid.dimension == 3
    if isModel or (node.IsA("vtkMRMLMarkupsNode") and node.GetMarkupType() not in ("ROI", "Plane")):
        points, copy = source.pointsToEngine(node), copyOf(node)
        answer = yield subject.request("carry", {"points": points}, to=to)
        writePoints(copy, frames.pointsFromEngine(answer.arrays["points"], target.grid))
        return copy
    text = _(
        "'{name}' cannot be carried; choose a segmentation, an image, points, a line, a curve "
        "or, between volumes, a model."
    )
    raise InputError(text.format(name=node.GetName()))


def _readVolume(node: Node, image: PlacedImage, isLabelMap: bool) -> tuple[np.ndarray, Grid]:
    toWorld = images.linearMatrix(image.nodeToWorld(images.anchor(node)))
    if isLabelMap and (toWorld is None or images.anchor(node) is not node):  # labels must not be interpolated
        return readLayers(node, image, visibleOnly=False)[0][0], image.grid
    if toWorld is None:
        grid = images.worldGrid(node)
        return images.readVoxels(node, grid), grid
    return images.ownVoxels(node), images.gridUnder(node, toWorld)
