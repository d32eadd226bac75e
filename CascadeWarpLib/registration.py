"""One registration, from the input nodes through the worker to the output nodes."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from cascadewarp import InputError
from cascadewarp.messages import Message
from CascadeWarpLib import frames, images, transforms
from CascadeWarpLib.client import Worker
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.results import Result, addResult

MODULE_FOR_DIMENSION = {2: "CABNRegistration", 3: "PCNetRegistration"}


class CancelledError(Exception):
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


class Registration:
    """Starts when it is made, and is driven by `poll` or `wait`. The scene changes only when the result is complete.

    `options` are the keyword arguments of `cascadewarp.register`.
    """

    def __init__(
        self,
        worker: Worker,
        fixed: slicer.vtkMRMLScalarVolumeNode,
        moving: slicer.vtkMRMLScalarVolumeNode,
        fixedMask: slicer.vtkMRMLDisplayableNode | None = None,
        movingMask: slicer.vtkMRMLDisplayableNode | None = None,
        **options: Any,
    ) -> None:
        self.fraction = 0.0
        self.stage = _("Starting") if worker.processId else _("Loading PyTorch")
        self.device = ""
        self._worker, self._fixed, self._moving = worker, fixed, moving
        self._fixedGrid, self._movingGrid = images.worldGrid(fixed), images.worldGrid(moving)
        self._worldToMoving = transforms.worldToLocal(moving)

        arrays: dict[str, np.ndarray] = {}
        for name, volume, mask, grid in (
            ("fixed", fixed, fixedMask, self._fixedGrid),
            ("moving", moving, movingMask, self._movingGrid),
        ):
            arrays |= frames.toEngine(name, images.readVoxels(volume, grid), grid)
            if mask is not None:
                arrays |= frames.toEngine(f"{name}_mask", images.readMask(mask, grid), grid)
        if options.get("weights"):
            options["weights"] = str(Path(options["weights"]).absolute())  # the worker has its own folder
        worker.submit(Message("register", {"options": options}, arrays))
        self._running = True

    def poll(self, seconds: float) -> Result | None:
        """Works for up to `seconds`, and returns the result if it is complete.

        Raises InputError, WorkerError or CancelledError; each ends the registration.
        """
        if not self._running:
            raise CancelledError(_("Cancelled."))
        try:
            return self._advance(time.monotonic() + seconds)
        except BaseException:
            self.cancel()
            raise

    def wait(self) -> Result:
        while (result := self.poll(0.1)) is None:
            pass
        return result

    def cancel(self) -> None:
        if self._running:
            self._running = False
            self._worker.cancel()

    def _advance(self, deadline: float) -> Result | None:
        for volume in (self._fixed, self._moving):
            if volume.GetScene() is None:
                raise CancelledError(_("Cancelled, because '{name}' was deleted.").format(name=volume.GetName()))
        while message := self._worker.receive(max(0.0, deadline - time.monotonic())):
            if message.kind == "progress":
                self.fraction, self.stage = message.values["fraction"], message.values["stage"]
            elif message.kind == "device":
                self.device = message.values["name"]
            elif message.kind == "refused":
                raise InputError(message.values["text"])
            else:
                return self._finish(message)
        return None

    def _finish(self, message: Message) -> Result:
        self._running = False
        arrays, report = message.arrays, message.values["report"]
        transform = transforms.createTransformNode(arrays, self._fixedGrid, self._movingGrid, self._worldToMoving)
        return addResult(transform, arrays, report, self._fixed, self._moving, self._fixedGrid)
