"""What can be made of a result: carried copies, the inverse, tables and the report. The engine does the work."""

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import slicer

from cascadewarp import InputError
from cascadewarp.files.folders import new_file
from cascadewarp.quality import sheets
from cascadewarp.worker.messages import Message
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs.client import Worker
from CascadeWarpLib.scene import frames, images, labels, results, transforms
from CascadeWarpLib.scene.nodes import addBeside, copyDisplay, newTable
from CascadeWarpLib.scene.placement import PlacedImage, registrationArrays, reverseArrays
from CascadeWarpLib.scene.results import Result

Node: TypeAlias = slicer.vtkMRMLNode
Arrays = dict[str, np.ndarray]


class Analysis:
    """Each method waits for the worker, and raises InputError or WorkerError without changing the scene."""

    def __init__(self, worker: Worker, result: Result) -> None:
        self._worker, self._result = worker, result
        self._images = {side: PlacedImage.of(result, side) for side in ("fixed", "moving")}

    def carry(self, node: Node, to: str = "fixed") -> Node:
        """A copy, beside the image `to`, of a segmentation, label map, volume or markups on the other image."""
        self._refuseFailed()
        if to not in self._images:
            raise InputError(_("There is no image '{side}'; choose fixed or moving.").format(side=to))
        source, target = self._images["moving" if to == "fixed" else "fixed"], self._images[to]
        if node.IsA("vtkMRMLSegmentationNode"):
            copy = self._carrySegmentation(node, source, target)
        elif node.IsA("vtkMRMLScalarVolumeNode") and images.dimensionOf(node):
            copy = self._carryVolume(node, source, target)
        elif node.IsA("vtkMRMLMarkupsNode") and node.GetMarkupType() not in ("ROI", "Plane"):
            points = self._ask("carry", {"to": to}, {"points": source.pointsToEngine(node)}).arrays["points"]
            copy = node.CreateNodeInstance()
            copy.UnRegister(None)  # Python holds the only reference
            copy.CopyContent(node)
            for index, point in enumerate(target.pointsFromEngine(points)):
                copy.SetNthControlPointPosition(index, point)
        else:
            text = _("'{name}' cannot be carried; choose a segmentation, a volume, points, a line or a curve.")
            raise InputError(text.format(name=node.GetName()))
        name = _("{node} carried to {image}").format(node=node.GetName(), image=target.volume.GetName())
        addBeside(copy, target.volume, name)
        copyDisplay(node, copy)
        return copy

    def invert(self) -> slicer.vtkMRMLTransformNode:
        """The transform that puts data of the fixed image on the moving one. Its description gives the residual."""
        self._refuseFailed()
        if self._result.inverse is None:
            answer, (fixed, moving) = self._ask("inverse"), self._images.values()
            node = transforms.createTransformNode(answer.arrays, moving.grid, fixed.grid)
            node.SetDescription(sheets.describe_residual(answer.values["residual"], answer.values["unit"]))
            results.attach(self._result, "inverse", node)
            transforms.setImages(node, fixed=moving.volume, moving=fixed.volume)
        return self._result.inverse

    def volumeChange(self, segments: Node | None = None, on: str = "fixed") -> slicer.vtkMRMLTableNode:
        """A table of the visible segments on the image `on`, or without them of the lungs in a CT."""
        self._refuseFailed()
        values: dict[str, Any] = {"on": on if segments else "fixed"}
        arrays: Arrays = {}
        if segments is None:
            self._images["fixed"].checkVoxels()
        else:
            values["labels"] = self._addSegments(arrays, "labels", segments, self._images[on])
        rows = self._ask("volumes", values, arrays).values["rows"]
        return results.attach(self._result, "volumes", newTable(sheets.volume_table(rows)))

    def quality(self, **scoring: Node | None) -> slicer.vtkMRMLTableNode:
        """`scoring` may be `fixedLabels`, `movingLabels`, `fixedLandmarks` and `movingLandmarks`."""
        record = self._score(False, **scoring)["record"]
        return results.attach(self._result, "quality", newTable(sheets.quality_table(record)))

    def saveReport(self, path: str | Path, **scoring: Node | None) -> None:
        """Writes the report as one HTML file. `scoring` is as for `quality`."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise InputError(_("A report is a web page; give it a name that ends in .html."))
        with new_file(Path(path), overwrite=True) as file:
            file.write_text(self._score(True, **scoring)["page"], encoding="utf-8")

    def _score(
        self,
        page: bool,
        fixedLabels: Node | None = None,
        movingLabels: Node | None = None,
        fixedLandmarks: Node | None = None,
        movingLandmarks: Node | None = None,
    ) -> dict[str, Any]:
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
                values[f"{side}_labels"] = self._addSegments(arrays, f"{side}_labels", segments, image)
            if points is not None:
                arrays[f"{side}_landmarks"] = image.pointsToEngine(points)
        return self._ask("quality", values, arrays).values

    def _carrySegmentation(self, node: Node, source: PlacedImage, target: PlacedImage) -> Node:
        layers, segments = self._readLayers(node, source, visibleOnly=False)
        carried = self._carryLayers(layers, source.grid, target, areLabels=True)
        copy = labels.segmentationLike(node, carried, segments, target.grid)
        copy.SetNodeReferenceID(copy.GetReferenceImageGeometryReferenceRole(), target.volume.GetID())
        return copy

    def _carryVolume(self, node: Node, source: PlacedImage, target: PlacedImage) -> Node:
        toWorld = images.linearMatrix(source.nodeToWorld(node))
        grid = images.worldGrid(node) if toWorld is None else images.gridUnder(node, toWorld)
        voxels = images.readVoxels(node, grid) if toWorld is None else slicer.util.arrayFromVolume(node)
        channels = [voxels] if voxels.ndim == 3 else list(np.moveaxis(voxels, 3, 0))
        carried = self._carryLayers(channels, grid, target, areLabels=bool(node.IsA("vtkMRMLLabelMapVolumeNode")))
        return images.newVolume(carried[0] if voxels.ndim == 3 else np.stack(carried, 3), target.grid, type(node))

    def _carryLayers(
        self, layers: list[np.ndarray], grid: images.Grid, target: PlacedImage, areLabels: bool
    ) -> list[np.ndarray]:
        answer = self._ask("carry", {"to": target.side, "labels": areLabels}, _layerArrays("source", layers, grid))
        return [voxels.reshape(target.grid.sizeIjk[::-1]) for voxels in answer.arrays.values()]

    def _addSegments(self, arrays: Arrays, name: str, node: Node, image: PlacedImage) -> list[list[Any]]:
        layers, segments = self._readLayers(node, image, visibleOnly=True)
        arrays |= _layerArrays(name, layers, image.grid)
        return [[segment.layer, segment.value, segment.name] for segment in segments]

    @staticmethod
    def _readLayers(node: Node, image: PlacedImage, visibleOnly: bool) -> tuple[list[np.ndarray], list[labels.Segment]]:
        layers, segments = labels.readLayers(node, image.nodeToWorld(node), image.grid, visibleOnly)
        if not any(layer.any() for layer in layers):
            text = _("'{name}' shows no segment within '{image}'; check which image it belongs to.")
            raise InputError(text.format(name=node.GetName(), image=image.volume.GetName()))
        return layers, segments

    def _refuseFailed(self) -> None:
        if self._result.failed:
            raise InputError(_("This registration failed; register the images again before you use it."))

    def _ask(self, kind: str, values: dict[str, Any] | None = None, arrays: Arrays | None = None) -> Message:
        registration = registrationArrays(*self._images.values())
        return self._worker.ask(
            Message(kind, {"report": self._result.report, **(values or {})}, registration | (arrays or {}))
        )


def _layerArrays(name: str, layers: list[np.ndarray], grid: images.Grid) -> Arrays:
    parts = (frames.toEngine(f"{name}.{index}", layer, grid) for index, layer in enumerate(layers))
    return {key: array for part in parts for key, array in part.items()}
