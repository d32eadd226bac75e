"""Steps that make a result's images and carried copies, for a new result and for one that is already in the scene."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import slicer

from cascadewarp import InputError
from cascadewarp.worker.messages import Message
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs.job import Steps, checkPresent
from CascadeWarpLib.jobs.subjects import Arrays, Subject, addOutlines, layerArrays, noSegment, readVolume, takeOutline
from CascadeWarpLib.scene import carried, frames, images, outlines, results
from CascadeWarpLib.scene.images import Grid
from CascadeWarpLib.scene.nodes import copyOf
from CascadeWarpLib.scene.placement import PlacedImage
from CascadeWarpLib.scene.points import writePoints
from CascadeWarpLib.scene.results import Result

type Node = slicer.vtkMRMLNode

_MOST_NAMED = 4
OTHER_SIDE = {"fixed": "moving", "moving": "fixed"}


def addImages(result: Result, subject: Subject, names: Iterable[str], isLatest: bool = False) -> Steps[Result]:
    """`isLatest` says that the worker has just made this result, and should keep it."""
    answer = yield subject.request("images", images=list(names), is_latest=isLatest)
    checkPresent(result.transform)
    results.addImages(result, answer, subject.fixed.placed.grid)
    return result


def renewCopies(result: Result, subject: Subject) -> Steps[None]:
    """Carries the outdated copies again. Those that cannot be keep the name that says they are outdated."""
    for copy in carried.copiesOf(result):
        if (source := carried.renewableSource(copy)) is not None and (to := carried.sideOf(copy, result)):
            with suppress(InputError):
                fresh = yield from carry(result, subject, source, to)
                if copy.GetScene() is not None and carried.renewableSource(copy) is not None:
                    carried.renew(copy, fresh, PlacedImage.of(result, to))


def carry(result: Result, subject: Subject, node: Node, to: str) -> Steps[Node]:
    """A copy of `node` on the image `to`, not yet in the scene."""
    source, target = PlacedImage.of(result, OTHER_SIDE[to]), PlacedImage.of(result, to)

    def carryLayers(layers: list[np.ndarray], grid: Grid, areLabels: bool) -> Steps[tuple[list[np.ndarray], Grid]]:
        answer = yield subject.request("carry", layerArrays("source", layers, grid), to=to, labels=areLabels)
        moved = [frames.fromEngine(f"carried.{index}", answer.arrays, target.grid) for index in range(len(layers))]
        return [voxels for voxels, _grid in moved], moved[0][1]

    if node.IsA("vtkMRMLSegmentationNode"):
        return (yield from _carrySegments(subject, node, source, target))
    if node.IsA("vtkMRMLScalarVolumeNode") and images.dimensionOf(node):
        isLabelMap = bool(node.IsA("vtkMRMLLabelMapVolumeNode"))
        voxels, grid = readVolume(node, source)
        channels = [voxels] if voxels.ndim == 3 else list(np.moveaxis(voxels, 3, 0))
        channels, grid = yield from carryLayers(channels, grid, isLabelMap)
        copy = images.newVolume(channels[0] if voxels.ndim == 3 else np.stack(channels, 3), grid, type(node))
        for name in node.GetAttributeNames():
            if name.startswith("DicomRtImport.Dose"):  # by which SlicerRT knows a dose and its unit
                copy.SetAttribute(name, node.GetAttribute(name))
        return copy
    isModel = node.IsA("vtkMRMLModelNode") and source.grid.dimension == 3
    if isModel or (node.IsA("vtkMRMLMarkupsNode") and node.GetMarkupType() not in ("ROI", "Plane")):
        points, copy = source.pointsToEngine(node), copyOf(node)
        answer = yield subject.request("carry", {"points": points}, to=to)
        writePoints(copy, frames.pointsFromEngine(answer.arrays["points"], target.grid))
        errors = answer.values["errors"]
        if isModel:
            copy.SetDescription(_describe({node.GetName(): float(np.mean(errors))}, answer))
        else:
            labeled = {copy.GetNthControlPointLabel(index) or str(index + 1): each for index, each in enumerate(errors)}
            copy.SetDescription(_describe(labeled, answer))
        return copy
    text = _(
        "'{name}' cannot be carried; choose a segmentation, an image, points, a line, a curve "
        "or, between volumes, a model."
    )
    raise InputError(text.format(name=node.GetName()))


def _carrySegments(subject: Subject, node: Node, source: PlacedImage, target: PlacedImage) -> Steps[Node]:
    """A segment that lands outside the image stays in the list, empty."""
    if not (found := outlines.read(node, source, visibleOnly=False)):
        raise noSegment(node, source)
    originals = {id: slicer.vtkSegment() for id in node.GetSegmentation().GetSegmentIDs()}
    for id, segment in originals.items():  # the user may work on meanwhile
        segment.DeepCopyMetadata(node.GetSegmentation().GetSegment(id))
    arrays: Arrays = {}
    answer = yield subject.request("carry", arrays, to=target.side, segments=addOutlines(arrays, "segments", found))
    landed = {each.id: takeOutline(answer.arrays, f"outline.{index}", target.grid) for index, each in enumerate(found)}
    if not any(landed.values()):
        text = _("Nothing of '{name}' lands on '{image}'; check which image it belongs to.")
        raise InputError(text.format(name=node.GetName(), image=target.volume.GetName()))
    copy, empty = outlines.newSegmentation(target.grid), outlines.Outline(np.zeros((1, 1, 1), np.uint8), target.grid)
    for id, segment in originals.items():
        outlines.put(copy, replace(landed.get(id) or empty, id=id), like=segment)
    copy.SetDescription(_describe({each.name: error for each, error in zip(found, answer.values["errors"])}, answer))
    return copy


def _describe(errors: Mapping[Any, float | None], answer: Message) -> str:
    """The engine's notes, and how far off each part may be, the least sure first."""
    known = sorted(((error, name) for name, error in errors.items() if error is not None), reverse=True)
    listed = ", ".join(f"{name} {error:.1f} {answer.values['unit']}" for error, name in known[:_MOST_NAMED])
    pattern = _("Nine times in ten the error is below: {parts}.")
    if len(known) > _MOST_NAMED:
        pattern = _("Nine times in ten the error is below: {parts}, and less for the others.")
    return " ".join([*answer.values["notes"], pattern.format(parts=listed)])
