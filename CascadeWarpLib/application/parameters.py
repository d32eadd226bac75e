"""The panel's settings, which are saved with the scene. The engine's options are taken from their declaration."""

import enum
from typing import Annotated, Any

import slicer
from slicer.i18n import tr as _
from slicer.parameterNodeWrapper import WithinRange, parameterNodeWrapper

from cascadewarp.options import DECLARED, NAMED_STARTS, Option
from CascadeWarpLib.scene import nodes

BELONGINGS = "Mask", "Labels", "Landmarks"  # of an image; each is a parameter, after "fixed" or "moving"
SCORING = ("fixedLabels", "movingLabels", "fixedLandmarks", "movingLandmarks")

_OTHERS_ROLE = "others"
# Where a capital letter is not enough.
_LABELS = {
    "auto": _("Automatic"),
    "chest-xray": _("Chest X-ray"),
    "lung-ct": _("Lung CT"),
    "abdomen-ct-mr": _("Abdomen CT and MR"),
    "brain-mr": _("Brain MR"),
    "general": _("General (any other pair)"),
    "same": _("One patient"),
    "different": _("Two patients"),
    "cuda": _("NVIDIA GPU (CUDA)"),
    "mps": _("Apple GPU (MPS)"),
    "cpu": _("CPU"),
    "as-stored": _("Neither is a negative"),
    "invert-fixed": _("Fixed is a negative"),
    "invert-moving": _("Moving is a negative"),
    "invert-both": _("Both are negatives"),
}


class Choice(enum.Enum):
    """The value is the engine's name for it. A scene stores the member's name."""

    def label(self) -> str:
        return _LABELS.get(self.value) or _(self.value.replace("-", " ").capitalize())


def parameterName(option: Option) -> str:
    first, *rest = option.name.split("_")
    return first + "".join(map(str.title, rest))


def choicesOf(option: Option) -> tuple[str, ...]:
    return NAMED_STARTS if option.name == "start" else option.choices


def _withOptions(cls: type) -> type:
    for option in DECLARED:
        kind: Any
        if choices := choicesOf(option):
            kind = Choice(option.name.title(), {each.upper().replace("-", "_"): each for each in choices})  # type: ignore[call-arg]
            default = kind(option.default)
        elif option.type is float:
            kind, default = Annotated[float, WithinRange(0, 1)], option.default
        else:  # a path is text, because an empty one would show as "."
            kind, default = (bool, option.default) if option.type is bool else (str, "")
        cls.__annotations__[parameterName(option)] = kind
        setattr(cls, parameterName(option), default)
    return cls


@parameterNodeWrapper
@_withOptions
class Parameters:
    fixed: slicer.vtkMRMLScalarVolumeNode
    moving: slicer.vtkMRMLScalarVolumeNode
    fixedMask: slicer.vtkMRMLSegmentationNode | slicer.vtkMRMLLabelMapVolumeNode | None
    movingMask: slicer.vtkMRMLSegmentationNode | slicer.vtkMRMLLabelMapVolumeNode | None
    fixedLabels: slicer.vtkMRMLSegmentationNode | slicer.vtkMRMLLabelMapVolumeNode | None
    movingLabels: slicer.vtkMRMLSegmentationNode | slicer.vtkMRMLLabelMapVolumeNode | None
    fixedLandmarks: slicer.vtkMRMLMarkupsFiducialNode
    movingLandmarks: slicer.vtkMRMLMarkupsFiducialNode
    carried: (
        slicer.vtkMRMLSegmentationNode
        | slicer.vtkMRMLScalarVolumeNode
        | slicer.vtkMRMLMarkupsFiducialNode
        | slicer.vtkMRMLMarkupsLineNode
        | slicer.vtkMRMLMarkupsAngleNode
        | slicer.vtkMRMLMarkupsCurveNode
        | slicer.vtkMRMLModelNode
        | None
    )
    startTransform: slicer.vtkMRMLTransformNode
    resultTransform: slicer.vtkMRMLTransformNode

    def others(self: Any) -> list[slicer.vtkMRMLScalarVolumeNode]:
        """The moving images beside `moving`."""
        return [node for node in nodes.referenced(self.parameterNode, _OTHERS_ROLE) if node not in self.pair()]

    def setOthers(self: Any, volumes: list[slicer.vtkMRMLScalarVolumeNode]) -> None:
        nodes.setReferenced(self.parameterNode, _OTHERS_ROLE, volumes)

    def pair(self) -> tuple[slicer.vtkMRMLScalarVolumeNode, slicer.vtkMRMLScalarVolumeNode]:
        return self.fixed, self.moving

    def scoring(self) -> dict[str, Any]:
        """For `Analysis.quality`."""
        return {name: getattr(self, name) for name in SCORING}

    def options(self) -> dict[str, Any]:
        """For `RegistrationLogic.start`."""
        options: dict[str, Any] = {"fixedMask": self.fixedMask, "movingMask": self.movingMask}
        for option in DECLARED:
            value = getattr(self, parameterName(option))
            if isinstance(value, Choice):
                value = value.value
            elif isinstance(value, str):
                value = value.strip() or None
            options[option.name] = value
        return options | ({} if self.startTransform is None else {"start": self.startTransform})
