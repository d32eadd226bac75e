"""The form in which the networks of one weights file see an image, in training and in use alike."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str  # of the weights file too
    dimension: int
    finest_spacing_mm: float  # of the prepared scan
    network_spacing_mm: float
    ct_window_hu: tuple[float, float] = (-1000, 1000)
    lungs_only: bool = False  # cropped to the lungs, with all else flattened


GENERAL = Task(name="general", dimension=3, finest_spacing_mm=1.5, network_spacing_mm=3, ct_window_hu=(-500, 700))
