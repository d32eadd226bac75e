"""What can be made of a registered 4D CT: a contour on every phase, its union and its path, and the ventilation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer

from cascadewarp import InputError
from cascadewarp.results.display import sheets
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs import phases
from CascadeWarpLib.jobs.client import Worker
from CascadeWarpLib.jobs.job import Job, Request, Steps
from CascadeWarpLib.jobs.subjects import Arrays, Study, Subject, addOutlines, takeOutline
from CascadeWarpLib.scene import carried, choosing, colors, frames, images, nodes, outlines, transforms
from CascadeWarpLib.scene.placement import Placed


@dataclass(frozen=True)
class Track:
    contours: slicer.vtkMRMLSequenceNode  # plays with the images
    union: slicer.vtkMRMLSegmentationNode
    path: slicer.vtkMRMLMarkupsCurveNode
    table: slicer.vtkMRMLTableNode


class Breathing:
    """Of the transform sequence that `registerPhases` made. Each public method returns a job that has started."""

    def __init__(self, worker: Worker, moves: slicer.vtkMRMLSequenceNode) -> None:
        self._worker, self._moves, stored = worker, moves, phases.stored(moves)
        if stored["failed"]:
            text = _("Phase {phases} failed, so the motion is not known; register the phases again.")
            raise InputError(text.format(phases=", ".join(stored["failed"])))
        self._reference = Placed.asDescribed(phases.referenceOf(moves), stored["fixed"])
        self._stored, self._values = stored, [moves.GetNthIndexValue(n) for n in range(moves.GetNumberOfDataNodes())]

    def track(self, node: slicer.vtkMRMLSegmentationNode, segmentId: str) -> Job[Track]:
        """Carries a segment that is drawn on the reference to every phase."""
        if not (found := outlines.read(node, self._reference, only=segmentId)):
            raise InputError(_("The segment is empty within '{name}'.").format(name=self._reference.volume.GetName()))
        return Job(self._worker, self._track(found[0]), (self._moves, self._reference.volume))

    def ventilation(self) -> Job[slicer.vtkMRMLScalarVolumeNode]:
        return Job(self._worker, self._ventilation(), (self._moves, self._reference.volume))

    def _track(self, outline: outlines.Outline) -> Steps[Track]:
        arrays: Arrays = {}
        answer = yield self._request("track", arrays, segment=addOutlines(arrays, "segment", [outline]))
        grid, reference = self._reference.grid, self._reference.volume

        def segmentation(key: str, name: str) -> slicer.vtkMRMLSegmentationNode:
            node = outlines.newSegmentation(grid)
            if (found := takeOutline(answer.arrays, key, grid)) is not None:
                outlines.put(node, outlines.Outline(found.voxels, found.grid, name, outline.color, "contour"))
            return node

        name, contours = outline.name or "", phases.sequenceLike(self._moves)
        title = _("{name} in all phases").format(name=name)
        union = nodes.addBeside(segmentation("union", title), reference, title)
        nodes.putInFolder(union, _("Motion of {name}").format(name=name))
        union.CreateDefaultDisplayNodes()
        union.GetDisplayNode().SetVisibility2DFill(False)
        carried.setImage(union, reference)
        for number, value in enumerate(self._values):
            contours.SetDataNodeAtValue(segmentation(f"outline.{number}", name), value)
        nodes.addBeside(contours, union, _("{name} by phase").format(name=name))
        proxy = nodes.addBeside(outlines.newSegmentation(grid), union, _("{name}, current phase").format(name=name))
        proxy.CreateDefaultDisplayNodes()
        phases.browserOf(self._moves).AddProxyNode(proxy, contours, False)

        path = nodes.addBeside(slicer.vtkMRMLMarkupsClosedCurveNode(), union, _("Path of {name}").format(name=name))
        path.CreateDefaultDisplayNodes()
        path.SetCurveTypeToLinear()
        path.GetDisplayNode().SetPropertiesLabelVisibility(False)
        path.GetDisplayNode().SetGlyphScale(1)
        rows = [[_("Phase"), _("Distance from the reference (mm)"), _("Volume (mL)")]]
        for value, row in zip(self._values, answer.values["rows"]):
            path.AddControlPoint(frames.pointsFromEngine(np.array([[row[axis] for axis in "xyz"]]), grid)[0], value)
            rows.append([value, sheets.spell(row["distance_mm"]), sheets.spell(row["volume_ml"])])
        path.SetLocked(True)
        table = nodes.addBeside(nodes.newTable(rows), union, _("Motion of {name}").format(name=name))
        table.SetDescription(answer.values["sentence"])
        return Track(contours, union, path, table)

    def _ventilation(self) -> Steps[slicer.vtkMRMLScalarVolumeNode]:
        answer, reference = (yield self._request("ventilation", {})), self._reference.volume
        volume = images.newVolume(*frames.fromEngine("ventilation", answer.arrays, self._reference.grid))
        choosing.markAsPicture(
            nodes.addBeside(volume, reference, _("Ventilation of {name}").format(name=reference.GetName()))
        )
        colors.displayVentilation(volume)
        return volume

    def _request(self, kind: str, arrays: Arrays, **values: Any) -> Request:
        """The phases' own voxels are not needed, only their grids."""
        listed: list[dict[str, Any] | None] = []
        for number, value in enumerate(self._values):
            if (phase := self._stored["phases"].get(value)) is None:
                listed.append(None)
                continue
            grid, toWorld = images.Grid(phase["size"], np.array(phase["ijkToWorld"])), np.array(phase["toWorld"])
            move = self._moves.GetDataNodeAtValue(value).GetTransformFromParent()
            found = transforms.toEngine(
                images.chain(slicer.util.vtkMatrixFromArray(toWorld), move), self._reference.grid, grid
            )
            arrays |= {f"{number}.{name}": array for name, array in found.items()}
            listed.append({"size": phase["size"], "grid": (frames.LPS_TO_RAS @ grid.ijkToWorld).tolist()})
        study = Study.of(self._reference)
        return Subject(study, study).request(kind, arrays, phases=listed, **values)
