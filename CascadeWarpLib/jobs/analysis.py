"""What can be made of a result: carried copies, the inverse, tables and the report. The engine does the work."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import slicer

from cascadewarp import InputError
from cascadewarp.results.display import sheets
from cascadewarp.results.trust.quality import quality_table
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs import exchange, outputs
from CascadeWarpLib.jobs.client import Worker
from CascadeWarpLib.jobs.job import Job, Request, Steps
from CascadeWarpLib.jobs.subjects import Arrays, Subject, addSegments
from CascadeWarpLib.scene import carried, frames, placement, results, transforms
from CascadeWarpLib.scene.nodes import newTable
from CascadeWarpLib.scene.placement import PlacedImage
from CascadeWarpLib.scene.results import Result
from CascadeWarpLib.scene.views import Viewpoint

type Node = slicer.vtkMRMLNode


class Analysis:
    """Each public method returns a job that has started."""

    def __init__(self, worker: Worker, result: Result) -> None:
        self._worker, self._result = worker, result
        self._images = {side: PlacedImage.of(result, side) for side in ("fixed", "moving")}

    def addImages(self, *names: str) -> Job[Result]:
        """Makes the result's "warped", "subtraction", "jacobian", "overlay" or "uncertainty" volume."""
        placement.checkedImages(self._result)
        return self._start(outputs.addImages(self._result, Subject.of(self._result), names))

    def carry(self, node: Node, to: str = "fixed") -> Job[Node]:
        """A copy, beside the image `to`, of a segmentation, volume, model or markups on the other image."""
        self._refuseFailed()
        self._checkSide(node, outputs.OTHER_SIDE[self._image(to).side])
        return self._start(self._carry(node, to), node)

    def invert(self) -> Job[slicer.vtkMRMLTransformNode]:
        """The transform that puts data of the fixed image on the moving one. Its description gives the residual."""
        self._refuseFailed()
        return self._start(self._invert())

    def volumeChange(
        self, segments: Node | None = None, on: str = "fixed", otherSegments: Node | None = None
    ) -> Job[slicer.vtkMRMLTableNode]:
        """A table of the visible segments on the image `on`, or without them of the lungs in a CT.

        `otherSegments` are their outlines on the other image. The table's description gives the growth in words.
        """
        self._refuseFailed()
        side = self._image(on).side
        scoring = {f"{side}Labels": segments, f"{outputs.OTHER_SIDE[side]}Labels": otherSegments}
        return self._start(self._volumeChange(scoring))

    def quality(self, **scoring: Node | None) -> Job[slicer.vtkMRMLTableNode]:
        """`scoring` may be `fixedLabels`, `movingLabels`, `fixedLandmarks` and `movingLandmarks`."""
        return self._start(self._quality(scoring))

    def saveReport(self, path: str | Path, slices: Sequence[Viewpoint] = (), **scoring: Node | None) -> Job[Path]:
        """Writes the report as one HTML file. `slices` are those to show, and `scoring` is as for `quality`."""
        grid = self._images["fixed"].grid
        through = [{each.plane: frames.pointsToEngine(each.centerWorld[None], grid)[0].tolist()} for each in slices]
        return self._start(exchange.savePage(path, self._scoringRequest("quality", scoring, page=True, slices=through)))

    def loadRadiotherapy(self, path: str | Path) -> Job[Node]:
        """Loads an RT Structure Set, DICOM SEG or RT Dose beside the image that it belongs to."""
        return self._start(exchange.load(self._result, Path(path)))

    def exportDicom(self, folder: str | Path, data: Sequence[Node] = ()) -> Job[list[str]]:
        """Writes the result, with segmentations and doses, for the fixed image's study. Gives sentences about it."""
        self._refuseFailed()
        self._refuseEdited()
        return self._start(exchange.exportDicom(self._result, Path(folder), list(data)))

    def saveField(self, path: str | Path) -> Job[Path]:
        """Writes the transform as a displacement field on the fixed image's grid."""
        self._refuseFailed()
        return self._start(exchange.saveField(self._result, Path(path)))

    def _carry(self, node: Node, to: str) -> Steps[Node]:
        copy = yield from outputs.carry(self._result, Subject.of(self._result), node, to)
        carried.add(copy, node, self._images[to], self._result)
        return copy

    def _invert(self) -> Steps[slicer.vtkMRMLTransformNode]:
        answer = yield Subject.of(self._result).request("inverse")
        fixed, moving = self._images.values()
        node = transforms.createTransformNode(answer.arrays, moving.grid, fixed.grid)
        node.SetDescription(sheets.describe_residual(answer.values["residual"], answer.values["unit"]))
        node = results.attachTransform(self._result, "inverse", node)
        transforms.setImages(node, fixed=moving.volume, moving=fixed.volume)
        return node

    def _volumeChange(self, scoring: dict[str, Node | None]) -> Steps[slicer.vtkMRMLTableNode]:
        answer = yield self._scoringRequest("volumes", scoring)
        rows = answer.values["rows"]
        table = newTable(sheets.volume_table(rows))
        if (report := self._result.report).get("same_patient") is not False:
            table.SetDescription("\n".join(sheets.growth_sentences(rows, report.get("days_apart"))))
        return results.attach(self._result, "volumes", table)

    def _quality(self, scoring: dict[str, Node | None]) -> Steps[slicer.vtkMRMLTableNode]:
        answer = yield self._scoringRequest("quality", scoring, page=False)
        return results.attach(self._result, "quality", newTable(quality_table(answer.values["record"])))

    def _scoringRequest(self, kind: str, scoring: dict[str, Node | None], **values: Any) -> Request:
        if unknown := scoring.keys() - {side + what for side in self._images for what in ("Labels", "Landmarks")}:
            raise TypeError(f"There is no argument {', '.join(unknown)}.")
        self._refuseEdited()
        arrays: Arrays = {}
        for side, image in self._images.items():
            if (segments := scoring.get(f"{side}Labels")) is not None:
                self._checkSide(segments, side)
                values[f"{side}_labels"] = addSegments(arrays, f"{side}_labels", segments, image)
            if (points := scoring.get(f"{side}Landmarks")) is not None:
                arrays[f"{side}_landmarks"] = image.pointsToEngine(points)
        subject = Subject.of(self._result)
        reverse = placement.reverseResult(self._result) if kind == "quality" else None
        others = [] if reverse is None else [Subject.of(reverse, subject.moving, subject.fixed)]
        names = {side: image.volume.GetName() for side, image in self._images.items()}
        return subject.request(kind, arrays, *others, reverse=others[0].keys if others else None, names=names, **values)

    def _start[Outcome](self, steps: Steps[Outcome], *inputs: Node) -> Job[Outcome]:
        return Job(self._worker, steps, (self._result.transform, self._result.fixed, self._result.moving, *inputs))

    def _image(self, side: str) -> PlacedImage:
        if side not in self._images:
            raise InputError(_("There is no image '{side}'; choose fixed or moving.").format(side=side))
        return self._images[side]

    def _checkSide(self, node: Node, side: str) -> None:
        other = outputs.OTHER_SIDE[side]
        if carried.sideOf(node, self._result) == other:
            names = {name: self._images[each].volume.GetName() for name, each in (("own", other), ("other", side))}
            text = _("'{name}' belongs to '{own}'; here, choose data that belong to '{other}'.")
            raise InputError(text.format(name=node.GetName(), **names))

    def _refuseEdited(self) -> None:
        if placement.isEdited(*placement.checkedImages(self._result)):
            text = _(
                "'{name}' was edited, so the verdict is no longer its own; "
                "register again with it as the start transform, under Advanced."
            )
            raise InputError(text.format(name=self._result.transform.GetName()))

    def _refuseFailed(self) -> None:
        if self._result.failed:
            raise InputError(_("This registration failed; register the images again before you use it."))
