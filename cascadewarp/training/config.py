"""The TOML file that describes a training run."""

import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cascadewarp.errors import InputError
from cascadewarp.networks.weights import NETWORKS
from cascadewarp.recipes.catalog import TASKS
from cascadewarp.tensors.overlap import MAX_ORGANS


@dataclass(frozen=True)
class Pose:
    """Each is the most that is drawn; a share is the fraction of images that get the change."""

    rotation_deg: float = 10
    scale: float = 0.15  # as a logarithm
    shift_mm: float = 20
    elastic_mm: float = 5
    elastic_spacing_mm: float = 64
    mirror_share: float = 0


@dataclass(frozen=True)
class Motion(Pose):
    sliding_mm: float = 0  # of a column of tissue along its surroundings
    contraction: float = 0  # the strain at the center of a ball of tissue
    ripple_mm: float = 0  # a bend at the scale of 2 cm


@dataclass(frozen=True)
class Augmentation(Pose):
    contrast: float = 1  # strength of the changes in tone curve, shading, sharpness and noise
    opacity_share: float = 0
    disease_share: float = 0  # films only: haze, consolidation or effusion within the lungs' labels
    cut_share: float = 0  # a cut field of view
    foreign_share: float = 0  # patches with no counterpart in the other image, such as gas or a cavity
    negative_share: float = 0  # segmenter only
    random_contrast_share: float = 0
    slice_thickness_mm: float = 0


@dataclass(frozen=True)
class Loss:
    similarity: float = 1
    smoothness: float = 1
    labels: float = 1
    landmarks: float = 0  # per voxel of error
    cross_entropy: float = 1  # beside the Dice loss, within `labels`
    steadiness: float = 0  # film segmenter only: of the outline, when disease is added to a view
    measure: str = "ncc"  # or "nmi"
    window_sigma_voxels: float = 2
    inside_labels_only: bool = False
    window_hu: tuple[float, float] | None = None  # of CT, as the similarity sees it; within the task's own window

    def __post_init__(self) -> None:
        if self.measure not in ("ncc", "nmi"):
            raise ValueError("measure must be ncc or nmi")


# PCNet's three Learn2Reg entries. Its smoothness term is 1.5 times the mean squared slope that is used here.
PUBLISHED_PRESETS = {
    "abdomen": Loss(1, smoothness=1.5, labels=1, measure="nmi", window_hu=(-170, 230)),
    "lung": Loss(1, smoothness=1.5, labels=0, landmarks=10, inside_labels_only=True),  # lung-ct has its window built in
    "brain": Loss(1, smoothness=7.5, labels=1),
}


@dataclass(frozen=True)
class TrainingConfig:
    task: str
    network: str
    steps: int = 2000
    batch_size: int = 8
    learning_rate: float = 2e-3
    seed: int = 0
    start_from: str = "shipped"  # or "nothing", or a weights file; it also supplies the other networks
    from_scratch: bool = False  # start the trained network afresh, with `architecture`
    spacing_mm: float | None = None  # None: that at which the task runs its networks
    patch: list[int] = field(default_factory=list)  # voxels, z y x; empty: the whole image
    classes: list[list[int]] = field(default_factory=lambda: [[1]])  # the label numbers that make up each organ
    synthetic_share: float = 0  # pairs made of one case and a known deformation
    any_two_share: float = 0  # pairs made of any two cases
    extra_outlined: int = 0  # segmenter only: beside each labeled image, so many more than one that it has outlined
    validation_share: float = 0.05
    checkpoint_steps: int = 250
    architecture: dict[str, Any] = field(default_factory=dict)
    augmentation: Augmentation = Augmentation()
    motion: Motion = Motion(rotation_deg=5, scale=0.05, shift_mm=8, elastic_mm=4)  # of the fixed image
    loss: Loss = Loss()

    def __post_init__(self) -> None:
        if self.task not in TASKS or self.network not in NETWORKS:
            raise ValueError(f"task must be one of {', '.join(TASKS)}, and network one of {', '.join(NETWORKS)}")
        if self.network != "segmenter" and (self.network != "pcnet") != (TASKS[self.task].dimension == 2):
            raise ValueError("cabn, likeness and spots are for chest-xray, and pcnet for the other tasks")
        if not all(isinstance(n, int) and n > 0 for n in (self.steps, self.batch_size, self.checkpoint_steps)):
            raise ValueError("steps, batch_size and checkpoint_steps must be positive whole numbers")
        if not 0 < len(self.classes) <= MAX_ORGANS:
            raise ValueError(f"classes must list 1 to {MAX_ORGANS} organs")
        if not all(group and all(0 < label < 255 for label in group) for group in self.classes):
            raise ValueError("each of the classes must list label numbers from 1 to 254")
        if self.architecture and not self.from_scratch:
            raise ValueError("an architecture needs from_scratch = true")

    def is_checkpoint(self, step: int) -> bool:
        return step % self.checkpoint_steps == 0 or step == self.steps


def read_config(path: Path) -> TrainingConfig:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        augmentation, loss_values = Augmentation(**values.pop("augmentation", {})), values.pop("loss", {})
        if (preset := loss_values.pop("preset", None)) not in (None, *PUBLISHED_PRESETS):
            raise ValueError(f"preset must be one of {', '.join(PUBLISHED_PRESETS)}")
        loss = replace(PUBLISHED_PRESETS.get(preset, Loss()), **loss_values)
        motion = replace(TrainingConfig.motion, **values.pop("motion", {}))
        return TrainingConfig(**values, augmentation=augmentation, motion=motion, loss=loss)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"The config {path} cannot be used ({error}); see docs/training.md.") from error
