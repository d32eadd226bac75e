"""What differs between clinical tasks, as data."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Level:
    """One resolution of the refinement."""

    spacing_mm: float  # of the images
    cell_mm: float  # of the field
    steps: int
    step_sigma_cells: float  # smoothing of each step
    field_sigma_cells: float  # smoothing of their sum
    anatomy_strength: float = 0  # the pull of organ outlines, beside that of intensities
    blind_mm: float = 0  # bright spots up to this size are hidden, so that a new mass draws no tissue towards it
    follows_detail: bool = False  # faint structure such as ribs pulls too, but only where it already nearly matches


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    dimension: int

    # Preparation
    finest_spacing_mm: float
    ct_window_hu: tuple[float, float] = (-1000, 1000)
    nominal_side_mm: float | None = None  # for images whose own spacing means nothing: all count as this square
    lungs_only: bool = False

    # Recognition
    width_range_mm: tuple[float, float] = (0, math.inf)  # of the body
    least_organ_size: float = 0  # of all, in the unit of `Scan.organ_sizes`; with less, an image does not fit the task
    least_organ_ratio: float = 0  # an organ this much smaller in one scan is missing there, and is not matched
    symmetric: bool = False  # the outlines of the image and of its mirror image are averaged
    solid_mm: float = 0  # outlines count only near a body of organs at least this thick
    least_confidence: float = 0  # nor if the segmenter's mean probability within its outlines is lower

    # Similarity
    window_sigma_voxels: float = 1.3
    noise: float = 0.01  # contrast below this share of the intensity range counts as none
    favors_matches: bool = False  # regions that already correlate well pull hardest
    surroundings_weight: float = 1  # of what lies away from the organs

    # Stages
    partial_views: bool = False  # either image may show only a part of the other, at any scale
    search_zooms: tuple[float, ...] = (1,)
    alignment_spacings_mm: tuple[float, ...] = (12, 6)
    alignment_anatomy_strength: float = 3
    network_spacing_mm: float
    start_sigma_mm: float = 0  # smoothing of the network's field before refinement, where its detail is noise
    momentum: float = 0.6
    damping: float = 0.5  # as a share of the stiffness at a typical edge
    standard: tuple[Level, ...]
    best: tuple[Level, ...]
    follow_up: tuple[Level, ...] = ()  # stiffer, in their place, if its first level shows one patient in both scans
    body: tuple[Level, ...] = ()  # afterwards, for what lies outside the lungs

    # The verdict: with less agreement than the first, check; than the second, failed
    least_agreement: tuple[float, float]
    judged_spacing_mm: float = 6
    needs_whole_organs: bool = False  # their outlines lead, with little texture to show what part of them is there


# Level(spacing_mm, cell_mm, steps, step_sigma_cells, field_sigma_cells, anatomy_strength)
_CHEST_XRAY = Task(
    name="chest-xray",
    dimension=2,
    finest_spacing_mm=1,
    nominal_side_mm=384,
    least_organ_size=100,
    least_confidence=0.8,
    window_sigma_voxels=3.2,
    noise=0.07,
    favors_matches=True,
    surroundings_weight=0.15,
    network_spacing_mm=3,
    start_sigma_mm=14,
    momentum=0.7,
    damping=0.3,
    standard=(
        Level(6, 12, 8, 2.4, 0.8, 1.2, blind_mm=42),
        Level(4, 8, 7, 2.8, 0.9, 0.35),
        Level(3, 6, 4, 3, 0.5, follows_detail=True),
        Level(2, 4, 5, 4, 0.6, follows_detail=True),
    ),
    best=(
        Level(6, 12, 14, 2.4, 0.8, 1.2, blind_mm=42),
        Level(4, 8, 12, 2.8, 0.9, 0.35),
        Level(3, 6, 6, 3, 0.5, follows_detail=True),
        Level(2, 4, 10, 4, 0.6, follows_detail=True),
        Level(1, 4, 10, 4.5, 0.6, follows_detail=True),
    ),
    least_agreement=(0.52, 0.3),
)
# What `chest-xray` means for two films that show different parts of the chest.
PARTIAL_CHEST_XRAY = replace(
    _CHEST_XRAY,
    partial_views=True,
    search_zooms=tuple(2 ** (step / 6) for step in range(-6, 7)),
    alignment_anatomy_strength=0.5,  # a part of a lung is outlined less surely
)
_LUNG_CT = Task(
    name="lung-ct",
    dimension=3,
    finest_spacing_mm=1.5,
    ct_window_hu=(-1000, 300),
    lungs_only=True,
    least_organ_size=900,
    window_sigma_voxels=1.2,
    network_spacing_mm=3,
    start_sigma_mm=20,
    standard=(Level(6, 12, 8, 1.2, 0.4), Level(4, 8, 10, 2, 0.5), Level(2, 4, 5, 2, 0.6)),
    best=(Level(6, 12, 16, 1.2, 0.4), Level(4, 8, 14, 2, 0.5), Level(2, 4, 12, 2, 0.5), Level(1.5, 3, 6, 2.5, 0.6)),
    body=(Level(9, 18, 8, 1, 0.4), Level(5, 10, 6, 1.2, 0.4)),
    least_agreement=(0.7, 0.4),
)
_ABDOMEN_CT_MR = Task(
    name="abdomen-ct-mr",
    dimension=3,
    finest_spacing_mm=2.5,
    ct_window_hu=(-125, 275),
    width_range_mm=(220, math.inf),
    least_organ_size=400,
    least_organ_ratio=0.2,
    least_confidence=0.55,
    alignment_spacings_mm=(14, 8),
    alignment_anatomy_strength=30,
    network_spacing_mm=5,
    momentum=0.7,
    standard=(Level(10, 12, 8, 2, 0.7, 50), Level(5, 10, 6, 2.5, 0.8, 30)),
    best=(Level(8, 12, 24, 1.5, 0.6, 50), Level(5, 10, 20, 2, 0.7, 30), Level(3, 6, 10, 2.5, 0.7, 20)),
    least_agreement=(0.38, 0.25),
    judged_spacing_mm=8,
    needs_whole_organs=True,
)
_BRAIN_MR = Task(
    name="brain-mr",
    dimension=3,
    finest_spacing_mm=1,
    ct_window_hu=(-20, 100),
    width_range_mm=(80, 280),
    least_organ_size=200,
    symmetric=True,
    solid_mm=10,
    least_confidence=0.7,
    noise=0.07,
    surroundings_weight=0.05,
    alignment_spacings_mm=(8, 4),
    network_spacing_mm=1.6,
    momentum=0.8,
    standard=(Level(4, 4, 4, 1.5, 0.5, 10), Level(2.4, 2.4, 6, 1.2, 0.45, 7), Level(1.3, 1.6, 6, 1, 0.35, 4)),
    best=(
        Level(4, 4, 4, 1.5, 0.5, 10),
        Level(2.4, 2.4, 6, 1.2, 0.45, 7),
        Level(1.3, 1.6, 6, 1, 0.35, 4),
        Level(1, 1.2, 8, 1.2, 0.4, 3),
    ),
    follow_up=(Level(4, 8, 16, 1.5, 0.5), Level(2.5, 5, 10, 2, 0.6), Level(1.5, 3, 8, 3, 0.7)),
    least_agreement=(0.55, 0.3),
    judged_spacing_mm=4,
)
_GENERAL = Task(
    name="general",
    dimension=3,
    finest_spacing_mm=1.5,
    ct_window_hu=(-500, 700),
    network_spacing_mm=3,
    start_sigma_mm=12,
    standard=(Level(8, 16, 12, 1.5, 0.6), Level(4, 8, 12, 3, 1), Level(2.5, 5, 6, 4, 1.2)),
    best=(Level(8, 16, 24, 1.5, 0.6), Level(4, 8, 20, 3, 1), Level(2.5, 5, 12, 4, 1.2), Level(1.5, 3, 6, 5, 1.2)),
    least_agreement=(0.5, 0.27),
    judged_spacing_mm=3,  # at 6 mm, a brain can be bent to resemble a liver
)
# What `general` means for two pictures that are not chest films. It has no networks.
GENERAL_2D = Task(
    name="general",
    dimension=2,
    finest_spacing_mm=0.75,
    nominal_side_mm=384,
    window_sigma_voxels=3,
    network_spacing_mm=3,
    standard=(Level(6, 12, 16, 2, 0.7), Level(3, 6, 16, 3, 1), Level(1.5, 3, 8, 4.5, 1.2)),
    best=(Level(6, 12, 24, 2, 0.7), Level(3, 6, 24, 3, 1), Level(1.5, 3, 16, 4.5, 1.2), Level(0.75, 1.5, 6, 9, 2)),
    least_agreement=(0.6, 0.35),
)
TASKS = {task.name: task for task in (_CHEST_XRAY, _LUNG_CT, _ABDOMEN_CT_MR, _BRAIN_MR, _GENERAL)}
