"""From a DICOM file, a series or a whole study to the image that the user means."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import SimpleITK as sitk
from pydicom.errors import BytesLengthException, InvalidDicomError

from cascadewarp.errors import InputError
from cascadewarp.files.choice import chosen, files_under
from cascadewarp.files.dicom.frames import Frame, frames_of, has_pixels, quietly, read_file_header
from cascadewarp.files.dicom.grouping import Stack, stacks_of
from cascadewarp.files.dicom.pixels import real_values
from cascadewarp.files.header import TAGS, add_note
from cascadewarp.files.limits import check_size
from cascadewarp.files.paths import itk_path
from cascadewarp.files.stacks import is_even, is_sheared, regular_volume, usual_gap_mm

_WIDEST_GAP_MM = 20  # that is filled in, unless the slices are nearly as far apart anyway
_MOST_LISTED = 40


@contextmanager
def parsing(name: str) -> Iterator[None]:
    """pydicom parses a field only when it is read, and its complaints quote the field."""
    try:
        with quietly():
            yield
    except InputError:
        raise
    except (AttributeError, BytesLengthException, InvalidDicomError, LookupError, TypeError, ValueError):
        raise InputError(f"{name} has a missing or damaged DICOM field; export it again.") from None


@dataclass(frozen=True)
class Contents:
    """The images in some DICOM files. `name` begins the messages about them."""

    stacks: list[Stack]
    name: str

    @classmethod
    def of_path(cls, path: Path, name: str) -> Self:
        """Subfolders are searched unless the folder itself holds the images."""
        if not path.is_dir():
            return cls.of_files([path], name)
        nearest = [file for file in sorted(path.iterdir()) if file.is_file() and not file.name.startswith(".")]
        contents = cls.of_files(nearest, name)
        if any(stack.rank == 0 or (stack.rank == 1 and _is_film(stack)) for stack in contents.stacks):
            return contents
        return cls.of_files(files_under(path), name)

    @classmethod
    def of_files(cls, files: Iterable[Path], name: str) -> Self:
        frames, seen = [], set()
        with parsing(name):
            for file in files:
                try:
                    header = read_file_header(file)
                    found = frames_of(header, name) if header is not None and has_pixels(header) else []
                except EOFError:
                    problem = f"holds the damaged or incomplete file {file.name}"
                    raise InputError(f"{name} {problem}; copy it again.") from None
                if found and (key := _identity(found[0])) not in seen:  # a second copy is no second image
                    seen.add(key)
                    frames += found
            return cls(stacks_of(frames), name)

    @property
    def choices(self) -> list[Stack]:
        """The stacks of the likeliest kind, as they are numbered for the user."""
        if not self.stacks:
            raise InputError(f"{self.name} is a file or folder without DICOM images; pick an image or a study.")
        best = min(stack.rank for stack in self.stacks)
        return [stack for stack in self.stacks if stack.rank == best]

    def choose(self, number: int | None) -> Stack:
        choices = self.choices
        if number is not None:
            return chosen(choices, number, self.name)
        files = {id(frame.header) for stack in choices for frame in stack.frames}
        # The echoes in one file show the same anatomy at the same moment, so any of them will do.
        if len(choices) == 1 or (len(files) == 1 and not any(stack.is_timed for stack in choices)):
            return choices[0]
        listed = [f"#{index} {stack.describe()}" for index, stack in enumerate(choices[:_MOST_LISTED], 1)]
        more = ", ..." if len(choices) > _MOST_LISTED else ""
        kind = "images" if choices[0].rank == 1 else "volumes"
        remedy = "add the number of one to its path, as in study#1"
        raise InputError(f"{self.name} holds several {kind}: {', '.join(listed)}{more}; {remedy}.")

    def image(self, number: int | None) -> sitk.Image:
        stack, choices = self.choose(number), self.choices
        image = read_stack(stack, self.name)
        if number is None and len(choices) > 1:
            listed = ", ".join(f"#{index} {each.variant}" for index, each in enumerate(choices[:_MOST_LISTED], 1))
            add_note(image, f"holds several volumes ({listed}). The first was used; add #2 to its path for the second.")
        if len(stack.frames) == 1 and stack.rank == 1 and not _is_film(stack):
            add_note(image, "is a single slice of a scan; for the whole volume, name the folder of its series.")
        series = stack.frames[0].get("SeriesInstanceUID")
        others = [each for each in self.stacks if each not in choices]
        if strays := sum(len(each.frames) for each in others if each.frames[0].get("SeriesInstanceUID") == series):
            add_note(image, f"has {_counted(strays, 'localizer or other stray image')} in its series, left out.")
        beside = {each.frames[0].get("SeriesInstanceUID") for each in others if each.rank == 1} - {series}
        if beside and number is None:
            add_note(image, "is the only volume in its folder; other series with only a few pictures were left out.")
        return image

    def phases(self) -> list[sitk.Image]:
        """The volumes of a 4D scan, whether they share a series or have one each."""
        kinds = {(stack.frames[0].get("Modality"), stack.frames[0].shape, len(stack.frames)) for stack in self.choices}
        if len(kinds) > 1:
            raise InputError(f"{self.name} holds volumes of several kinds; name each phase, as in study#1 study#2.")
        _, shape, count = kinds.pop()
        check_size((*shape[::-1], count, len(self.choices)), 1, self.name)
        return [read_stack(stack, self.name) for stack in self.choices]


def read_stack(stack: Stack, name: str) -> sitk.Image:
    """The image, with the tags of `TAGS` and any notes as its only metadata."""
    first = stack.frames[0]
    with parsing(name):
        if stack.is_mixed:
            raise InputError(f"{name} has several images at one position, and fewer at others; copy all of it again.")
        if len(stack.frames) > 1 and not first.is_placed:
            raise InputError(f"{name} has frames without positions, as a cine loop does; pick a volume or one picture.")
        is_plain_picture = len(stack.frames) == 1 and not first.own and "DoseGridScaling" not in first.header
        image = _picture(first) if is_plain_picture else _volume(stack, name)
        for keyword, key in TAGS.items():
            if value := first.get(keyword):
                image.SetMetaData(key, str(value))
        if units := first.get("DoseUnits"):
            image.SetMetaData(TAGS["Units"], units)
    return image


def _identity(frame: Frame) -> tuple[object, ...]:
    """More than the instance's UID, which some anonymizers make the same in all files."""
    uids = frame.get("SOPInstanceUID", frame.header.filename), frame.get("SeriesInstanceUID")
    return *uids, frame.get("InstanceNumber"), *frame.corner_mm


