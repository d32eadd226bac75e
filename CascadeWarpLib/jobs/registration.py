"""One registration, from the input nodes through the worker to the output nodes."""

from pathlib import Path
from typing import Any

import numpy as np
import slicer

from cascadewarp import InputError
from cascadewarp.worker.messages import Message
from CascadeWarpLib.i18n import tr as _
from CascadeWarpLib.jobs.client import Worker
from CascadeWarpLib.jobs.job import Job, Request, Steps
from CascadeWarpLib.scene import frames, images, labels, placement, transforms
from CascadeWarpLib.scene.results import Result, addResult

MODULE_FOR_DIMENSION = {2: "CABNRegistration", 3: "PCNetRegistration"}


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


def startRegistration(
    worker: Worker, fixed: slicer.vtkMRMLScalarVolumeNode, moving: slicer.vtkMRMLScalarVolumeNode, **options: Any
) -> Job[Result]:
    """Adds the transform and the output volumes to the scene. `options` are those of `Pair.message`."""
    return Job(worker, _steps(Pair(fixed, moving), options), (fixed, moving))


class Pair:
    """Two volumes where they lie on screen now; their parents may change while the engine works."""

    def __init__(self, fixed: slicer.vtkMRMLScalarVolumeNode, moving: slicer.vtkMRMLScalarVolumeNode) -> None:
        self.volumes = {"fixed": fixed, "moving": moving}
        self.grids = {side: images.checkedGrid(volume) for side, volume in self.volumes.items()}
        self._worldToMoving = transforms.worldToLocal(moving)

    def message(
        self,
        transformOnly: bool,
        fixedMask: slicer.vtkMRMLDisplayableNode | None = None,
        movingMask: slicer.vtkMRMLDisplayableNode | None = None,
        **options: Any,
    ) -> Message:
        """`options` are the keyword arguments of `cascadewarp.register`."""
        arrays: dict[str, np.ndarray] = {}
        for (side, grid), mask in zip(self.grids.items(), (fixedMask, movingMask)):
            arrays |= frames.toEngine(side, images.readVoxels(self.volumes[side], grid), grid)
            if mask is not None:
                arrays |= frames.toEngine(f"{side}_mask", labels.readMask(mask, grid), grid)
        if options.get("weights"):
            options["weights"] = str(Path(options["weights"]).absolute())  # the worker has its own folder
        return Message("register", {"options": options, "transform_only": transformOnly}, arrays)

    def transformNode(self, answer: Message) -> slicer.vtkMRMLTransformNode:
        return transforms.createTransformNode(
            answer.arrays, self.grids["fixed"], self.grids["moving"], self._worldToMoving
        )


def _steps(pair: Pair, options: dict[str, Any]) -> Steps[Result]:
    placements = {side: placement.describe(volume, pair.grids[side]) for side, volume in pair.volumes.items()}
    answer = yield Request(pair.message(transformOnly=False, **options))
    result = addResult(
        pair.transformNode(answer), answer.arrays, answer.values["report"], grid=pair.grids["fixed"], **pair.volumes
    )
    placement.store(result, placements, answer.arrays)
    return result
