"""Registering one image or several to a fixed one, from the input nodes through the worker to the output nodes."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import slicer
import vtk

from cascadewarp import InputError
from cascadewarp.worker.messages import Message
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs import outputs
from CascadeWarpLib.jobs.client import Worker
from CascadeWarpLib.jobs.job import Interim, Job, Request, Steps, within
from CascadeWarpLib.jobs.subjects import Arrays, Study, Subject
from CascadeWarpLib.scene import carried, choosing, frames, images, labels, placement, results, transforms
from CascadeWarpLib.scene.placement import Placed
from CascadeWarpLib.scene.results import Result

type Volume = slicer.vtkMRMLScalarVolumeNode

MODULE_FOR_DIMENSION = {2: "CABNRegistration", 3: "PCNetRegistration"}


@dataclass(frozen=True)
class Results:
    """The outcome for several moving images."""

    results: list[Result] = field(default_factory=list)
    refusals: dict[Volume, str] = field(default_factory=dict)


def checkInputs(fixed: Volume | None, moving: Volume | None, dimension: int) -> None:
    """Raises InputError unless these are two different images of `dimension`."""
    if fixed is None or moving is None:
        raise InputError(_("Choose a fixed and a moving image."))
    for volume in (fixed, moving):
        if images.dimensionOf(volume) < 2:
            raise InputError(_("'{name}' holds no image; choose another.").format(name=volume.GetName()))
    if images.dimensionOf(fixed) != images.dimensionOf(moving):
        flat, solid = (volume.GetName() for volume in sorted((fixed, moving), key=images.dimensionOf))
        text = _("'{flat}' is a 2D image and '{solid}' is a 3D volume; choose two of the same kind.")
        raise InputError(text.format(flat=flat, solid=solid))
    if images.dimensionOf(fixed) != dimension:
        if dimension == 2:
            raise InputError(_("These are 3D volumes; register them in the PCNet Registration module."))
        raise InputError(_("These are 2D images; register them in the CABN Registration module."))
    if fixed is moving:
        raise InputError(_("The fixed and the moving image are the same; choose two different images."))


def startRegistration(
    worker: Worker, fixed: Volume, moving: Volume, fullJacobian: bool = True, **options: Any
) -> Job[Result]:
    """Adds the transform and the overlay to the scene, which is an interim outcome, and then the other images.

    Without `fullJacobian` there is only the overlay. `options` are those of `Pair`.
    """
    pair = Pair(Study.of(Placed.onScreen(fixed)), moving, **options)
    return Job(worker, _register(pair, fullJacobian), (fixed, moving))


def startRegistrations(
    worker: Worker,
    fixed: Volume,
    movings: Sequence[Volume],
    fullJacobian: bool = True,
    likeWithLike: bool = False,
    **options: Any,
) -> Job[Results]:
    """The latest prior first, and each result an interim outcome. One that is refused does not stop the others.

    A `movingMask`, and a transform node as `start`, belong to the first of `movings`. With `likeWithLike`, a prior of
    another contrast is also registered to the current series of that contrast, if that is among `movings`.
    """
    pairs = [(fixed, moving) for moving in choosing.priorsFirst(fixed, list(movings))]
    pairs += choosing.likeWithLike(fixed, list(movings)) if likeWithLike else []
    return Job(worker, _registerAll(pairs, movings[0], fullJacobian, options), (fixed, *movings))


class Pair:
    """Two volumes where they lie on screen now; their parents may change while the engine works."""

    def __init__(
        self,
        fixed: Study,
        moving: Volume,
        fixedMask: slicer.vtkMRMLDisplayableNode | None = None,
        movingMask: slicer.vtkMRMLDisplayableNode | None = None,
        **options: Any,
    ) -> None:
        """`options` are the keyword arguments of `cascadewarp.register`. `start` may also be a transform node."""
        self.subject = Subject(fixed, Study.of(Placed.onScreen(moving)))
        self.fixed, self.moving = fixed.placed, self.subject.moving.placed
        self.sides = {"fixed": self.fixed.describe(), "moving": self.moving.describe()}
        self._worldToMoving = self.moving.worldToAnchor
        self._arrays: Arrays = {}
        for side, mask, image in (("fixed", fixedMask, self.fixed), ("moving", movingMask, self.moving)):
            if mask is not None:
                self._arrays |= frames.toEngine(f"{side}_mask", labels.readMask(mask, image.grid), image.grid)
        self.searchesStart = options.get("start", "auto") == "auto"
        if isinstance(options.get("start"), slicer.vtkMRMLTransformNode):
            self._arrays |= self._startArrays(options.pop("start"))
        if options.get("start", "auto") not in ("auto", "as-placed"):
            options["start"] = str(Path(options["start"]).absolute())  # the worker has its own folder
        if options.get("weights"):
            options["weights"] = str(Path(options["weights"]).absolute())
        self._options = options

    def request(self, imageNames: Sequence[str] = (), start: Arrays | None = None, **overrides: Any) -> Request:
        arrays, options = self._arrays | (start or {}), self._options | overrides
        return self.subject.request("register", arrays, options=options, images=imageNames)

    def transformNode(self, answer: Message) -> slicer.vtkMRMLTransformNode:
        return transforms.createTransformNode(answer.arrays, self.fixed.grid, self.moving.grid, self._worldToMoving)

    def _startArrays(self, node: slicer.vtkMRMLTransformNode) -> Arrays:
        """As with a result, `node` is meant to take the place of the moving image's parent."""
        fromWorld = vtk.vtkGeneralTransform()
        node.GetTransformFromWorld(fromWorld)
        if node is images.anchor(self.moving.volume).GetParentTransformNode():
            return transforms.toEngine(vtk.vtkTransform(), self.fixed.grid, self.moving.grid)
        return transforms.toEngine(
            images.chain(self.moving.anchorToWorld, fromWorld), self.fixed.grid, self.moving.grid
        )


