"""Choosing the task from the images, and preparing them for it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import SimpleITK as sitk
import torch

from cascadewarp.anatomy.films import as_standard_film
from cascadewarp.anatomy.framing import cuts_off_lungs, unstretched
from cascadewarp.anatomy.lungs import with_lungs
from cascadewarp.anatomy.organs import confidence, with_organs, with_shared_organs
from cascadewarp.anatomy.preparation import prepare, working_zoom
from cascadewarp.anatomy.scan import Scan, ScanPair
from cascadewarp.errors import InputError
from cascadewarp.files.intensity import is_ct
from cascadewarp.hardware.threads import for_both
from cascadewarp.networks.weights import Weights, load_weights, shipped_weights
from cascadewarp.options import Options
from cascadewarp.tasks import GENERAL_2D, PARTIAL_CHEST_XRAY, TASKS, Task

_SIDES = "fixed", "moving"
# By how many of two volumes are CT. The first task whose anatomy is found wins.
_CANDIDATES = (
    ("brain-mr", "abdomen-ct-mr", "general"),
    ("abdomen-ct-mr", "general"),
    ("lung-ct", "abdomen-ct-mr", "general"),
)


@dataclass(frozen=True)
class Recognized:
    task: Task
    weights: Weights
    pair: ScanPair
    unfit: tuple[str, ...]  # of "fixed" and "moving", those that lack the task's anatomy

    @property
    def has_square_films(self) -> bool:
        """Whether the images are chest films, with outlines, that have each been stretched to a square."""
        return self.task.dimension == 2 and self.pair.fixed.anatomy is not None and not self.task.partial_views


def recognize(fixed: sitk.Image, moving: sitk.Image, options: Options, device: torch.device) -> Recognized:
    ct_count = is_ct(fixed) + is_ct(moving)
    *guesses, last = _candidates(fixed.GetDimension(), ct_count, options, device)
    images, zoom = {"fixed": fixed, "moving": moving}, working_zoom(fixed, moving)

    def prepared(task: Task) -> dict[str, Scan]:
        return _by_side(lambda side: prepare(images[side], task, f"{side} image", zoom, device))

    for task in guesses if zoom == 1 else ():  # the segmenters know only human anatomy
        scans, (narrowest_mm, widest_mm) = prepared(task), task.width_range_mm
        if not all(narrowest_mm < scan.intensity.extent_mm[-1] < widest_mm for scan in scans.values()):
            continue  # which spares running the segmenter
        found = _examine(scans, task, options, device)
        # Segmenters know few MR contrasts, so there one image is proof enough.
        if len(found.unfit) < (1 if ct_count == 2 else 2):
            return found
    found = _examine(prepared(last), last, options, device)
    return as_partial_views(found) if cuts_off_lungs(found.pair.fixed) or cuts_off_lungs(found.pair.moving) else found


def as_partial_views(squares: Recognized) -> Recognized:
    task, segmenter = PARTIAL_CHEST_XRAY, squares.weights.networks["segmenter"]
    films = _by_side(lambda side: unstretched(getattr(squares.pair, side), segmenter, task))
    return Recognized(task, squares.weights, ScanPair(films["fixed"], films["moving"]), _unfit_sides(films, task))


def _by_side(job: Callable[[str], Scan]) -> dict[str, Scan]:
    return dict(zip(_SIDES, for_both(job, *_SIDES)))


def _candidates(dimension: int, ct_count: int, options: Options, device: torch.device) -> list[Task]:
    names: tuple[str, ...] = ("chest-xray",) if dimension == 2 else _CANDIDATES[ct_count]
    if options.task != "auto":
        names = (options.task,)
    elif options.weights and dimension == 3:
        names = (load_weights(options.weights, None, device).task,)
    if (options.task, dimension, options.weights) == ("general", 2, None):
        return [GENERAL_2D]
    if TASKS[names[0]].dimension != dimension:
        remedy = "pick other weights" if options.task == "auto" else "choose the task auto"
        raise InputError(f"The task {names[0]} is not for {dimension}D images; {remedy}.")
    return [TASKS[name] for name in names]


def _examine(plain: dict[str, Scan], task: Task, options: Options, device: torch.device) -> Recognized:
    weights = Weights(task.name, {})
    if task is not GENERAL_2D:
        weights = load_weights(options.weights or shipped_weights(task.name), task, device)
    if not (task.lungs_only or "segmenter" in weights.networks):
        task = replace(task, least_organ_size=0, surroundings_weight=1)
    elif options.weights and task.dimension == 3:  # the user's segmenter may number its organs otherwise
        task = replace(task, least_organ_size=1, least_organ_ratio=0, least_confidence=0)
    scans = _by_side(lambda side: _with_anatomy(plain[side], task, weights, options.inverts(side)))
    unfit = _unfit_sides(scans, task)
    if unfit and task.dimension == 3:
        scans = plain
    fixed_scan, moving_scan = with_shared_organs(scans["fixed"], scans["moving"], task.least_organ_ratio)
    pair = ScanPair(fixed_scan, moving_scan, _same_contrast(fixed_scan, moving_scan, task))
    return Recognized(task, weights, pair, unfit)


def _same_contrast(fixed: Scan, moving: Scan, task: Task) -> bool | None:
    """None where only the aligned images can tell, as for two MR scans."""
    if task.name == "chest-xray":
        return True
    return fixed.is_ct == moving.is_ct if fixed.is_ct or moving.is_ct else None


def _with_anatomy(scan: Scan, task: Task, weights: Weights, invert: bool | None) -> Scan:
    segmenter = weights.networks.get("segmenter")
    if task.lungs_only:
        return with_lungs(scan, task)
    if segmenter is None:
        return scan
    if task.dimension == 2:
        return as_standard_film(scan, segmenter, task, invert)
    return with_organs(scan, segmenter, task)


def _unfit_sides(scans: dict[str, Scan], task: Task) -> tuple[str, ...]:
    return tuple(side for side, scan in scans.items() if not _shows_anatomy(scan, task))


def _shows_anatomy(scan: Scan, task: Task) -> bool:
    if sum(scan.organ_sizes) < task.least_organ_size:
        return False
    return scan.anatomy is None or confidence(scan) >= task.least_confidence
