"""Following a lesion over the fixed image and every scan of its contrast that is registered to it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from cascadewarp import InputError
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs import exchange
from CascadeWarpLib.jobs.client import Worker
from CascadeWarpLib.jobs.job import Job, Request, Steps
from CascadeWarpLib.jobs.subjects import Arrays, Study, Subject, addOutlines, takeOutline
from CascadeWarpLib.scene import choosing, colors, frames, images, lesions, outlines, placement
from CascadeWarpLib.scene.lesions import Finding, Lesion
from CascadeWarpLib.scene.outlines import Outline
from CascadeWarpLib.scene.placement import PlacedImage
from CascadeWarpLib.scene.results import Result

type Volume = slicer.vtkMRMLScalarVolumeNode
type Mark = list[float] | Outline  # a point in the scan's own coordinates, or the user's outline


@dataclass(frozen=True)
class _Visit:
    image: PlacedImage
    result: Result | None  # None for the fixed image
    daysEarlier: int | None

    def toOwn(self, pointWorld: np.ndarray) -> list[float]:
        """From the place where the scan was registered."""
        return np.linalg.solve(self.image.ownToWorld, [*pointWorld, 1])[:3].tolist()

    def toEngine(self, point: list[float]) -> list[float]:
        """From the scan's own coordinates."""
        pointWorld = (self.image.ownToWorld @ [*point, 1])[:3]
        return frames.pointsToEngine(pointWorld[None], self.image.grid)[0].tolist()


def comparableResults(fixed: Volume) -> list[Result]:
    """Those of the scans on which a lesion of `fixed` is followed."""
    usable = choosing.usableResults(fixed)
    return [each for each in usable if each.report["same_contrast"] and each.report.get("same_patient") is not False]


