"""Sorting the frames of a study into volumes: by series, by plane, and by phase or echo."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cascadewarp.files.dicom.frames import Frame
from cascadewarp.files.stacks import is_even

_SAME_PLACE_MM = 0.01
_LEAST_SLICES = 4
_SCOUT = re.compile(r"locali[sz]er|scout|survey|topogram", re.IGNORECASE)
_TIMES = {
    "NominalPercentageOfCardiacPhase": "cardiac phase",
    "NominalPercentageOfRespiratoryPhase": "respiratory phase",
    "TemporalPositionIdentifier": "phase",
    "TemporalPositionIndex": "phase",
    "NominalCardiacTriggerDelayTime": "trigger time",
    "TriggerTime": "trigger time",
    "FrameReferenceTime": "frame time",
}
# What can tell apart the volumes of one series, and its words in a list of them.
_VARIANTS = _TIMES | {
    "EchoNumbers": "echo",
    "EchoTime": "echo time",
    "EffectiveEchoTime": "echo time",
    "DiffusionBValue": "b-value",
    "ImageType": "type",
    "FrameType": "type",
    "StackID": "stack",
    "AcquisitionNumber": "acquisition",
}


@dataclass(frozen=True, eq=False)
class Stack:
    """The frames of one volume, in order along their normal, or a single picture."""

    frames: list[Frame]
    variant: str = ""  # such as "echo 2", in a series with several volumes
    repeats: int = 0  # further images at some of its positions, which were left out
    is_mixed: bool = False  # its frames could not be told from those of another volume

    @cached_property
    def places_mm(self) -> np.ndarray:
        return _places_mm(self.frames)

    @property
    def is_timed(self) -> bool:
        return any(words in self.variant for words in _TIMES.values())

    @cached_property
    def rank(self) -> int:
        """What the user is likely to mean: 0 for a volume, 1 for a picture, 2 for a dose, 3 for an accessory."""
        first = self.frames[0]
        kinds = " ".join(np.atleast_1d(first.get("ImageType", ""))).upper()
        if _is_localizer(first) or _SCOUT.search(str(first.get("SeriesDescription", ""))) or "SCREEN SAVE" in kinds:
            return 3
        if first.get("Modality") in ("RTDOSE", "SEG"):
            return 2 if first.get("Modality") == "RTDOSE" else 3
        return 0 if len(self.frames) >= _LEAST_SLICES and first.is_placed else 1

    def describe(self) -> str:
        """For a list to choose from. The description is free text, so this belongs in no report."""
        first = self.frames[0]
        size = " x ".join(map(str, (*first.shape[::-1], len(self.frames))))
        parts = first.get("Modality"), repr(str(first.get("SeriesDescription", ""))), self.variant, f"({size})"
        return " ".join(part for part in parts if part and part != "''")


def stacks_of(frames: Iterable[Frame]) -> list[Stack]:
    """Every volume and picture among `frames`, in an order that does not depend on the names of their files."""
    stacks = []
    for series in _grouped(sorted(frames, key=_order), lambda frame: frame.get("SeriesInstanceUID")):
        loose = [frame for frame in series if not frame.is_placed]
        stacks += [Stack(pictures) for pictures in _grouped(loose, lambda frame: id(frame.header))]
        for parallel in _parallel_sets([frame for frame in series if frame.is_placed]):
            stacks += _split(parallel, "")
    return stacks


def _order(frame: Frame) -> tuple[str, float, str, float, str]:
    return (
        str(frame.get("StudyDate", "")),
        float(frame.get("SeriesNumber", 0)),
        frame.get("SeriesInstanceUID", ""),
        float(frame.get("InstanceNumber", 0)),
        frame.get("SOPInstanceUID", ""),
    )


def _grouped(frames: Iterable[Frame], key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    groups: dict[Hashable, list[Frame]] = {}
    for frame in frames:
        groups.setdefault(key(frame), []).append(frame)
    return list(groups.values())


def _is_localizer(frame: Frame) -> bool:
    return "LOCALIZER" in frame.get("ImageType", ())


def _parallel_sets(frames: list[Frame]) -> list[list[Frame]]:
    sets: list[list[Frame]] = []
    for alike in _grouped(frames, lambda frame: (frame.shape, _is_localizer(frame))):
        while alike:
            steps_mm = np.array([frame.steps_mm for frame in alike])
            parallel = np.abs(steps_mm - steps_mm[0]).max((1, 2)) < 0.005 * np.abs(steps_mm[0]).max()
            sets.append([frame for frame, same in zip(alike, parallel) if same])
            alike = [frame for frame, same in zip(alike, parallel) if not same]
    return sets


def _places_mm(frames: list[Frame]) -> np.ndarray:
    return np.array([frame.corner_mm for frame in frames]) @ frames[0].normal


def _split(frames: list[Frame], variant: str) -> list[Stack]:
    """Parallel frames as one volume, or as several where they cover the same stretch more than once."""
    places_mm = _places_mm(frames)
    order = np.argsort(places_mm)
    positions = np.empty(len(frames), int)
    positions[order] = np.cumsum(np.diff(places_mm[order], prepend=places_mm.min()) > _SAME_PLACE_MM)
    if positions.max() + 1 == len(frames) and is_even(places_mm[order]):
        return [Stack([frames[index] for index in order], variant)]
    for keyword, words in _VARIANTS.items():
        parts = _grouped(frames, lambda frame: str(frame.get(keyword)))  # noqa: B023
        spans_mm, whole_mm = np.array([np.ptp(_places_mm(part)) for part in parts]), np.ptp(places_mm)
        # Some scanners number each slab or slice anew: such parts follow one another, and are no volumes.
        if spans_mm.min() > 0.25 * whole_mm and spans_mm.sum() > 1.2 * whole_mm:
            if keyword not in ("ImageType", "FrameType", "StackID"):
                parts.sort(key=lambda part: float(np.ravel(part[0].get(keyword, 0))[0]))
            names = [f"{variant} {words} {_spelled(part[0].get(keyword))}".strip() for part in parts]
            return [stack for part, name in zip(parts, names) for stack in _split(part, name)]
    return _split_by_turn(frames, positions, variant)


def _split_by_turn(frames: list[Frame], positions: np.ndarray, variant: str) -> list[Stack]:
    """The first image at each position is the first volume, and so on."""
    at_position: list[list[Frame]] = [[] for _ in range(positions.max() + 1)]
    for frame, position in zip(frames, positions):
        at_position[position].append(frame)
    counts = Counter(map(len, at_position))
    if counts[1] > 0.7 * len(at_position):  # where two slabs of one scan overlap
        return [Stack([images[0] for images in at_position], variant, len(frames) - len(at_position))]
    timed = False
    for images in at_position:
        if keyword := next((key for key in _TIMES if len({image.get(key) for image in images}) > 1), None):
            images.sort(key=lambda image: float(image.get(keyword, 0)))
            timed = True
    return [
        Stack(
            [images[turn] for images in at_position if turn < len(images)],
            f"{variant} {'phase' if timed else 'image'} {turn + 1} at each position".strip(),
            is_mixed=len(counts) > 1,
        )
        for turn in range(max(counts))
    ]


def _spelled(value: Any) -> str:
    return "/".join(f"{part:g}" if isinstance(part, float) else str(part) for part in np.ravel(value).tolist())
