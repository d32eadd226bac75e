"""What differs between clinical tasks, as data."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Level:
    """One resolution of the refinement. A cell of the field is two voxels wide."""

    spacing_mm: float
    steps: int
    step_sigma_cells: float  # smoothing of each step
    field_sigma_cells: float  # smoothing of their sum
    anatomy_strength: float = 0  # the pull of organ outlines, beside that of intensities
    voxels_per_cell: float = 2


@dataclass(frozen=True)
class Task:
    name: str
    dimension: int
    finest_spacing_mm: float
    network_spacing_mm: float
    ct_window_hu: tuple[float, float] = (-1000, 1000)
    nominal_side_mm: float | None = None  # for images whose own spacing means nothing: all count as this square
    alignment_spacings_mm: tuple[float, ...] = (12, 6)
    alignment_anatomy_strength: float = 3
    window_sigma_voxels: float = 2
    noise: float = 0.01  # contrast below this share of the intensity range counts as none
    favours_matches: bool = False  # regions that already correlate well pull hardest
    surroundings_weight: float = 1  # of what lies away from the organs
    mind_strength: float = 1
    lungs_only: bool = False
    width_range_mm: tuple[float, float] = (0, math.inf)  # of the body, for `auto`
    least_organ_sizes: tuple[float, ...] = ()  # as in `Scan.organ_sizes`; with less, an image does not fit the task
    standard: tuple[Level, ...] = ()
    best: tuple[Level, ...] = ()


_CHEST_XRAY = Task(
    "chest-xray",
    dimension=2,
    finest_spacing_mm=0.75,
    network_spacing_mm=3,
    nominal_side_mm=384,
    least_organ_sizes=(100,),
    standard=(Level(6, 12, 1.5, 0.5, 3), Level(3, 12, 2, 0.6, 3), Level(1.5, 6, 3, 0.6, 3)),
    best=(Level(6, 12, 1.5, 0.5, 3), Level(3, 12, 2, 0.6, 3), Level(1.5, 6, 3, 0.6, 3)),
)
_LUNG_CT = Task(
    "lung-ct",
    dimension=3,
    finest_spacing_mm=1.5,
    network_spacing_mm=3,
    ct_window_hu=(-1000, 300),
    lungs_only=True,
    least_organ_sizes=(900,),
    standard=(Level(8, 12, 1, 0.4, 3), Level(4, 12, 1.5, 0.5), Level(2, 6, 2, 0.6)),
    best=(Level(8, 12, 1, 0.4, 3), Level(4, 12, 1.5, 0.5), Level(2, 6, 2, 0.6)),
)
_ABDOMEN_CT_MR = Task(
    "abdomen-ct-mr",
    dimension=3,
    finest_spacing_mm=2.5,
    network_spacing_mm=5,
    ct_window_hu=(-125, 275),
    alignment_spacings_mm=(14, 8),
    width_range_mm=(220, math.inf),
    least_organ_sizes=(400,),
    standard=(Level(8, 12, 1, 0.4, 3), Level(5, 12, 1.5, 0.5, 3)),
    best=(Level(8, 12, 1, 0.4, 3), Level(5, 12, 1.5, 0.5, 3)),
)
_BRAIN_MR = Task(
    "brain-mr",
    dimension=3,
    finest_spacing_mm=1,
    network_spacing_mm=2,
    ct_window_hu=(-20, 100),
    alignment_spacings_mm=(8, 4),
    width_range_mm=(80, 280),
    least_organ_sizes=(200, 200, 2, 0, 5, 40),
    standard=(Level(4, 12, 1, 0.4, 3), Level(2, 12, 1, 0.4, 3), Level(1, 4, 1, 0.4, 3)),
    best=(Level(4, 12, 1, 0.4, 3), Level(2, 12, 1, 0.4, 3), Level(1, 4, 1, 0.4, 3)),
)
_GENERAL = Task(
    "general",
    dimension=3,
    finest_spacing_mm=1.5,
    network_spacing_mm=3,
    ct_window_hu=(-500, 700),
    standard=(Level(8, 12, 1.5, 0.5), Level(4, 12, 2, 0.6), Level(2.5, 6, 3, 0.7)),
    best=(Level(8, 12, 1.5, 0.5), Level(4, 12, 2, 0.6), Level(2.5, 6, 3, 0.7)),
)
TASKS = {task.name: task for task in (_CHEST_XRAY, _LUNG_CT, _ABDOMEN_CT_MR, _BRAIN_MR, _GENERAL)}
