"""The user's choices. Each is declared here once; Python, the command, the worker and the panel all read this class."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from cascadewarp.errors import InputError

TaskName = Literal["auto", "chest-xray", "lung-ct", "abdomen-ct-mr", "brain-mr", "general"]
Quality = Literal["fast", "standard", "best"]
DeviceName = Literal["auto", "cuda", "mps", "cpu"]
Polarity = Literal["auto", "as-stored", "invert-fixed", "invert-moving", "invert-both"]
Patients = Literal["auto", "same", "different"]
Side = Literal["fixed", "moving"]

SIDES: tuple[Side, Side] = "fixed", "moving"
NAMED_STARTS = "auto", "as-placed"


@dataclass(frozen=True)
class Shown:
    """How an option appears to the user."""

    label: str
    help: str
    dimensions: tuple[int, ...] = (2, 3)  # of the images that it applies to


@dataclass(frozen=True, kw_only=True)
class Options:
    task: Annotated[TaskName, Shown("Task", "auto picks one from the images.")] = "auto"
    quality: Annotated[
        Quality, Shown("Quality", "fast leaves out all or most of the refinement; best refines for longer.")
    ] = "standard"
    patients: Annotated[Patients, Shown("Patients", "Whether the images show one patient; auto finds out.")] = "auto"
    rigid_only: Annotated[bool, Shown("Rigid only", "Rotation and shift alone.")] = False
    affine_only: Annotated[bool, Shown("Affine only", "Leave out the deformation.")] = False
    start: Annotated[
        str, Shown("Start", "auto searches; as-placed trusts the placement and only deforms; or an ITK transform file.")
    ] = "auto"
    smoothness: Annotated[float, Shown("Smoothness", "From 0 (flexible) to 1 (stiff).")] = 0.5
    polarity: Annotated[Polarity, Shown("Polarity", "Which films are negatives; auto judges by the pixels.", (2,))] = (
        "auto"
    )
    device: Annotated[DeviceName, Shown("Device", "auto takes the first of cuda, mps and cpu that works.")] = "auto"
    weights: Annotated[Path | None, Shown("Weights", "A weights.npz made by `cascadewarp train`.")] = None

    def __post_init__(self) -> None:
        # Callers give paths as text or as objects.
        object.__setattr__(self, "weights", Path(self.weights) if self.weights else None)
        object.__setattr__(self, "start", str(self.start or "auto"))
        for option in DECLARED:
            if option.choices and (value := getattr(self, option.name)) not in option.choices:
                raise InputError(f"There is no {option.name} {value!r}; choose one of {', '.join(option.choices)}.")
        if not 0 <= self.smoothness <= 1:
            raise InputError(f"The smoothness is {self.smoothness}; give a number from 0 (flexible) to 1 (stiff).")
        if self.rigid_only and self.affine_only:
            raise InputError("A result cannot be both rigid only and affine only; choose one.")

    @property
    def start_file(self) -> Path | None:
        return None if self.start in NAMED_STARTS else Path(self.start)

    @property
    def deforms(self) -> bool:
        return not (self.rigid_only or self.affine_only)

    @property
    def chooses_task(self) -> bool:
        """By its name, or by weights that are for one."""
        return self.task != "auto" or bool(self.weights)

    @property
    def attainable_share(self) -> float:
        """Of the agreement between two images that refinement reaches."""
        return 0.6 if not self.deforms else 0.9 if self.quality == "fast" else 1

    def inverts(self, side: str) -> bool | None:
        """Whether the "fixed" or "moving" film is to be read as a negative; None leaves it to the pixels."""
        return None if self.polarity == "auto" else self.polarity in (f"invert-{side}", "invert-both")


@dataclass(frozen=True)
class Option:
    """One field of `Options`, for the interfaces that are built from them."""

    name: str
    default: Any
    type: Any
    shown: Shown

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.type) if get_origin(self.type) is Literal else ()


DECLARED = tuple(Option(each.name, each.default, *get_args(each.type)) for each in fields(Options))
