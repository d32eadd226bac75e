"""A lesion that is followed over a patient's scans: a table, a plot, and a segment on each scan."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
import vtk

from cascadewarp.results.display import palettes, sheets
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.scene import carried, images, nodes, outlines, views
from CascadeWarpLib.scene.placement import Placed

type Volume = slicer.vtkMRMLScalarVolumeNode

_ATTRIBUTE = "CascadeWarp.Lesion"
_FIXED_ROLE, _PARTS_ROLE = "CascadeWarp.fixed", "CascadeWarp.plot"


@dataclass(frozen=True)
class Lesion:
    """Its table refers to all else. What belongs to the scan `number` is kept under roles with that number."""

    table: slicer.vtkMRMLTableNode

    @property
    def stored(self) -> dict[str, Any]:
        """`name`, `rgb`, `rows`, and for each of `scans` the plain fields of its `Finding` and its `content`.

        `isAnchored` says that the scan's own coordinates are those of its anchor, and not the world's.
        """
        return json.loads(self.table.GetAttribute(_ATTRIBUTE))

    @property
    def name(self) -> str:
        return self.stored["name"]

    @property
    def fixed(self) -> Volume | None:
        return self.table.GetNodeReference(_FIXED_ROLE)

    @property
    def chart(self) -> slicer.vtkMRMLPlotChartNode | None:
        return self.table.GetNodeReference(_PARTS_ROLE)

    @property
    def sentence(self) -> str:
        rows = self.stored["rows"]
        sentence = sheets.course_sentence(rows)
        reasons = dict.fromkeys(row["note"] for row in rows if row["volume_ml"] is None and row["note"] not in sentence)
        return " ".join([sentence, *reasons])

    @property
    def numbers(self) -> range:
        """Those of its scans."""
        return range(len(self.stored["scans"]))

    @property
    def segmentations(self) -> list[slicer.vtkMRMLSegmentationNode]:
        return list(filter(None, map(self.segmentation, self.numbers)))

    def scan(self, number: int) -> Volume | None:
        return self.table.GetNodeReference(f"CascadeWarp.scan{number}")

    def segmentation(self, number: int) -> slicer.vtkMRMLSegmentationNode | None:
        return self.table.GetNodeReference(f"CascadeWarp.outline{number}")

    def isEdited(self, number: int) -> bool:
        """Whether the outline on that scan is no longer the one that the figures are of."""
        node = self.segmentation(number)
        return node is not None and carried.content(node) != self.stored["scans"][number]["content"]

    def isDrawn(self, number: int) -> bool:
        """Whether the outline on that scan is the user's."""
        return self.stored["scans"][number]["mark"] == "outline" or self.isEdited(number)

    def centerWorld(self, number: int) -> list[float] | None:
        center, node = self.stored["scans"][number]["center"], self.segmentation(number)
        return list(images.localToWorld(node).TransformPoint(center)) if center and node else None

    def keepOnScans(self) -> None:
        """Moves each outline along with its scan, if the user has given that another parent transform."""
        for number, stored in enumerate(self.stored["scans"]):
            if stored["isAnchored"] and (node := self.segmentation(number)) and (scan := self.scan(number)):
                node.SetAndObserveTransformNodeID(images.anchor(scan).GetTransformNodeID())


@dataclass(frozen=True)
class Finding:
    """A lesion on one scan. Points are in the scan's own coordinates, as in `Placed.ownToWorld`."""

    scan: Placed
    caption: str
    mark: list[float] | str | None  # what the user gave here: a point, or "outline"
    isFirst: bool  # whether the user began here
    center: list[float] | None
    outline: outlines.Outline | None  # on the scan's grid


def allLesions(scene: slicer.vtkMRMLScene, fixed: Volume | None = None) -> list[Lesion]:
    tables = nodes.nodesOfClass("vtkMRMLTableNode", scene)
    lesions = [Lesion(table) for table in tables if table.GetAttribute(_ATTRIBUTE)]
    return [lesion for lesion in lesions if fixed in (None, lesion.fixed)]


