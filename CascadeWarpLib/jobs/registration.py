"""One registration, from the input nodes through the worker to the output nodes."""

import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import slicer

from cascadewarp import InputError
from cascadewarp.worker.messages import Message
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs.client import Worker
from CascadeWarpLib.scene import frames, images, labels, placement, transforms
from CascadeWarpLib.scene.results import Result, addResult

MODULE_FOR_DIMENSION = {2: "CABNRegistration", 3: "PCNetRegistration"}
Outcome = TypeVar("Outcome")


class CanceledError(Exception):
    """The registration ended early, and added nothing to the scene."""


def checkInputs(
    fixed: slicer.vtkMRMLScalarVolumeNode | None, moving: slicer.vtkMRMLScalarVolumeNode | None, dimension: int
) -> None:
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


class Job(ABC, Generic[Outcome]):
    """Starts when it is made, and is driven by `poll` or `wait`. The scene changes only when it is complete."""

    fraction = 0.0
    stage = ""
    device = ""

    @abstractmethod
    def poll(self, seconds: float) -> Outcome | None:
        """Works for up to `seconds`, and returns the outcome if it is complete.

        Raises InputError, WorkerError or CanceledError; each ends the job.
        """

    @abstractmethod
    def cancel(self) -> None: ...

    def wait(self) -> Outcome:
        while (outcome := self.poll(0.1)) is None:
            pass
        return outcome


class _PairJob(Job[Outcome]):
    """`options` are the keyword arguments of `cascadewarp.register`."""

    _transformOnly = False

    def __init__(
        self,
        worker: Worker,
        fixed: slicer.vtkMRMLScalarVolumeNode,
        moving: slicer.vtkMRMLScalarVolumeNode,
        fixedMask: slicer.vtkMRMLDisplayableNode | None = None,
        movingMask: slicer.vtkMRMLDisplayableNode | None = None,
        **options: Any,
    ) -> None:
        self.stage = _("Starting") if worker.processId else _("Loading PyTorch")
        self._worker, self._fixed, self._moving = worker, fixed, moving
        self._fixedGrid, self._movingGrid = images.checkedGrid(fixed), images.checkedGrid(moving)
        self._worldToMoving = transforms.worldToLocal(moving)

        arrays: dict[str, np.ndarray] = {}
        self._placements = {}
        for name, volume, mask, grid in (
            ("fixed", fixed, fixedMask, self._fixedGrid),
            ("moving", moving, movingMask, self._movingGrid),
        ):
            arrays |= frames.toEngine(name, images.readVoxels(volume, grid), grid)
            self._placements[name] = placement.describe(volume, grid)
            if mask is not None:
                arrays |= frames.toEngine(f"{name}_mask", labels.readMask(mask, grid), grid)
        if options.get("weights"):
            options["weights"] = str(Path(options["weights"]).absolute())  # the worker has its own folder
        worker.submit(Message("register", {"options": options, "transform_only": self._transformOnly}, arrays))
        self._running = True

    def poll(self, seconds: float) -> Outcome | None:
        if not self._running:
            raise CanceledError(_("Canceled."))
        try:
            return self._advance(time.monotonic() + seconds)
        except BaseException:
            self.cancel()
            raise

    def cancel(self) -> None:
        if self._running:
            self._running = False
            self._worker.cancel()

    def _advance(self, deadline: float) -> Outcome | None:
        for volume in (self._fixed, self._moving):
            if volume.GetScene() is None:
                raise CanceledError(_("Canceled, because '{name}' was deleted.").format(name=volume.GetName()))
        while message := self._worker.receive(max(0.0, deadline - time.monotonic())):
            if message.kind == "progress":
                self.fraction, self.stage = message.values["fraction"], message.values["stage"]
            elif message.kind == "device":
                self.device = message.values["name"]
            elif message.kind == "refused":
                raise InputError(message.values["text"])
            else:
                self._running = False
                grids = self._fixedGrid, self._movingGrid
                return self._finish(
                    transforms.createTransformNode(message.arrays, *grids, self._worldToMoving), message
                )
        return None

    @abstractmethod
    def _finish(self, transform: slicer.vtkMRMLTransformNode, message: Message) -> Outcome: ...


class Registration(_PairJob[Result]):
    """Adds the transform and the output volumes to the scene."""

    def _finish(self, transform: slicer.vtkMRMLTransformNode, message: Message) -> Result:
        result = addResult(
            transform, message.arrays, message.values["report"], self._fixed, self._moving, self._fixedGrid
        )
        placement.store(result, self._placements, message.arrays)
        return result


class TransformRegistration(_PairJob[tuple[slicer.vtkMRMLTransformNode, dict[str, Any]]]):
    """Gives only the transform, in no scene, and the report."""

    _transformOnly = True

    def _finish(
        self, transform: slicer.vtkMRMLTransformNode, message: Message
    ) -> tuple[slicer.vtkMRMLTransformNode, dict[str, Any]]:
        return transform, message.values["report"]