def _findTransform(pair: Pair, sibling: Result | None) -> Steps[Message]:
    """The worker's last answer. `sibling` is the result of a series that the scanner aligned with this one."""
    if sibling is not None and sibling.exists:
        # The patient may have moved between the two, so the shared start is first refitted rigidly.
        start = {"affine": placement.storedArrays(sibling, pair.fixed.grid)["affine"]}
        answer = yield pair.request(["overlay"], start, rigid_only=True, affine_only=False)
        if sibling.report["motion"] != "rigid":
            answer = yield pair.request(["overlay"], {"affine": answer.arrays["affine"]})
        if answer.values["report"]["verdict"] == "ok":
            return answer
    return (yield pair.request(["overlay"]))


def _register(pair: Pair, fullJacobian: bool, sibling: Result | None = None) -> Steps[Result]:
    answer = yield from within(_findTransform(pair, sibling), 0, 0.75)
    fixed, moving = pair.fixed.volume, pair.moving.volume
    earlier = {each: carried.copiesOf(each) for each in results.resultsOfPair(fixed, moving)}
    result = results.addResult(pair.transformNode(answer), answer.values["report"], fixed, moving)
    placement.store(result, pair.sides, answer.arrays)
    results.addImages(result, answer, pair.fixed.grid)
    if not result.failed:
        carried.markOutdated([copy for each, copies in earlier.items() if not each.exists for copy in copies], result)
    yield Interim(result)

    # Read from the node, as later requests do. The worker's own arrays differ by rounding, and would give another key.
    subject = pair.subject.registered(placement.storedArrays(result, pair.fixed.grid), result.report)
    names = ["warped", "subtraction", "marks", *["jacobian"] * fullJacobian]
    yield from within(outputs.addImages(result, subject, names, isLatest=True), 0.75, 1)
    yield from within(outputs.renewCopies(result, subject), 1, 1)
    return result


def _registerAll(
    pairs: list[tuple[Volume, Volume]], chosen: Volume, fullJacobian: bool, options: dict[str, Any]
) -> Steps[Results]:
    """`options` are for the first fixed image and the moving image `chosen`."""
    studyOf, outcome = functools.cache(lambda volume: Study.of(Placed.onScreen(volume))), Results()
    studyOf(mainFixed := pairs[0][0])  # a fixed image that cannot be read refuses them all
    forOthers = options | {"movingMask": None}
    if isinstance(options.get("start"), slicer.vtkMRMLTransformNode):
        forOthers["start"] = "auto"
    siblings: dict[object, Result] = {}
    for index, (fixed, moving) in enumerate(pairs):
        own = options if moving is chosen else forOthers
        try:
            checkInputs(fixed, moving, images.dimensionOf(fixed))
            pair = Pair(studyOf(fixed), moving, **(own if fixed is mainFixed else forOthers | {"fixedMask": None}))
            frame = _sharedFrame(pair) if fixed is mainFixed else None
            steps = _register(pair, fullJacobian, siblings.get(frame))
            result = yield from within(steps, index / len(pairs), (index + 1) / len(pairs), moving.GetName())
        except InputError as refusal:
            outcome.refusals[moving] = str(refusal)
            continue
        if frame is not None and result.exists and result.report["verdict"] == "ok":
            siblings.setdefault(frame, result)
        outcome.results.append(result)
        yield Interim(result)
    return outcome


def _sharedFrame(pair: Pair) -> object | None:
    """Equal for moving volumes that the scanner aligned with one another, and that still lie so."""
    frame, toWorld = pair.subject.moving.frameOfReference, pair.moving.toWorld
    if frame in (None, pair.subject.fixed.frameOfReference) or toWorld is None:
        return None
    return (frame, np.round(toWorld, 6).tobytes()) if pair.searchesStart and pair.moving.grid.dimension == 3 else None