def freeName(scene: slicer.vtkMRMLScene) -> str:
    taken = {lesion.name for lesion in allLesions(scene)}
    names = (_("Lesion {number}").format(number=number) for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def store(
    lesion: Lesion | None, name: str, fixed: Volume, findings: list[Finding], rows: list[dict[str, Any]]
) -> Lesion:
    """Adds a lesion beside `fixed`, or updates one. An outline that the user has drawn on it stays as it is."""
    if lesion is None:
        table = nodes.addBeside(nodes.newTable([[""]]), fixed, _("{name} over time").format(name=name))
        nodes.putInFolder(table, name)
        table.SetNodeReferenceID(_FIXED_ROLE, fixed.GetID())
        lesion, earlier = Lesion(table), {}
    else:
        earlier = {lesion.scan(number): lesion.segmentation(number) for number in lesion.numbers}
        _dropOutlines(lesion, [finding.scan.volume for finding in findings])
    others = [each for each in allLesions(fixed.GetScene()) if each != lesion]
    rgb = np.divide(palettes.CONTOUR_RGBS[len(others) % len(palettes.CONTOUR_RGBS)], 255).tolist()
    rgb = lesion.stored["rgb"] if earlier else rgb
    scans = []
    for number, finding in enumerate(findings):
        volume = finding.scan.volume
        node = earlier.get(volume)
        if node is None or finding.mark != "outline":
            node = _putOutline(lesion, node, name, rgb, finding)
        lesion.table.SetNodeReferenceID(f"CascadeWarp.scan{number}", volume.GetID())
        lesion.table.SetNodeReferenceID(f"CascadeWarp.outline{number}", node.GetID())
        facts = {"caption": finding.caption, "center": finding.center, "mark": finding.mark, "isFirst": finding.isFirst}
        scans.append(facts | {"isAnchored": finding.scan.toWorld is not None, "content": carried.content(node)})
    lesion.table.SetAttribute(_ATTRIBUTE, json.dumps({"name": name, "rgb": rgb, "rows": rows, "scans": scans}))
    lesion.keepOnScans()
    nodes.fillTable(lesion.table, [row[1:] for row in sheets.lesion_table(rows)])
    _plot(lesion, rows, rgb)
    return lesion


def remove(lesion: Lesion) -> None:
    for node in (*lesion.segmentations, *nodes.referenced(lesion.table, _PARTS_ROLE), lesion.table):
        nodes.remove(node)


def shownScans(lesion: Lesion) -> list[int]:
    """The numbers of the scans that get a view: the latest, if there are too many."""
    numbers = [number for number in lesion.numbers if lesion.scan(number) is not None]
    return numbers[-len(views.STUDY_VIEWS) :]


def displayOutlines(scene: slicer.vtkMRMLScene, followed: Lesion | None) -> None:
    """Each outline shows only over its own scan: those of `followed` in its views, or else those of the fixed image."""
    sliceNodes = {view.GetLayoutName(): view for view in nodes.nodesOfClass("vtkMRMLSliceNode", scene)}
    ordinary = views.idsWithout(scene, *views.STUDY_VIEWS)
    for lesion in allLesions(scene):
        lesion.keepOnScans()
        own = dict(zip(shownScans(lesion), views.STUDY_VIEWS)) if lesion == followed else {}
        for number in lesion.numbers:
            if (node := lesion.segmentation(number)) is not None and node.GetDisplayNode() is not None:
                ids = [sliceNodes[own[number]].GetID()] if own.get(number) in sliceNodes else []
                ids += ordinary if lesion.scan(number) is lesion.fixed else []
                node.GetDisplayNode().SetViewNodeIDs(ids)
                node.SetDisplayVisibility(bool(ids))


def followedLesion(scene: slicer.vtkMRMLScene) -> Lesion | None:
    """The one that `displayOutlines` has given the views to."""
    own = [view for name in views.STUDY_VIEWS if (view := scene.GetSingletonNode(name, "vtkMRMLSliceNode"))]
    for lesion in allLesions(scene):
        displays = filter(None, (node.GetDisplayNode() for node in lesion.segmentations))
        if any(display.IsViewNodeIDPresent(view.GetID()) for display in displays for view in own):
            return lesion
    return None


def _dropOutlines(lesion: Lesion, remaining: list[Volume]) -> None:
    """Those on all other scans. One that the user has drawn is only hidden."""
    for number in lesion.numbers:
        if (node := lesion.segmentation(number)) is not None and lesion.scan(number) not in remaining:
            if lesion.isDrawn(number):
                node.SetDisplayVisibility(False)
            else:
                nodes.remove(node)


def _putOutline(
    lesion: Lesion, node: slicer.vtkMRMLSegmentationNode | None, name: str, rgb: list[float], finding: Finding
) -> slicer.vtkMRMLSegmentationNode:
    """Where the lesion was not found the segment is empty, so that the user can draw it."""
    volume, toOwn = finding.scan.volume, np.linalg.inv(finding.scan.ownToWorld)
    if node is None:
        title = _("{name} on {image}").format(name=name, image=volume.GetName())
        node = nodes.addBeside(outlines.newSegmentation(finding.scan.grid.moved(toOwn)), lesion.table, title)
        node.CreateDefaultDisplayNodes()
        node.GetDisplayNode().SetOpacity2DFill(0.1)
        carried.setImage(node, volume)
    node.GetSegmentation().RemoveAllSegments()
    if finding.outline is None:
        node.GetSegmentation().AddEmptySegment("lesion", name, rgb)
    else:
        grid = finding.outline.grid.moved(toOwn)
        outlines.put(node, outlines.Outline(finding.outline.voxels, grid, name, tuple(rgb), "lesion"))
    return node


def _plot(lesion: Lesion, rows: list[dict[str, Any]], rgb: list[float]) -> None:
    """Volume against days, or against the scan's number where there are no dates."""
    for old in nodes.referenced(lesion.table, _PARTS_ROLE):
        nodes.remove(old)
    isDated = all(row["days"] is not None for row in rows)
    titles = _("Days since the first scan") if isDated else _("Scan"), _("Volume (mL)")
    measured = [row for row in rows if row["volume_ml"] is not None]
    chart, series, numbers = slicer.vtkMRMLPlotChartNode(), slicer.vtkMRMLPlotSeriesNode(), slicer.vtkMRMLTableNode()
    for title, key in zip(titles, ("days" if isDated else "scan", "volume_ml")):
        column = vtk.vtkDoubleArray(name=title)
        for row in measured:
            column.InsertNextValue(row[key])
        numbers.AddColumn(column)
    for node, pattern in ((chart, _("{name} plot")), (series, _("{name} volume")), (numbers, _("{name} volumes"))):
        nodes.addBeside(node, lesion.table, pattern.format(name=lesion.name))
    series.SetAndObserveTableNodeID(numbers.GetID())
    series.SetXColumnName(titles[0])
    series.SetYColumnName(titles[1])
    series.SetPlotType(series.PlotTypeScatter)
    series.SetMarkerStyle(series.MarkerStyleCircle)
    series.SetColor(rgb)
    chart.AddAndObservePlotSeriesNodeID(series.GetID())
    chart.SetXAxisTitle(titles[0])
    chart.SetYAxisTitle(titles[1])
    chart.SetLegendVisibility(False)
    chart.SetAxisTitleFontSize(13)
    chart.YAxisRangeAutoOff()
    chart.SetYAxisRange(0, 1.15 * max((row["volume_ml"] for row in measured), default=0) or 1)
    nodes.setReferenced(lesion.table, _PARTS_ROLE, [chart, series, numbers])
