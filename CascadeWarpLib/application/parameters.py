"""The panel's settings, which are saved with the scene. Each choice's value is the engine's name for it."""

import enum
from typing import Annotated, Any

import slicer
from slicer.i18n import tr as _
from slicer.parameterNodeWrapper import WithinRange, parameterNodeWrapper

SCORING = ("fixedLabels", "movingLabels", "fixedLandmarks", "movingLandmarks")


class _Choice(enum.Enum):
    _label: str

    def __new__(cls, value: str, label: str) -> "_Choice":
        member = object.__new__(cls)
        member._value_, member._label = value, label
        return member

    def label(self) -> str:
        return self._label


class Task(_Choice):
    AUTO = "auto", _("Automatic")
    LUNG_CT = "lung-ct", _("Lung CT")
    ABDOMEN_CT_MR = "abdomen-ct-mr", _("Abdomen CT and MR")
    BRAIN_MR = "brain-mr", _("Brain MR")
    GENERAL = "general", _("General (any other pair)")


class Quality(_Choice):
    FAST = "fast", _("Fast")
    STANDARD = "standard", _("Standard")
    BEST = "best", _("Best")


class Device(_Choice):
    AUTO = "auto", _("Automatic")
    CUDA = "cuda", _("NVIDIA GPU (CUDA)")
    MPS = "mps", _("Apple GPU (MPS)")
    CPU = "cpu", _("CPU")


class Polarity(_Choice):
    AUTO = "auto", _("Automatic")
    AS_STORED = "as-stored", _("Neither image is a negative")
    INVERT_FIXED = "invert-fixed", _("Fixed image is a negative")
    INVERT_MOVING = "invert-moving", _("Moving image is a negative")
    INVERT_BOTH = "invert-both", _("Both images are negatives")


@parameterNodeWrapper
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
    resultTransform: slicer.vtkMRMLTransformNode
    weights: str
    task: Task = Task.AUTO
    quality: Quality = Quality.STANDARD
    smoothness: Annotated[float, WithinRange(0, 1)] = 0.5
    affineOnly: bool = False
    polarity: Polarity = Polarity.AUTO
    device: Device = Device.AUTO

    def scoring(self) -> dict[str, Any]:
        """For `Analysis.quality`."""
        return {name: getattr(self, name) for name in SCORING}

    def arguments(self) -> dict[str, Any]:
        """For `RegistrationLogic.start`."""
        return {
            "fixed": self.fixed,
            "moving": self.moving,
            "fixedMask": self.fixedMask,
            "movingMask": self.movingMask,
            "task": self.task.value,
            "quality": self.quality.value,
            "smoothness": self.smoothness,
            "affine_only": self.affineOnly,
            "polarity": self.polarity.value,
            "device": self.device.value,
            "weights": self.weights.strip() or None,
        }
