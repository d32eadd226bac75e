"""What can be made of a result: carried copies, the inverse, tables and the report. The engine does the work."""

from pathlib import Path
from typing import Any

import numpy as np
import slicer

from cascadewarp import InputError
from cascadewarp.files.folders import new_file
from cascadewarp.results import sheets
from cascadewarp.worker.messages import Message
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs.client import Worker
from CascadeWarpLib.jobs.job import Job, Request, Steps
from CascadeWarpLib.scene import frames, images, labels, results, transforms
from CascadeWarpLib.scene.nodes import addBeside, copyDisplay, copyOf, newTable
from CascadeWarpLib.scene.placement import PlacedImage, registrationArrays, reverseArrays
from CascadeWarpLib.scene.points import writePoints
from CascadeWarpLib.scene.results import Result

type Node = slicer.vtkMRMLNode
Arrays = dict[str, np.ndarray]


class Analysis:
    """Each public method returns a job that has started."""

    def __init__(self, worker: Worker, result: Result) -> None:
        self._worker, self._result = worker, result
        self._images = {side: PlacedImage.of(result, side) for side in ("fixed", "moving")}

    def carry(self, node: Node, to: str = "fixed") -> Job[Node]:
        """A copy, beside the image `to`, of a segmentation, volume, model or markups on the other image."""
        self._refuseFailed()
        return self._start(self._carry(node, *self._otherAnd(to)), node)

    def invert(self) -> Job[slicer.vtkMRMLTransformNode]:
        """The transform that puts data of the fixed image on the moving one. Its description gives the residual."""
        self._refuseFailed()
        return self._start(self._invert())

    def volumeChange(self, segments: Node | None = None, on: str = "fixed") -> Job[slicer.vtkMRMLTableNode]:
        """A table of the visible segments on the image `on`, or without them of the lungs in a CT."""
        self._refuseFailed()
        _other, image = self._otherAnd(on if segments else "fixed")
        return self._start(self._volumeChange(segments, image))

    def quality(self, **scoring: Node | None) -> Job[slicer.vtkMRMLTableNode]:
        """`scoring` may be `fixedLabels`, `movingLabels`, `fixedLandmarks` and `movingLandmarks`."""
        return self._start(self._quality(scoring))

    def saveReport(self, path: str | Path, **scoring: Node | None) -> Job[Path]:
        """Writes the report as one HTML file. `scoring` is as for `quality`."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise InputError(_("A report is a web page; give it a name that ends in .html."))
        return self._start(self._saveReport(Path(path), scoring))

    def _invert(self) -> Steps[slicer.vtkMRMLTransformNode]:
        if self._result.inverse is None:
            answer = yield self._request("inverse", {}, {})
            fixed, moving = self._images.values()
            node = transforms.createTransformNode(answer.arrays, moving.grid, fixed.grid)
            node.SetDescription(sheets.describe_residual(answer.values["residual"], answer.values["unit"]))
            results.attach(self._result, "inverse", node)
            transforms.setImages(node, fixed=moving.volume, moving=fixed.volume)
        return self._result.inverse

    def _volumeChange(self, segments: Node | None, image: PlacedImage) -> Steps[slicer.vtkMRMLTableNode]:
        values: dict[str, Any] = {"on": image.side}
        arrays: Arrays = {}
        if segments is None:
            image.checkVoxels()
        else:
            values["labels"] = _addSegments(arrays, "labels", segments, image)
        answer = yield self._request("volumes", values, arrays)
        return results.attach(self._result, "volumes", newTable(sheets.volume_table(answer.values["rows"])))

    def _quality(self, scoring: dict[str, Node | None]) -> Steps[slicer.vtkMRMLTableNode]:
        answer = yield self._scoringRequest(page=False, **scoring)
        return results.attach(self._result, "quality", newTable(sheets.quality_table(answer.values["record"])))

    def _saveReport(self, path: Path, scoring: dict[str, Node | None]) -> Steps[Path]:
        answer = yield self._scoringRequest(page=True, **scoring)
        with new_file(path, overwrite=True) as file:
            file.write_text(answer.values["page"], encoding="utf-8")
        return path

    def _carry(self, node: Node, source: PlacedImage, target: PlacedImage) -> Steps[Node]:
        isModel = node.IsA("vtkMRMLModelNode") and source.grid.dimension == 3
        isPoints = node.IsA("vtkMRMLMarkupsNode") and node.GetMarkupType() not in ("ROI", "Plane")
        if node.IsA("vtkMRMLSegmentationNode"):
            layers, segments = _readLayers(node, source, visibleOnly=False)
            layers = yield from self._carryLayers(layers, source.grid, target, areLabels=True)
            copy = labels.newSegmentation(layers, segments, target.grid)
            copy.SetNodeReferenceID(copy.GetReferenceImageGeometryReferenceRole(), target.volume.GetID())
        elif node.IsA("vtkMRMLScalarVolumeNode") and images.dimensionOf(node):
            copy = yield from self._carryVolume(node, source, target)
        elif isModel or isPoints:
            points, copy = source.pointsToEngine(node), copyOf(node)
            answer = yield self._request("carry", {"to": target.side}, {"points": points})
            writePoints(copy, target.pointsFromEngine(answer.arrays["points"]))
        else:
            text = _(
                "'{name}' cannot be carried; choose a segmentation, an image, points, a line, a curve "
                "or, between volumes, a model."
            )
            raise InputError(text.format(name=node.GetName()))
        name = _("{node} carried to {image}").format(node=node.GetName(), image=target.volume.GetName())
        copyDisplay(node, addBeside(copy, target.volume, name))
        return copy

    def _carryVolume(self, node: Node, source: PlacedImage, target: PlacedImage) -> Steps[Node]:
        toWorld = images.linearMatrix(source.nodeToWorld(node))
        grid = images.worldGrid(node) if toWorld is None else images.gridUnder(node, toWorld)
        voxels = images.readVoxels(node, grid) if toWorld is None else slicer.util.arrayFromVolume(node)
        channels = [voxels] if voxels.ndim == 3 else list(np.moveaxis(voxels, 3, 0))
        carried = yield from self._carryLayers(channels, grid, target, bool(node.IsA("vtkMRMLLabelMapVolumeNode")))
        return images.newVolume(carried[0] if voxels.ndim == 3 else np.stack(carried, 3), target.grid, type(node))

    def _carryLayers(
        self, layers: list[np.ndarray], grid: images.Grid, target: PlacedImage, areLabels: bool
    ) -> Steps[list[np.ndarray]]:
        arrays = _layerArrays("source", layers, grid)
        answer = yield self._request("carry", {"to": target.side, "labels": areLabels}, arrays)
        return [voxels.reshape(target.grid.sizeIjk[::-1]) for voxels in answer.arrays.values()]

    def _scoringRequest(
        self,
        page: bool,
        fixedLabels: Node | None = None,
        movingLabels: Node | None = None,
        fixedLandmarks: Node | None = None,
        movingLandmarks: Node | None = None,
    ) -> Request:
        names = {side: image.volume.GetName() for side, image in self._images.items()}
        values: dict[str, Any] = {"page": page, "report": self._result.report | {"inputs": names}}
        arrays = reverseArrays(self._result)
        for side, segments, points in (
            ("fixed", fixedLabels, fixedLandmarks),
            ("moving", movingLabels, movingLandmarks),
        ):
            image = self._images[side]
            image.checkVoxels()
            if segments is not None:
                values[f"{side}_labels"] = _addSegments(arrays, f"{side}_labels", segments, image)
            if points is not None:
                arrays[f"{side}_landmarks"] = image.pointsToEngine(points)
        return self._request("quality", values, arrays)

    def _request(self, kind: str, values: dict[str, Any], arrays: Arrays) -> Request:
        registration = registrationArrays(*self._images.values())
        return Request(Message(kind, {"report": self._result.report} | values, registration | arrays))

    def _start[Outcome](self, steps: Steps[Outcome], *inputs: Node) -> Job[Outcome]:
        return Job(self._worker, steps, (self._result.transform, self._result.fixed, self._result.moving, *inputs))

    def _otherAnd(self, side: str) -> tuple[PlacedImage, PlacedImage]:
        if side not in self._images:
            raise InputError(_("There is no image '{side}'; choose fixed or moving.").format(side=side))
        return self._images["moving" if side == "fixed" else "fixed"], self._images[side]

    def _refuseFailed(self) -> None:
        if self._result.failed:
            raise InputError(_("This registration failed; register the images again before you use it."))


def _addSegments(arrays: Arrays, name: str, node: Node, image: PlacedImage) -> list[list[Any]]:
    layers, segments = _readLayers(node, image, visibleOnly=True)
    arrays |= _layerArrays(name, layers, image.grid)
    return [[segment.layer, segment.value, segment.name] for segment in segments]


def _readLayers(node: Node, image: PlacedImage, visibleOnly: bool) -> tuple[list[np.ndarray], list[labels.Segment]]:
    layers, segments = labels.readLayers(node, image.nodeToWorld(node), image.grid, visibleOnly)
    if not any(layer.any() for layer in layers):
        text = _("'{name}' shows no segment within '{image}'; check which image it belongs to.")
        raise InputError(text.format(name=node.GetName(), image=image.volume.GetName()))
    return layers, segments


def _layerArrays(name: str, layers: list[np.ndarray], grid: images.Grid) -> Arrays:
    parts = (frames.toEngine(f"{name}.{index}", layer, grid) for index, layer in enumerate(layers))
    return {key: array for part in parts for key, array in part.items()}