class FollowUp:
    """Each public method returns a job that has started."""

    def __init__(self, worker: Worker, fixed: Volume) -> None:
        usable = comparableResults(fixed)
        if not usable or PlacedImage.of(usable[0], "fixed").grid.dimension != 3:
            text = _("Register an earlier scan of this patient to '{name}' first, of the same modality and contrast.")
            raise InputError(text.format(name=fixed.GetName()))
        _checkOnePlace(usable)
        self._worker, self._fixed, self.results = worker, fixed, usable
        visits = [_Visit(PlacedImage.of(each, "moving"), each, each.daysEarlier) for each in reversed(usable)]
        self._isDated = all(visit.daysEarlier is not None for visit in visits)
        visits.append(_Visit(PlacedImage.of(usable[0], "fixed"), None, 0))
        self._visits = sorted(visits, key=lambda visit: -(visit.daysEarlier or 0))  # the oldest first

    def atPoint(self, volume: Volume, pointWorld: np.ndarray) -> Job[Lesion]:
        """The lesion at a point of one of the scans, or of a warped one, as it lies on screen."""
        result = next((each for each in self.results if volume is not None and volume is each.warped), None)
        visit, point = self._visit(volume if result is None else result.moving), list(map(float, pointWorld))
        if result is not None or visit.image.toWorld is not None:
            point = list(images.localToWorld(images.anchor(volume)).GetInverse().TransformPoint(point))
        if result is not None:
            point = visit.toOwn(placement.toMoving(result, np.array(point)))
        return self._start(self._follow(None, lesions.freeName(volume.GetScene()), {visit.image.volume: point}))

    def fromSegment(self, volume: Volume, node: slicer.vtkMRMLSegmentationNode, segmentId: str) -> Job[Lesion]:
        """The lesion that a segment outlines on the scan `volume`."""
        name = node.GetSegmentation().GetSegment(segmentId).GetName()
        if not (found := outlines.read(node, self._visit(volume).image, only=segmentId)):
            raise InputError(_("'{name}' is empty within '{image}'.").format(name=name, image=volume.GetName()))
        return self._start(self._follow(None, name, {volume: found[0]}))

    def update(self, lesion: Lesion) -> Job[Lesion]:
        """Measures again, taking each outline that the user has edited as it is, and any scan that has been added."""
        return self._start(self._follow(lesion, lesion.name, self._marks(lesion)), lesion.table)

    def savePage(self, path: str | Path) -> Job[Path]:
        """Writes all the lesions, with pictures and plots, as one HTML file."""
        found = lesions.allLesions(self._fixed.GetScene(), self._fixed)
        request = self._request([(lesion.name, self._marks(lesion)) for lesion in found], page=True)
        return self._start(exchange.savePage(path, request))

    def _follow(self, lesion: Lesion | None, name: str, marks: dict[Volume, Mark]) -> Steps[Lesion]:
        answer = yield self._request([(name, marks)], page=False)
        findings = []
        for number, (visit, center) in enumerate(zip(self._visits, answer.values["centers"])):
            grid, mark = visit.image.grid, marks.get(visit.image.volume)
            findings.append(
                Finding(
                    visit.image,
                    f"{number + 1}: {visit.result.caption if visit.result else self._fixed.GetName()}",
                    "outline" if isinstance(mark, Outline) else mark,
                    visit.image.volume is next(iter(marks)),
                    center and visit.toOwn(frames.pointsFromEngine(np.array([center]), grid)[0]),
                    mark if isinstance(mark, Outline) else takeOutline(answer.arrays, f"outline.{number}", grid),
                )
            )
        if answer.values["window"]:
            colors.offerWindow(self._fixed, answer.values["window"])
        return lesions.store(lesion, name, self._fixed, findings, answer.values["rows"])

    def _marks(self, lesion: Lesion) -> dict[Volume, Mark]:
        """What the user has given, the first mark first. An outline that they have erased says nothing."""
        marks: dict[Volume, Mark] = {}
        lesion.keepOnScans()
        scans = enumerate(lesion.stored["scans"])
        for number, scan in sorted(scans, key=lambda each: not each[1]["isFirst"]):
            volume, node = lesion.scan(number), lesion.segmentation(number)
            if not any(visit.image.volume is volume for visit in self._visits):
                continue
            isOwn = node is not None and lesion.isDrawn(number)
            if isOwn and (found := outlines.read(node, self._visit(volume).image, only="lesion")):
                marks[volume] = found[0]
            elif isinstance(scan["mark"], list):
                marks[volume] = scan["mark"]
        if not marks:
            raise InputError(_("Nothing marks '{name}' any more; delete it, or outline it.").format(name=lesion.name))
        return marks

    def _request(self, marked: list[tuple[str, dict[Volume, Mark]]], page: bool) -> Request:
        fixed = Study.of(self._visit(self._fixed).image)
        subjects = [Subject.of(visit.result, fixed) if visit.result else None for visit in self._visits]
        oldest = self._visits[0].daysEarlier or 0
        visits = [
            {"keys": subject and subject.keys, "days": oldest - (visit.daysEarlier or 0) if self._isDated else None}
            for visit, subject in zip(self._visits, subjects)
        ]
        arrays: Arrays = {}
        values: dict[str, Any] = {"lesions": []}
        for index, (name, marks) in enumerate(marked):
            places: list[list[Any]] = []
            for volume, mark in marks.items():
                number = [visit.image.volume for visit in self._visits].index(volume)
                if isinstance(mark, Outline):
                    key = f"mark{index}-{number}"
                    values[key] = addOutlines(arrays, key, [mark])
                places.append([number, key if isinstance(mark, Outline) else self._visits[number].toEngine(mark)])
            values["lesions"].append({"name": name, "marks": places})
        first, *others = filter(None, subjects)
        return first.request("follow_up", arrays, *others, visits=visits, page=page, **values)

    def _visit(self, volume: Volume | None) -> _Visit:
        for visit in self._visits:
            if visit.image.volume is volume:
                return visit
        text = _("Point at the lesion on '{name}', or on a scan of the same contrast that is registered to it.")
        raise InputError(text.format(name=self._fixed.GetName()))

    def _start[Outcome](self, steps: Steps[Outcome], *inputs: slicer.vtkMRMLNode) -> Job[Outcome]:
        return Job(self._worker, steps, (*(visit.image.volume for visit in self._visits), *inputs))


def _checkOnePlace(results: list[Result]) -> None:
    """The fixed image must have lain alike for all. If it did not, those from before it was moved are named."""
    placed = [PlacedImage.of(result, "fixed") for result in results]
    if not all(np.allclose(each.ownToWorld, placed[0].ownToWorld, rtol=0, atol=1e-3) for each in placed):
        names = ", ".join(f"'{each.result.moving.GetName()}'" for each in placed if each.hasMoved)
        text = _("'{fixed}' was moved between its registrations; register {names} again.")
        raise InputError(text.format(fixed=placed[0].volume.GetName(), names=names))