def _is_film(stack: Stack) -> bool:
    return stack.frames[0].get("Modality") not in ("CT", "MR", "PT")


def _picture(frame: Frame) -> sitk.Image:
    """As ITK reads it, which knows the several spacings of a radiograph and turns a negative round."""
    image = sitk.ReadImage(str(itk_path(Path(str(frame.header.filename)))), imageIO="GDCMImageIO")
    for key in image.GetMetaDataKeys():
        image.EraseMetaData(key)
    return image


def _volume(stack: Stack, name: str) -> sitk.Image:
    frames, first = stack.frames, stack.frames[0]
    check_size((*first.shape[::-1], len(frames)), 1, name)
    corners_mm = np.array([frame.corner_mm for frame in frames])
    notes = [] if first.get("Modality") == "RTDOSE" else _spacing_notes(stack.places_mm, name)
    if is_sheared(first.shape, first.steps_mm, corners_mm):
        degrees = np.degrees(np.arccos(np.ptp(stack.places_mm) / np.linalg.norm(corners_mm[-1] - corners_mm[0])))
        notes.append(f"has slices that lean by {degrees:.0f}°, as from a tilted gantry, and was resampled square.")
    if stack.repeats:
        notes.append(f"has {_counted(stack.repeats, 'image')} at the position of another, left out.")
    if first.get("PixelSpacing") is None:
        notes.append("states no pixel spacing, so 1 mm was assumed.")
    image = regular_volume(real_values(frames), first.steps_mm, corners_mm, name=name)
    for note in notes:
        add_note(image, note)
    return image


def _spacing_notes(places_mm: np.ndarray, name: str) -> list[str]:
    if is_even(places_mm):
        return []
    gaps_mm, usual_mm = np.diff(places_mm), usual_gap_mm(places_mm)
    if gaps_mm.max() > max(_WIDEST_GAP_MM, 3.1 * np.median(gaps_mm)):
        raise InputError(f"{name} has missing slices, with a gap of {gaps_mm.max():.0f} mm; copy the series again.")
    steps = gaps_mm / usual_mm
    missing = round(steps.sum()) - len(steps)
    if np.abs(steps - steps.round()).max() < 0.1 and (steps > 1.5).mean() < 0.25:
        return [f"has {_counted(missing, 'missing slice')}, interpolated over up to {gaps_mm.max():.3g} mm."]
    spacings = f"{gaps_mm.min():.3g} to {gaps_mm.max():.3g} mm apart"
    return [f"has missing or unevenly spaced slices, {spacings}, and was interpolated at {usual_mm:.3g} mm."]


def _counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'s' * (count != 1)}"
