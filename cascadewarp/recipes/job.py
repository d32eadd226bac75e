"""What a recipe is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk
import torch

from cascadewarp.anatomy.preparation import prepare, with_mask, working_zoom
from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.anatomy.study import Study
from cascadewarp.anatomy.task import Task
from cascadewarp.hardware.threads import for_both
from cascadewarp.networks.weights import Weights, load_weights, shipped_weights
from cascadewarp.options import SIDES, Options, Side
from cascadewarp.progress import Progress
from cascadewarp.tensors.mapping import Mapping
from cascadewarp.tensors.raster import Raster


@dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """One pair to register, with all that the user said about it."""

    studies: dict[Side, Study]
    masks: dict[Side, sitk.Image]
    start: tuple[np.ndarray, Raster | None] | None  # the user's, as `ScanPair.from_patient` takes it
    options: Options
    device: torch.device
    progress: Progress
    _kept: dict[Callable, object] = field(default_factory=dict, init=False)

    @property
    def dimension(self) -> int:
        return self.studies["fixed"].dimension

    @property
    def keeps_start(self) -> bool:
        """Whether the user's start is only deformed. A linear transform, unlike a placement, is aligned first."""
        return bool(self.start and self.options.deforms and (self.start[1] or not self.options.start_file))

    @property
    def start_name(self) -> str:
        """The report's name for the user's transform or, without one, for the headers' placement."""
        return "file" if self.options.start_file else "as-placed"

    @property
    def aligned_name(self) -> str:
        """The report's name for a linear fit: that of the user's start, if it went on from one."""
        return self.start_name if self.start else "alignment"

    @cached_property
    def zoom(self) -> float:
        return working_zoom(self.studies["fixed"].image, self.studies["moving"].image)

    def weights(self, task: Task) -> Weights:
        return load_weights(self.options.weights or shipped_weights(task.name), task.name, self.device)

    def with_shipped_weights(self) -> "Job":
        """For work outside the task that the user's own weights are for."""
        return replace(self, options=replace(self.options, weights=None)) if self.options.weights else self

    def once[Value](self, stage: Callable[["Job"], Value]) -> Value:
        """The result of `stage`, which recognition and the recipe may both need."""
        if stage not in self._kept:
            self._kept[stage] = stage(self)
        return self._kept[stage]  # type: ignore[return-value]

    def scans(self, task: Task, outline: Callable[[Scan, Side], Scan] | None = None) -> ScanPair:
        """Both images prepared for `task` and passed through `outline`, which their studies keep; without masks."""
        weights = outline and self.weights(task)  # or both threads would load them

        def scan(side: Side) -> Scan:
            study = self.studies[side]
            plain = prepare(study, task, self.zoom, self.device)
            if outline is None:
                return plain
            key = task, "outlined", weights, self.zoom, self.options.inverts(side)
            return study.prepared(key, lambda: outline(plain, side))

        return ScanPair(*for_both(scan, SIDES), organ_spacing_mm=task.network_spacing_mm)

    def masked(self, pair: ScanPair) -> ScanPair:
        fixed, moving = (with_mask(s, self.masks.get(side), f"{side} mask") for side, s in zip(SIDES, pair.scans))
        return replace(pair, fixed=fixed, moving=moving)


@dataclass(frozen=True, kw_only=True)
class Situation:
    """What a pair is. It picks the recipe, and is told to the user."""

    region: str | None
    modalities: tuple[str, str]
    same_patient: bool
    assumed: bool = False  # nothing showed whether it is one patient


@dataclass(frozen=True, kw_only=True)
class Criterion:
    """The agreement that the delivered transform must reach on one preparation of the images."""

    pair: ScanPair
    spacing_mm: float
    check_below: float
    failed_below: float


@dataclass(frozen=True, kw_only=True)
class Fit:
    pair: ScanPair
    mapping: Mapping
    start: str  # the name of the start that won
    criteria: tuple[Criterion, ...]  # the first gives the report its figures
    doubts: tuple[str, ...] = ()  # sentences, each of which makes the verdict `check`
    remarks: tuple[str, ...] = ()  # sentences that leave the verdict as it is
    same_patient: bool | None = None  # where the recipe has learned better than the situation


@dataclass(frozen=True, kw_only=True)
class Recipe:
    task: Task  # its name is the user's word for the recipe, and that of its weights
    suits: Callable[[Job, Situation], bool]
    run: Callable[[Job, Situation], Fit]
