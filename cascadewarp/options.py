"""The user's choices, named alike in the panel, the command and Python."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from cascadewarp.errors import InputError

TaskName = Literal["auto", "chest-xray", "lung-ct", "abdomen-ct-mr", "brain-mr", "general"]
Quality = Literal["fast", "standard", "best"]
DeviceName = Literal["auto", "cuda", "mps", "cpu"]
Polarity = Literal["auto", "as-stored", "invert-fixed", "invert-moving", "invert-both"]


@dataclass(frozen=True)
class Options:
    task: TaskName = "auto"
    quality: Quality = "standard"
    device: DeviceName = "auto"
    affine_only: bool = False
    smoothness: float = 0.5
    polarity: Polarity = "auto"
    weights: Path | None = None

    def __post_init__(self) -> None:
        for name, kind in {"task": TaskName, "quality": Quality, "device": DeviceName, "polarity": Polarity}.items():
            if getattr(self, name) not in get_args(kind):
                raise InputError(
                    f"There is no {name} {getattr(self, name)!r}; choose one of {', '.join(get_args(kind))}."
                )
        if not 0 <= self.smoothness <= 1:
            raise InputError(f"The smoothness is {self.smoothness}; give a number from 0 (flexible) to 1 (stiff).")

    def inverts(self, side: str) -> bool | None:
        """Whether the "fixed" or "moving" film is to be read as a negative; None leaves it to the pixels."""
        return None if self.polarity == "auto" else self.polarity in (f"invert-{side}", "invert-both")
