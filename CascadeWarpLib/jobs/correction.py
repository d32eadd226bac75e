"""Correcting a result by its guides, in place, with undo and redo."""

from dataclasses import dataclass, field
from typing import Any

import slicer

from cascadewarp import InputError
from cascadewarp.worker.messages import Message
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs import outputs
from CascadeWarpLib.jobs.client import Worker
from CascadeWarpLib.jobs.job import Interim, Job, Steps, within
from CascadeWarpLib.jobs.subjects import Arrays, Subject, addOutlines
from CascadeWarpLib.scene import carried, guides, outlines, placement, results, review, transforms
from CascadeWarpLib.scene.placement import PlacedImage
from CascadeWarpLib.scene.results import Result

_MOST_UNDOS = 20
_FIRST_IMAGES = ["overlay", "warped"]
_LATER_IMAGES = "subtraction", "marks", "uncertainty", "jacobian"


@dataclass(frozen=True)
class _State:
    transform: Arrays
    report: dict[str, Any]
    guides: guides.Guides


@dataclass
class Corrections:
    """Those of one result. Each method that returns a job has started it, and shows the result as an interim outcome.

    The guides are saved with the scene, and the way back is not.
    """

    worker: Worker
    result: Result
    _before: list[_State] = field(default_factory=list)
    _undone: list[_State] = field(default_factory=list)

    @property
    def hasNewGuides(self) -> bool:
        return guides.read(self.result) != guides.applied(self.result)

    @property
    def canUndo(self) -> bool:
        return bool(self._before) or self.hasNewGuides

    @property
    def canRedo(self) -> bool:
        return bool(self._undone)

    def correct(self) -> Job[Result]:
        """Makes the result follow all its guides."""
        return self._start(self._correct())

    def undo(self) -> Job[Result] | None:
        """Takes back the guides that are not yet applied, which needs no job, or else the last correction."""
        if self.hasNewGuides:
            guides.write(self.result, guides.applied(self.result))
            return None
        return self._start(self._restore(self._before, self._undone))

    def redo(self) -> Job[Result]:
        return self._start(self._restore(self._undone, self._before))

    def _start(self, steps: Steps[Result]) -> Job[Result]:
        return Job(self.worker, steps, (self.result.transform, self.result.fixed, self.result.moving))

    def _correct(self) -> Steps[Result]:
        fixed, moving = self._images()
        wanted, (names, arrays) = guides.read(self.result), guides.pointsToEngine(fixed, moving)
        if not (names or wanted.segments):
            raise InputError(_("Add a pair of points or a segment first."))
        values: dict[str, Any] = {}
        # Of segments with one name the last counts: the user's own outline, rather than what the transform made.
        listed = sorted(outlines.listed([self.result]), key=lambda each: not carried.isUneditedCopy(each.node))
        for kind in guides.KINDS:
            for image in (fixed, moving):
                chosen = {
                    each.name: each
                    for each in listed
                    if each.image is image.volume and wanted.segments.get(each.name) == kind
                }
                found = [part for each in chosen.values() for part in outlines.read(each.node, image, only=each.id)]
                values[f"{image.side}_{kind}"] = addOutlines(arrays, f"{image.side}_{kind}", found)
        if lost := wanted.segments.keys() - {entry[2] for entries in values.values() for entry in entries}:
            raise InputError(_("The guide segment '{name}' is empty or gone; click Undo.").format(name=min(lost)))
        subject, before = Subject.of(self.result), self._state()
        answer = yield subject.request("correct", arrays, names=names, images=_FIRST_IMAGES, **values)
        self._before = [*self._before, before][-_MOST_UNDOS:]
        self._undone.clear()
        state = _State(answer.arrays, answer.values["report"], wanted)
        return (yield from self._commit(state, answer, subject, isLatest=True))

    def _restore(self, source: list[_State], other: list[_State]) -> Steps[Result]:
        if not source:
            raise InputError(_("There is no correction to take back or to repeat."))
        subject, state, present = Subject.of(self.result), source[-1], self._state()
        answer = yield subject.registered(state.transform, state.report).request("images", images=_FIRST_IMAGES)
        other.append(present)
        guides.write(self.result, source.pop().guides)
        return (yield from self._commit(state, answer, subject, isLatest=False))

    def _commit(self, state: _State, answer: Message, subject: Subject, isLatest: bool) -> Steps[Result]:
        """`answer` has the first images. No image of the earlier transform outlives this step."""
        result, (fixed, moving) = self.result, self._images()
        later = [name for name in _LATER_IMAGES if getattr(result, name) is not None]
        node = transforms.createTransformNode(state.transform, fixed.grid, moving.grid, moving.worldToAnchor)
        results.setTransform(result, node, state.report, keep=_FIRST_IMAGES)
        placement.store(result, placement.storedSides(result), state.transform)
        results.addImages(result, answer, fixed.grid)
        guides.setApplied(result, state.guides)
        guides.display(result)
        if review.hasGrid(result):
            review.showGrid(result)
        carried.markOutdated(carried.copiesOf(result), result)
        yield Interim(result)

        subject = subject.registered(placement.storedArrays(result, fixed.grid), result.report)
        yield from within(outputs.addImages(result, subject, later, isLatest), 0.5, 1)
        if not result.failed:
            yield from within(outputs.renewCopies(result, subject), 1, 1)
        return result

    def _state(self) -> _State:
        return _State(placement.transformArrays(*self._images()), self.result.report, guides.applied(self.result))

    def _images(self) -> tuple[PlacedImage, PlacedImage]:
        fixed, moving = placement.checkedImages(self.result)
        node: slicer.vtkMRMLTransformNode = self.result.transform
        if node.GetParentTransformNode() is not None:
            text = _("'{name}' lies under another transform; harden that, or take it out.")
            raise InputError(text.format(name=node.GetName()))
        return fixed, moving
