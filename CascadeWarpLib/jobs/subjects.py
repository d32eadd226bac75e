"""What requests are about: studies and results, each under a key made from its content.

The worker keeps them by that key, so an image crosses the pipe once, and any edit of it gives a new key.
"""

import hashlib
import json
import zlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import slicer

from cascadewarp import InputError
from cascadewarp.files.header import TAGS
from cascadewarp.worker.messages import Message
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs.job import Request
from CascadeWarpLib.scene import dicom, frames, images, labels, placement
from CascadeWarpLib.scene.images import Grid
from CascadeWarpLib.scene.outlines import Outline
from CascadeWarpLib.scene.placement import Placed, PlacedImage
from CascadeWarpLib.scene.results import Result

type Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Study:
    """An image as the worker gets it."""

    placed: Placed
    supply: Message

    @classmethod
    def of(cls, placed: Placed) -> Self:
        tags = {TAGS[keyword]: text for keyword, text in dicom.tags(placed.volume).items()}
        return cls(placed, _supply({"tags": tags}, frames.toEngine("image", placed.voxels, placed.grid)))

    @property
    def key(self) -> str:
        return self.supply.values["key"]

    @property
    def frameOfReference(self) -> str | None:
        return self.supply.values["tags"].get(TAGS["FrameOfReferenceUID"])


@dataclass(frozen=True)
class Subject:
    """Two studies, and the result of registering them if there is one."""

    fixed: Study
    moving: Study
    result: Message | None = None

    @classmethod
    def of(cls, result: Result, fixedStudy: Study | None = None, movingStudy: Study | None = None) -> Self:
        """The studies spare reading the images again."""
        fixed, moving = PlacedImage.of(result, "fixed"), PlacedImage.of(result, "moving")
        pair = cls(fixedStudy or Study.of(fixed), movingStudy or Study.of(moving))
        return pair.registered(placement.transformArrays(fixed, moving), result.report)

    def registered(self, transform: Arrays, report: dict[str, Any]) -> Self:
        supply = _supply({"report": report, "studies": [self.fixed.key, self.moving.key]}, transform)
        return type(self)(self.fixed, self.moving, supply)

    @property
    def keys(self) -> dict[str, str]:
        keys = {"fixed": self.fixed.key, "moving": self.moving.key}
        return keys if self.result is None else keys | {"result": self.result.values["key"]}

    def request(self, kind: str, arrays: Arrays | None = None, *others: "Subject", **values: Any) -> Request:
        """`others` are further subjects, whose `keys` are among the `values`."""
        parts = [(each.fixed.supply, each.moving.supply, each.result) for each in (self, *others)]
        supplies = {supply.values["key"]: supply for part in parts for supply in part if supply is not None}
        return Request(Message(kind, {"keys": self.keys} | values, {} if arrays is None else arrays), supplies)


def readLayers(
    node: slicer.vtkMRMLNode, image: Placed, visibleOnly: bool
) -> tuple[list[np.ndarray], list[labels.Segment]]:
    """As `labels.readLayers`, on the grid of the image that the node lies with."""
    layers, segments = labels.readLayers(node, image.nodeToWorld(node), image.grid, visibleOnly)
    if not any(layer.any() for layer in layers):
        raise noSegment(node, image)
    return layers, segments


def readVolume(node: slicer.vtkMRMLVolumeNode, image: Placed) -> tuple[np.ndarray, Grid]:
    """The voxels and the grid of a volume that lies with the image."""
    isLabelMap = node.IsA("vtkMRMLLabelMapVolumeNode")
    toWorld = images.linearMatrix(image.nodeToWorld(images.anchor(node)))
    if isLabelMap and (toWorld is None or images.anchor(node) is not node):  # labels must not be interpolated
        return readLayers(node, image, visibleOnly=False)[0][0], image.grid
    if toWorld is None:
        grid = images.worldGrid(node)
        return images.readVoxels(node, grid), grid
    return images.ownVoxels(node), images.gridUnder(node, toWorld)


def noSegment(node: slicer.vtkMRMLNode, image: Placed) -> InputError:
    text = _("'{name}' shows no segment within '{image}'; check which image it belongs to.")
    return InputError(text.format(name=node.GetName(), image=image.volume.GetName()))


def addSegments(arrays: Arrays, name: str, node: slicer.vtkMRMLNode, image: Placed) -> list[list[Any]]:
    """Adds the layers of the visible segments to a request's arrays, and returns the list that goes in its values."""
    layers, segments = readLayers(node, image, visibleOnly=True)
    arrays |= layerArrays(name, layers, image.grid)
    return [
        [segment.layer, segment.value, segment.name, segment.original and segment.original.GetColor()]
        for segment in segments
    ]


def addOutlines(arrays: Arrays, name: str, found: list[Outline]) -> list[list[Any]]:
    """As `addSegments`, with each a small layer of its own."""
    for index, outline in enumerate(found):
        arrays |= frames.toEngine(f"{name}.{index}", outline.voxels, outline.grid)
    return [[index, 1, outline.name, outline.color] for index, outline in enumerate(found)]


def takeOutline(arrays: Arrays, name: str, like: Grid) -> Outline | None:
    """One that the worker has sent for the image on `like`; None if there is none, or it is empty."""
    return Outline(*frames.fromEngine(name, arrays, like)) if name in arrays and arrays[name].any() else None


def layerArrays(name: str, layers: list[np.ndarray], grid: Grid) -> Arrays:
    parts = (frames.toEngine(f"{name}.{index}", layer, grid) for index, layer in enumerate(layers))
    return {key: array for part in parts for key, array in part.items()}


def _supply(values: dict[str, Any], arrays: Arrays) -> Message:
    sums = [[each.dtype.str, each.shape, zlib.crc32(np.ascontiguousarray(each))] for each in arrays.values()]
    key = hashlib.sha256(json.dumps([values, sums]).encode()).hexdigest()
    return Message("supply", values | {"key": key}, arrays)
